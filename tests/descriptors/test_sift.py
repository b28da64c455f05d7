from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from kornia.feature import DenseSIFTDescriptor

from patchguide import Images, Patches
from patchguide.descriptors import Sift, Texture
from patchguide.samplers import Dense, Even, Guided
from patchguide.structures import maps
from tests.helpers import make_noise_image, transform_image


def test_sift_matches_kornia_best_at_zero_offset():
    image = make_noise_image(80, 80, stride=8)[None]
    dense = DenseSIFTDescriptor(spatial_bin_size=5, padding=0, clipval=1.0)(image).detach()
    # kornia's output (i, j) is centered on pixel j + 7.5, whose center is at j + 8.
    expected = dense[0, :, 10:50, 10:50].reshape(8, 16, -1).roll(4, 0).permute(2, 1, 0).flatten(1)
    y, x = torch.meshgrid(*[torch.arange(10, 50) + 8.0] * 2, indexing="ij")
    centers, ones = torch.stack([x, y], 2).view(1, -1, 2), torch.ones(1, 1600)

    def compute_similarity(*offset):
        patches = Patches(centers + torch.tensor(offset), 20 * ones, ones)
        return F.cosine_similarity(Sift(grain=1)(image, patches).values[0], expected).mean()

    assert compute_similarity(0, 0) >= 0.97
    offsets = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]
    assert compute_similarity(0, 0) > max(compute_similarity(*offset) for offset in offsets)


def test_flat_patch_in_noisy_image_gives_zeros_and_finite_gradient():
    image = torch.rand(1, 1, 256, 256)
    image[..., 180:, 180:] = 0.7
    centers = torch.tensor([[[220.0, 220], [60, 60]]])
    patches = Patches(centers, torch.full((1, 2), 32.0), torch.ones(1, 2))
    expected = Sift()(image, patches).values
    values = Sift()(image.requires_grad_(), patches).values
    (values * torch.rand(128)).sum().backward()
    assert not values[0, 0].any()
    torch.testing.assert_close(values, expected, atol=1e-3, rtol=0)
    assert image.grad.isfinite().all()
    assert image.grad.any()


def test_sums_are_exact_when_integral_image_overflows():
    image = (torch.arange(1200) // 2 % 2).float().expand(1, 1, 1200, 1200)
    centers = torch.tensor([[[100.0, 100], [1100, 1100]]])
    values = Sift()(image, Patches(centers, torch.full((1, 2), 64.0), torch.ones(1, 2))).values
    assert torch.equal(values[0, 0], values[0, 1])


@pytest.mark.parametrize(
    "create_descriptor",
    [lambda: Sift(), lambda: Sift(16, appearance=True), lambda: Texture(12)],
    ids=["sift", "sift_with_pca", "texture"],
)
def test_permutations_equal_describing_transformed_images(create_descriptor):
    pixels = [make_noise_image(64, 80, 3), make_noise_image(72, 48, 3)]
    images, sampler = Images.from_images(pixels), Dense(sizes=[16, 32], step=4)
    descriptor, patches = create_descriptor().fit(images, sampler), sampler(images)
    is_valid = patches.weights > 0
    variants = descriptor.forward_with_transforms(images, patches, 8)
    assert len(variants) == 8
    for transform, actual in enumerate(variants):
        transformed = [transform_image(image, transform) for image in pixels]
        expected = descriptor(transformed, patches.apply_transform(images, transform)).values
        torch.testing.assert_close(actual.values[is_valid], expected[is_valid], atol=5e-3, rtol=0)


def test_sampler_and_descriptor_compute_orientation_maps_once(monkeypatch):
    pixels = torch.rand(4, 1, 64, 64)
    sampler = Guided(20, clusters=5).fit(Images.from_images(pixels, [0, 1] * 2))
    spy = mock.Mock(wraps=maps.compute_orientation_integral)
    monkeypatch.setattr(maps, "compute_orientation_integral", spy)
    images = Images.from_images(pixels)
    Sift()(images, sampler(images))
    Sift()(images, Even()(images))
    assert spy.call_count == 1
