"""Averaging over flips and quarter turns, and the selection of the group."""

import pytest
import torch

from patchguide import InputError, Model, default_stages
from patchguide.classifiers import SVM
from patchguide.descriptors import Sift
from patchguide.encoders import Fisher
from patchguide.samplers import Dense, Even
from tests.helpers import compute_accuracy, make_noise_image, make_striped_dataset, transform_image
from tests.stage_cases import add_color, assert_rows_close


@pytest.fixture(scope="module", params=[("flip", 2), ("dihedral", 8)], ids=lambda case: case[0])
def tied_model(request):
    """A model whose grid of patches is symmetric on images with sides that are multiples of 4."""
    torch.manual_seed(0)
    symmetry, order = request.param
    stages = Dense([16, 24], 4), Sift(16, appearance=True), Fisher(64, position="absolute"), SVM()
    images, labels = make_striped_dataset(4)
    model = Model(*stages, symmetry=symmetry).fit([*map(add_color, images)], labels)
    assert model.network.branches.main_branch.tied_order == order
    return model, order


def test_tied_embedding_is_invariant_under_exactly_its_group(tied_model):
    model, order = tied_model
    image = make_noise_image(56, 72, 3)
    embeddings = model.encode([transform_image(image, transform) for transform in range(8)])
    assert_rows_close(embeddings[:order], embeddings[:1].expand(order, -1))
    assert ((embeddings[order:] - embeddings[0]).norm(dim=1) > 0.2 * embeddings[0].norm()).all()


def test_tied_embedding_equals_pooling_patches_of_all_transformed_images(tied_model):
    model, order = tied_model
    image, encoder = make_noise_image(56, 72, 3), model.encoder
    points, weights = [], []
    for transform in range(order):
        batch = model.preparation([transform_image(image, transform)])
        image_points, image_weights = encoder._prepare_points(
            model.descriptor(batch, model.sampler(batch))
        )
        points.append(image_points)
        weights.append(image_weights / order)
    expected = encoder._pool_regions(torch.cat(points, 1), torch.cat(weights, 2), False)
    assert_rows_close(model.encode([image]), expected.flatten(1))


def create_automatic_model():
    return Model(Even(200, [16, 24]), Sift(16), Fisher(64, samples=6000), SVM(), symmetry="auto")


def make_ramp_image(period, transform, amplitude=0.3):
    """Return a noisy, oblique sawtooth wave, whose 8 transforms all differ."""
    y, x = torch.meshgrid(*[torch.arange(64.0)] * 2, indexing="ij")
    wave = ((x + 0.4 * y) / period + torch.rand(())) % 1
    return transform_image(amplitude * wave + 0.5 * make_noise_image(64, 64), transform)


def test_auto_selects_none_for_classes_that_differ_by_orientation():
    torch.manual_seed(0)
    labels = [*range(8)] * 8
    model = create_automatic_model().fit([make_ramp_image(12, t, 0.5) for t in labels], labels)
    # The set as a whole prefers no axis, so only validation can reject the larger groups.
    assert model.network.branches.main_branch.tied_order == 8
    assert model.network.symmetry == "none"
    assert compute_accuracy(model, [make_ramp_image(12, t, 0.5) for t in labels], labels) > 0.9


def test_auto_selects_dihedral_for_randomly_turned_images():
    def make_images():
        return [make_ramp_image((8, 16)[label], int(torch.randint(8, ()))) for label in labels]

    torch.manual_seed(0)
    labels = [0, 1] * 16
    model = create_automatic_model().fit(make_images(), labels)
    assert model.network.symmetry == "dihedral"
    assert compute_accuracy(model, make_images(), labels) > 0.9


@pytest.mark.parametrize(
    ("mirror", "expected"), [(True, "flip"), (False, "none"), ("auto", "auto")]
)
def test_mirror_sets_symmetry_and_rejects_another(mirror, expected):
    assert Model(**default_stages(), mirror=mirror).symmetry == expected
    assert Model(**default_stages(), mirror=mirror, symmetry=expected).symmetry == expected
    with pytest.raises(InputError, match=r"mirror=.* conflicts with symmetry=dihedral"):
        Model(**default_stages(), mirror=mirror, symmetry="dihedral")
