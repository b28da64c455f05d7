"""How the samplers distribute their patches over an image."""

import pytest
import torch
from scipy.stats import qmc

from patchguide import Images
from patchguide.descriptors import Sift
from patchguide.samplers import PMI, Context, Even, Guided, GuidedPlus, Random, SaliencyMap
from patchguide.structures.features import Features
from tests.helpers import make_marked_dataset


def test_even_has_lower_discrepancy_than_random():
    even, random = (qmc.discrepancy(each(500).table[:, :2].numpy()) for each in (Even, Random))
    assert even < random / 5


@pytest.mark.parametrize(
    "sampler",
    [
        Guided(gamma=8, clusters=40),
        GuidedPlus(sizes=[16, 24]),
        PMI(200, sizes=[24, 32], words=64),
        SaliencyMap(200, sizes=[24, 32]),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_class_pattern_gets_twice_the_uniform_patch_density(sampler):
    images, labels, _ = make_marked_dataset(25)
    sampler.fit(Images.from_images(images, labels), Sift())
    images, _, masks = make_marked_dataset(5)
    x, y = sampler(images, Sift()).centres.long().unbind(2)
    assert masks[torch.arange(15)[:, None], y, x].float().mean() >= 2 * masks.float().mean()


def test_context_prefers_co_occurring_words():
    def get_center_values(images, patches):
        x, y = patches.centres.long().unbind(2)
        values = images.pixels[torch.arange(len(images))[:, None], 0, y, x]
        return Features.from_tensor(values[..., None])

    def make_bands(*words):
        return torch.tensor(words).float().repeat_interleave(120 // len(words)).expand(1, 120, -1)

    training_images = [make_bands(0, 1), make_bands(2, 3), make_bands(4, 5)] * 3
    sampler = Context(100, sizes=[4], words=6)
    sampler.fit(Images.from_images(training_images, [0, 1, 0] * 3), get_center_values)
    images = Images.from_images([make_bands(0, 1, 2, 4)])
    words = get_center_values(images, sampler(images, get_center_values)).values
    assert (words < 2).float().mean() > 0.58
