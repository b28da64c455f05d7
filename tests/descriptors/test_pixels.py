"""The descriptors that start from a patch's pixels."""

import torch
import torch.nn.functional as F
from kornia.feature import SIFTDescriptor

from patchguide import Images, Model, Patches, extract_patches
from patchguide.classifiers import SVM
from patchguide.descriptors import Crops, Pixels
from patchguide.encoders import VLAD
from patchguide.samplers import Dense, Even
from tests import literal
from tests.helpers import compute_accuracy, make_noise_image, make_striped_dataset


def test_irregular_patches_are_projections_of_their_pixels():
    images = Images.from_images([make_noise_image(40, 60), make_noise_image(20, 25)])
    sizes = torch.tensor([9.0, 14, 32] * 10)
    patches = Patches.from_normalized_positions(images, torch.rand(2, 30, 2), sizes)
    descriptor = Pixels().fit(images, lambda _: patches)
    expected = descriptor.pca(extract_patches(images, patches).flatten(2))
    torch.testing.assert_close(descriptor(images, patches).values, expected, atol=1e-4, rtol=0)


def test_extract_patches_equals_unfold_and_area_resizing():
    image = make_noise_image(30, 26, 3)[None]
    expected = F.interpolate(F.unfold(image, 21)[0].T.view(-1, 3, 21, 21), 15, mode="area")
    torch.testing.assert_close(extract_patches(image, Dense([21])(image))[0], expected)


def test_pca_on_all_patches_gives_mean_and_variance_of_projections():
    batches = [make_noise_image(40, 40)[None], make_noise_image(36, 50)[None]]
    pca = Pixels(samples=None, drop_first=False).fit(batches, Dense((7, 21))).pca
    values = torch.cat([literal.project_patches(batch[0], (7, 21), pca) for batch in batches])
    torch.testing.assert_close(values.mean(0), torch.zeros(6), atol=1e-4, rtol=0)
    torch.testing.assert_close(values.var(0), pca.explained_variance, rtol=1e-3, atol=0)


def test_crops_accepts_any_module():
    model = Model(Even(20), Crops(32, network=SIFTDescriptor(32)), VLAD(4), SVM())
    assert compute_accuracy(model.fit(*make_striped_dataset()), *make_striped_dataset(2)) == 1
