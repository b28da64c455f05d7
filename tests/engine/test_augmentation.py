import numpy as np
import pytest
import torch
from scipy import ndimage

from patchguide import Images, InputError, Model, load, save
from patchguide.classifiers import SVM, Nearest
from patchguide.descriptors import Sift
from patchguide.encoders import Fisher
from patchguide.engine.augmentation import TRANSFORMS, Augmentation, get_multiplicity
from patchguide.samplers import Even
from tests.helpers import DEVICES, compute_accuracy, make_noise_image


def create_model(classifier=None, **arguments):
    return Model(Even(150, [16, 24]), Sift(16), Fisher(16), classifier or SVM(), **arguments)


def make_waves(count, degrees):
    """Return noisy waves in one direction, and labels that tell two wavelengths apart."""
    y, x = torch.meshgrid(*[torch.arange(64.0)] * 2, indexing="ij")
    offsets = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    labels = [0, 1] * count
    waves = [(offsets * (0.5, 0.8)[label] + 6 * torch.rand(())).sin() / 2 + 0.5 for label in labels]
    return [0.7 * wave + 0.3 * make_noise_image(64, 64) for wave in waves], labels


def test_rotation_and_blur_match_scipy():
    image, strength = make_noise_image(41, 41)[None], torch.tensor([0.5])
    blurred = TRANSFORMS["blur"](image, strength, strength)[0, 0]
    expected = ndimage.gaussian_filter(image[0, 0], 1, mode="nearest")
    np.testing.assert_allclose(blurred, expected, atol=1e-3)
    turned = TRANSFORMS["rotation"](image, strength / 6, strength)[0, 0]
    expected = ndimage.rotate(image[0, 0], 30, reshape=False, order=1, mode="mirror")
    np.testing.assert_allclose(turned, expected, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_copies_differ_from_their_source_and_are_seeded(name, device):
    sources = [make_noise_image(40, 56, 3).to(device), make_noise_image(64, 16, 3).to(device)]
    items = range(2 * get_multiplicity([name]))
    batch = Images.from_images([sources[index % 2] for index in items])
    first, second, other = (
        Augmentation([name], 2, seed).edit_batch(batch, items) for seed in (0, 0, 1)
    )
    assert first.shapes == batch.shapes
    assert (first.pixels != batch.pixels).flatten(1).any(1).tolist() == [i > 1 for i in items]
    assert torch.equal(first.pixels, second.pixels)
    assert not torch.equal(first.pixels, other.pixels)


def test_rotation_teaches_directions_that_training_lacks():
    training, turned = make_waves(5, 0), [make_waves(5, degrees) for degrees in (45, 90, 200)]
    plain, augmented = (create_model(augment=names).fit(*training) for names in ([], ["rotation"]))
    assert min(compute_accuracy(plain, *each) for each in turned) < 0.7
    assert min(compute_accuracy(augmented, *each) for each in turned) >= 0.9


def test_copies_stay_in_the_fold_of_their_source():
    images, labels = [make_noise_image(64, 64) for _ in range(40)], [0, 1] * 20
    model = create_model(augment=["gain", "noise"]).fit(images, labels)
    assert np.mean(model.classifier.validation.compute_class_accuracies()) < 0.75


def test_neighbors_of_a_reloaded_model_index_the_sources(tmp_path):
    images, labels = make_waves(3, 0)
    save(create_model(Nearest("euclidean"), augment=["gain"]).fit(images, labels), tmp_path / "m")
    indices = load(tmp_path / "m").neighbours(images, 4)[1]
    assert indices[:, 0].tolist() == list(range(6))
    assert all(len(set(row)) == 4 and max(row) < 6 for row in indices.tolist())


@pytest.mark.parametrize("value", [["rotate"], True, [["blur"]]])
def test_unknown_names_are_rejected(value):
    with pytest.raises(InputError, match="augment must be a list of rotation, scale"):
        create_model(augment=value)
