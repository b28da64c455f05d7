"""Inputs that torch code passes without thinking of them as special."""

import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler, TensorDataset, WeightedRandomSampler

import patchguide
from patchguide import Patches, extract_patches
from patchguide.data.dataset import ImageDataset
from patchguide.descriptors import Sift
from tests.helpers import create_small_model, make_striped_dataset


def test_one_set_of_patches_broadcasts_over_the_batch():
    images, centers, sizes = (
        torch.rand(8, 3, 64, 64),
        torch.rand(1, 20, 2) * 64,
        torch.full((1, 20), 16.0),
    )
    shared = Patches(centers, sizes, torch.ones(1, 20))
    repeated = Patches(centers.repeat(8, 1, 1), sizes.repeat(8, 1), torch.ones(8, 20))
    sift = Sift(appearance=True)
    assert torch.equal(sift(images, shared).values, sift(images, repeated).values)
    assert torch.equal(extract_patches(images, shared), extract_patches(images, repeated))


@pytest.mark.parametrize("value", [float("nan"), 1e30, -1e30])
def test_invalid_patch_coordinates_stay_inside_the_image(value):
    values = torch.full((1, 3), value)
    patches = Patches(values[..., None].repeat(1, 1, 2), values, torch.ones(1, 3))
    crops = extract_patches(torch.full((1, 1, 32, 32), 0.5), patches)
    torch.testing.assert_close(crops, torch.full_like(crops, 0.5))


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"shuffle": True, "collate_fn": list}, 16),
        ({"sampler": WeightedRandomSampler(torch.rand(16), 40)}, 16),
        ({"sampler": RandomSampler(range(6))}, 6),
    ],
)
def test_a_shuffled_loader_keeps_the_order_of_its_dataset(options, count):
    loader = DataLoader(TensorDataset(torch.rand(16, 1, 8, 8), torch.arange(16)), 4, **options)
    assert [*map(int, ImageDataset.from_images(loader).labels)] == [*range(count)]


def test_explain_works_under_inference_mode(tmp_path):
    images, labels = make_striped_dataset()
    with torch.inference_mode():
        model = create_small_model().fit(images, labels)
        patchguide.save(model, tmp_path / "model")
        models = model, patchguide.load(tmp_path / "model")
        fitted, loaded = (patchguide.explain(each, images[:1])[0] for each in models)
    assert fitted.votes.any()
    assert torch.equal(fitted.votes, loaded.votes)
