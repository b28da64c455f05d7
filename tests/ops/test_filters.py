import torch
from scipy.ndimage import gaussian_filter

from patchguide.ops.filters import gaussian_blur


def test_gaussian_blur_matches_scipy():
    image, sigmas = torch.rand(1, 1, 45, 70), [1.2, 4.0]
    for blurred, sigma in zip(gaussian_blur(image, sigmas)[0], sigmas, strict=True):
        expected = gaussian_filter(image[0, 0].numpy(), sigma, mode="nearest")
        torch.testing.assert_close(blurred, torch.from_numpy(expected), atol=1e-3, rtol=0)
