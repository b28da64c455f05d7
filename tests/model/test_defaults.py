"""The default model on datasets that would each defeat one of its invariances or heuristics."""

import pytest
import torch
import torch.nn.functional as F

from patchguide import Model, explain
from patchguide.classifiers import SVM
from patchguide.descriptors import Sift
from patchguide.encoders import VLAD, Fisher, Histogram, Words
from patchguide.samplers import Even
from tests.helpers import (
    compute_accuracy,
    create_small_model,
    insert_pattern,
    make_noise_image,
    make_pattern,
    make_striped_dataset,
    make_striped_image,
)


def fit_and_score(model, make_image, images_per_class=12, class_count=2):
    """Fit `model` on images `make_image(label)`, and return its accuracy on unseen ones."""
    labels = list(range(class_count)) * images_per_class
    model.fit([make_image(label) for label in labels], labels)
    labels = list(range(class_count)) * 15
    return compute_accuracy(model, [make_image(label) for label in labels], labels)


def make_diagonal_image():
    return 0.5 * make_pattern(2, 64) + 0.5 * make_noise_image(64, 64)


def test_classes_that_differ_only_in_color():
    tints = torch.tensor([[0.1, -0.051, 0.0], [-0.1, 0.051, 0.0]])[..., None, None]

    def make_image(label):
        return 0.2 + 0.6 * make_noise_image(64, 64) + tints[label]

    model = create_small_model()
    assert fit_and_score(model, make_image) == 1
    assert model([make_noise_image(64, 64), make_image(0)]).isfinite().all()
    assert fit_and_score(create_small_model(grayscale=True), make_image) < 0.8


def test_classes_that_differ_only_in_blue_channel():
    def make_image(label):
        return torch.cat([make_noise_image(64, 64, 2), 0.8 * make_striped_image(label)])

    assert fit_and_score(create_small_model(), make_image) >= 0.95


def test_mixed_grayscale_and_color_images():
    def make_image(label):
        image, channel_count = make_striped_image(label), int(torch.randint(2, ())) * 2 + 1
        return image * (1 + torch.rand(channel_count, 1, 1)) / 2

    assert fit_and_score(create_small_model(), make_image) == 1


def test_classes_that_differ_only_in_brightness():
    def make_image(label):
        return 0.6 * make_noise_image(64, 64) + 0.15 * label

    assert fit_and_score(create_small_model(), make_image) == 1


def test_one_pair_of_flipped_classes_disables_flip_symmetry():
    def make_image(label):
        image = make_diagonal_image()
        return [image, image.flip(2), *map(make_striped_image, range(3))][label]

    model = create_small_model()
    assert fit_and_score(model, make_image, class_count=5) == 1
    assert model.network.symmetry == "none"


def test_flip_symmetry_gives_similar_embeddings_for_flipped_images():
    model = Model(Even(2000), Sift(16), Fisher(8, position="absolute"), SVM(), mirror=True)
    image = make_diagonal_image()
    original, flipped = model.fit(*make_striped_dataset()).encode([image, image.flip(2)])
    assert torch.cosine_similarity(original, flipped, 0) > 0.98


@pytest.mark.parametrize("shape", [(24, 24), (30, 900), (700, 500)])
def test_three_images_per_class_of_any_shape(shape):
    def make_image(label):
        return F.interpolate(make_striped_image(label)[None], shape, mode="bilinear")[0]

    assert fit_and_score(create_small_model(), make_image, images_per_class=3) > 0.9


def test_imbalanced_classes_both_have_high_recall():
    def make_image(label):
        image = make_noise_image(96, 96, stride=8)
        return insert_pattern(image, make_pattern(0, 20))[0] if label else image

    labels = [0] * 150 + [1] * 8
    model = create_small_model().fit([make_image(label) for label in labels], labels)
    assert compute_accuracy(model, [make_image(1) for _ in range(20)], [1] * 20) >= 0.8
    assert compute_accuracy(model, [make_image(0) for _ in range(20)], [0] * 20) >= 0.9


@pytest.mark.parametrize(("normal_count", "defective_count"), [(90, 6), (15, 15)])
def test_defect_smaller_than_a_patch_is_detected_and_localized(normal_count, defective_count):
    def make_image_and_mask(label):
        image = 0.35 + 0.4 * make_noise_image(160, 160, stride=3)
        return insert_pattern(image, torch.full((1, 7, 7), 0.15)) if label else (image, None)

    labels = [0] * normal_count + [1] * defective_count
    model = create_small_model().fit([make_image_and_mask(label)[0] for label in labels], labels)
    images, masks = zip(*(make_image_and_mask(1) for _ in range(20)), strict=True)
    assert compute_accuracy(model, images, [1] * 20) >= 0.95
    assert compute_accuracy(model, [make_image_and_mask(0)[0] for _ in range(20)], [0] * 20) >= 0.95
    peaks = torch.tensor([divmod(int(each.map().argmax()), 160) for each in explain(model, images)])
    centers = torch.stack([mask.nonzero().float().mean(0) for mask in masks])
    assert (peaks - centers).norm(dim=1).quantile(0.9) < 16


@pytest.mark.parametrize("encoder_class", [Histogram, Words, VLAD, Fisher])
def test_relative_positions_capture_layout_of_a_translated_object(encoder_class):
    def make_image(label):
        """Two textures in either order, so far apart that no patch contains both."""
        top, bottom = make_striped_image(label, 20, 20), make_striped_image(1 - label, 20, 20)
        pattern = torch.cat([top, torch.full((1, 20, 20), 0.5), bottom], 1)
        return insert_pattern(torch.full((1, 128, 128), 0.5), pattern)[0]

    def score_position_mode(position):
        arguments = [] if encoder_class is Histogram else [24]
        encoder = encoder_class(*arguments, position=position)
        return fit_and_score(Model(Even(1000, [12, 16]), Sift(4), encoder, SVM()), make_image)

    assert score_position_mode("relative") >= max(0.95, score_position_mode("none") + 0.2)


@pytest.mark.parametrize("images_per_class", [3, 6])
def test_few_separable_images_give_correct_and_confident_predictions(images_per_class):
    model = Model(Even(), Sift(32), Fisher(position="absolute"), SVM(), mirror="auto")
    assert fit_and_score(model, make_striped_image, images_per_class) == 1
    assert model([make_striped_image(0), make_striped_image(1)]).softmax(1).amax(1).min() > 0.7
