import pytest
import torch
import torch.nn.functional as F
from kornia.feature import DenseSIFTDescriptor

from patchguide.ops.gradients import compute_gradient_energy_moments, compute_orientation_integral
from patchguide.ops.integral import compute_integral_image
from tests.helpers import make_noise_image


@pytest.mark.parametrize("stride", [1, 2])
def test_orientation_maps_match_kornia(stride):
    image = make_noise_image(40, 52)[None]
    table, unit = compute_orientation_integral(image, stride)
    maps = (table.diff(dim=1).diff(dim=2) * unit).roll(4, 3).permute(0, 3, 1, 2)
    histograms = DenseSIFTDescriptor().get_gradient_histograms(image).detach()
    torch.testing.assert_close(
        maps, F.avg_pool2d(histograms, stride) * stride**2, atol=3e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(1, 1), (7, 30), (16, 9), (41, 52)])
def test_integral_image_equals_two_cumulative_sums(shape):
    maps = torch.randint(8192, (2, 8, *shape))
    expected = F.pad(maps.cumsum(2).cumsum(3), (1, 0, 1, 0)).permute(0, 2, 3, 1).int()
    assert torch.equal(compute_integral_image(maps.float()), expected)


def test_energy_moments_ignore_background_noise():
    image = torch.full((1, 1, 256, 256), 0.5)
    image[..., 20:84, 20:84] = make_noise_image(64, 64)
    extent = torch.tensor([[256.0, 256.0]])
    clean, noisy = (
        compute_gradient_energy_moments(image + std * torch.randn_like(image), extent)
        for std in (0, 0.03)
    )
    torch.testing.assert_close(noisy, clean, atol=3, rtol=0)
