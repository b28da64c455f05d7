import random
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

import patchguide
from patchguide.data.dataset import to_image_tensor
from patchguide.data.duplicates import retrieval
from patchguide.data.duplicates.digest import compute_digest, to_canonical_array
from patchguide.data.duplicates.search import find_duplicate_links
from patchguide.data.duplicates.signature import compute_signature
from patchguide.data.groups import find_connected_components
from tests.data.edits import compress_as_jpeg, edit_image, rotate_and_crop
from tests.helpers import create_small_model, make_noise_image, make_striped_image, run_command

EDITS = {
    "compressed": lambda image: compress_as_jpeg(image, 60),
    "resized": lambda image: image.resize((60, 75)),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "relit": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "rotated": lambda image: rotate_and_crop(image, 6, 0.9),
}


def make_texture():
    pixels = 0.6 * make_noise_image(96, 112, stride=14) + 0.4 * make_noise_image(96, 112)
    return Image.fromarray((255 * pixels[0]).byte().numpy())


def find_groups(images):
    signatures = [compute_signature(to_canonical_array(to_image_tensor(each))) for each in images]
    return find_connected_components(len(images), find_duplicate_links(signatures))


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_is_grouped_with_its_source_only(edit):
    images = [make_texture() for _ in range(30)]
    groups = find_groups(images + [EDITS[edit](image) for image in images[:10]])
    assert groups[30:] == groups[:10]
    assert len(set(groups)) == 30


def test_the_inverted_file_finds_copies(monkeypatch):
    monkeypatch.setattr(retrieval, "CELL_SIZE", 4)
    images = [make_texture() for _ in range(100)]
    groups = find_groups(images + [EDITS["turned"](image) for image in images])
    assert groups[100:] == groups[:100]
    assert len(set(groups)) == 100


def test_aligned_parts_stay_separate_and_their_copies_do_not():
    part = make_noise_image(96, 96, stride=8)
    images = [0.85 * part + 0.15 * make_noise_image(96, 96) for _ in range(40)]
    groups = find_groups([*images, 0.8 * images[0].flip(2)])
    assert groups[-1] == groups[0]
    assert len(set(groups)) == 40


def test_periodic_tiny_and_blank_images_stay_separate():
    images = [make_striped_image(index % 3) for index in range(30)]
    images += [*torch.rand(10, 1, 4, 4), *(torch.full((1, 40, 40), n / 9) for n in range(9))]
    assert len(set(find_groups(images))) == len(images)


def test_digest_ignores_the_storage_of_the_pixels():
    gray = torch.randint(256, (1, 9, 7), dtype=torch.uint8)
    forms = [gray, gray / 255, (gray.int() * 257).to(torch.uint16), gray.repeat(3, 1, 1)]
    digests = [compute_digest(to_canonical_array(image)) for image in [*forms, gray.view(1, 7, 9)]]
    assert len(set(digests[:4])) == 1
    assert digests[4] != digests[0]


@pytest.fixture
def augmented_images():
    generator, sources = random.Random(0), [make_texture() for _ in range(30)]
    return [edit_image(source, generator) for source in sources for _ in range(4)]


def test_copies_do_not_leak_into_the_validation_of_model_fit(augmented_images):
    images = [to_image_tensor(image) for image in augmented_images]
    model = create_small_model().fit(images, [index // 4 % 2 for index in range(120)])
    assert np.mean(model.classifier.validation.compute_class_accuracies()) < 0.7


def test_copies_share_a_fold_unless_the_key_is_off(augmented_images, tmp_path):
    for index, image in enumerate(augmented_images):
        (directory := tmp_path / "set" / "ab"[index // 4 % 2]).mkdir(parents=True, exist_ok=True)
        image.save(directory / f"{index // 4}_{index % 4}.png")
    keys = f"data.root={tmp_path / 'set'}", "experiment=baseline32", "split.folds=4"
    counts = []
    for value in ("true", "false"):
        rows = run_command("train", tmp_path / value, *keys, f"data.group_duplicates={value}")
        counts.append(len({(row["path"][:-6], row["split"]) for row in rows.read_table()}))
    assert counts[0] <= 31
    assert counts[1] > 60


def test_duplicates_of_training_images_are_not_scored(tmp_path):
    for name in ("a", "b"):
        for part in ("train", "test"):
            (tmp_path / part / name).mkdir(parents=True)
        for index in range(10):
            (image := make_texture()).save(tmp_path / "train" / name / f"{index}.png")
        compress_as_jpeg(image, 90).save(tmp_path / "test" / name / "edited.png")
        shutil.copy(tmp_path / "train" / name / "0.png", tmp_path / "test" / name / "exact.png")
    keys = f"data.root={tmp_path / 'train'}", f"data.test={tmp_path / 'test'}"
    training = run_command("train", tmp_path / "run", *keys, "experiment=baseline32")
    assert training.metrics["images"]["duplicates"] == 4
    assert (training.metrics["accuracy"], training.metrics["accuracy_with_duplicates"]) == (None, 1)
    keys = f"checkpoint={training.model_path}", f"data.root={tmp_path / 'test'}"
    evaluation = run_command("evaluate", tmp_path / "evaluation", *keys)
    assert evaluation.read_column("duplicate") == ["no", "yes", "no", "yes"]
    assert evaluation.metrics["images"]["scored"] == 2
    assert patchguide.load(training.model_path).training_digests.shape == (20,)
