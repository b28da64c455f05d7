import pytest
import torch
from kornia.feature import DenseSIFTDescriptor

from patchguide import Model, Patches
from patchguide.classifiers import SVM
from patchguide.descriptors import KorniaSift
from patchguide.encoders import VLAD, Fisher, Histogram, Mean, Words
from patchguide.samplers import PMI, Dense, DoG, Even, GuidedPlus
from tests.helpers import compute_accuracy, make_noise_image, make_striped_dataset


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("cell_size", [4, 5, 8])
def test_descriptors_equal_kornia_output_at_the_patches(cell_size, stride):
    images = [make_noise_image(61, 75), make_noise_image(70, 58)]
    steps = torch.cartesian_prod(*[torch.arange(0, 27 // stride)] * 2)
    # kornia documents this center, in coordinates where the first pixel's center is at 0.
    kornia_centers = steps * stride + 3 * cell_size / 2 - (1 - cell_size % 2) / 2
    ones = torch.ones(2, len(steps))
    # An offset below half a stride, and a size near 4 cells, select the same output.
    centers = kornia_centers + 0.5 + 0.9 * stride * (torch.rand(2, len(steps), 2) - 0.5)
    patches = Patches(centers, 4.2 * cell_size * ones, ones)
    values = KorniaSift(cell_sizes=[4, 5, 8], stride=stride)(images, patches).values
    reference = DenseSIFTDescriptor(spatial_bin_size=cell_size, stride=stride, padding=0)
    for image, actual in zip(images, values, strict=True):
        expected = reference(image[None]).detach()[0, :, steps[:, 1], steps[:, 0]].T
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("sampler", "encoder"),
    [
        (Dense([16, 32], step=8), Histogram(3, position="none")),
        (Even(50), Words(12)),
        (DoG(50), VLAD(4)),
        (GuidedPlus(50, clusters=8), Fisher(4, extremes=True, position="absolute")),
        (PMI(30, words=8), Mean()),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_model_learns_with_any_sampler_and_encoder(sampler, encoder):
    model = Model(sampler, KorniaSift(4, cell_sizes=[4, 8]), encoder, SVM(), mirror="auto")
    assert compute_accuracy(model.fit(*make_striped_dataset()), *make_striped_dataset(3)) == 1
