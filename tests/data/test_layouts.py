"""Directory layouts as datasets are published. Listing decodes only suspected masks."""

import re

import numpy as np
import pytest
from PIL import Image

from patchguide import InputError
from patchguide.data.config import DatasetConfig

MASK_PATTERN = r"masks|_mask\.|mask_1\.png|_anno|\.gif"


def create_files(root, *directories, names=("0.png", "1.png")):
    """Write noise images, or binary images if the path matches `MASK_PATTERN`."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16), dtype=np.uint8)
    for path in (f"{directory}/{name}" for directory in directories for name in names):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        is_mask = re.search(MASK_PATTERN, path)
        Image.fromarray(pixels // 128 * 255 if is_mask else pixels).save(root / path)


def list_training(root, **options):
    return DatasetConfig(root=str(root), **options).list_training_samples()


def get_labels(samples):
    return {sample.label for sample in samples}


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("train2017/{}", "val2017/{}", []),
        ("Brain Training/{}", "Brain Testing/{}", []),
        ("TrainSet/{}", "final_test/{}", []),
        ("archive/data/train/{}", "archive/data/test1/{}", []),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", ["seg_pred/seg_pred"]),
        ("train/{}", "validation/{}", ["test/unknown"]),
        ("dataset/train/{}", "dataset/test/{}", ["examples"]),
        ("{}/train", "{}/test", []),
    ],
)
def test_split_directories_are_not_classes(train, test, others, tmp_path):
    create_files(tmp_path, *(each.format(name) for each in (train, test) for name in "ab"), *others)
    manifest = list_training(tmp_path)
    predicted = DatasetConfig(root=str(tmp_path)).list_prediction_samples("ab").samples
    for samples, pattern in [(manifest.samples, train), (manifest.test, test), (predicted, test)]:
        assert [(sample.path, sample.label) for sample in samples] == [
            (str(tmp_path / pattern.format(name) / f"{i}.png"), name)
            for name in "ab"
            for i in (0, 1)
        ]


@pytest.mark.parametrize(
    "names",
    [
        ("train", "test_tube"),
        ("train", "car"),
        ("valid", "invalid"),
        ("mask", "no_mask"),
        ("mask", "face"),
        ("1001", "1002", "1003"),
    ],
)
@pytest.mark.parametrize("suffixes", [[""], ["/case1", "/case2"]])
@pytest.mark.parametrize("prefix", ["", "wrapper/"])
def test_classes_with_reserved_words_are_kept(names, suffixes, prefix, tmp_path):
    create_files(tmp_path, *(prefix + name + suffix for name in names for suffix in suffixes))
    manifest = list_training(tmp_path)
    assert (get_labels(manifest.samples), manifest.test) == (set(names), None)


def test_single_known_class_is_not_a_wrapper(tmp_path):
    create_files(tmp_path, "a/left", "a/right")
    manifest = DatasetConfig(root=str(tmp_path)).list_prediction_samples(["A", "B"])
    assert get_labels(manifest.samples) == {"A"}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/x (1).png", "{}/x (1)_mask.png"),
        ("{}/x (1).png", "{}/x (1)_mask_1.png"),
        ("{}/image_1.png", "{}/mask_1.png"),
        ("{}/images/1.png", "{}/masks/1.png"),
        ("images/{}/1.png", "masks/{}/1.png"),
        ("{}/1.png", "ground_truth/{}/1_mask.png"),
        ("{}/1.png", "{}_masks/1.png"),
        ("{}/x1.png", "{}/x1.gif"),
        ("{}/x1.png", "{}/x1_anno.png"),
        ("images/{}/x1.png", "masks/{}/x1_m.png"),
    ],
)
def test_masks_are_skipped(image, mask, tmp_path):
    create_files(tmp_path, ".", names=[each.format(n) for each in (image, mask) for n in "ab"])
    manifest = list_training(tmp_path)
    expected = [(str(tmp_path / image.format(name)), name) for name in "ab"]
    assert [(sample.path, sample.label) for sample in manifest.samples] == expected
    assert any("Skipped 2 masks" in item.text for item in manifest.diagnostics)
    assert len(list_training(tmp_path, skip_masks=False, detect_layout=False).samples) == 4


@pytest.mark.parametrize(
    "pattern", ["{0}/case_{1}", "{0}/scans/{1}", "patient{1}/{0}", "P00{1}/{0}"]
)
def test_subject_directories_are_groups(pattern, tmp_path):
    create_files(tmp_path, *(pattern.format(name, index) for name in "ab" for index in range(4)))
    samples = list_training(tmp_path).samples
    assert get_labels(samples) == {"a", "b"}
    assert [sample.group[-1] for sample in samples] == list("00112233") * 2
    assert not any(s.group for s in list_training(tmp_path, group_subdirectories=False).samples)


@pytest.mark.parametrize("name", ["mask_1.bmp", "1_left.png", "1.bmp"])
def test_photos_with_related_names_are_not_masks(name, tmp_path):
    create_files(tmp_path, "a", "b", names=["1.png", name])
    assert len(list_training(tmp_path).samples) == 4


def test_patient_under_two_magnifications_is_one_group(tmp_path):
    create_files(tmp_path, *(f"{c}/{m}/{c}{i}" for c in "ab" for m in ("4X", "9X") for i in "123"))
    groups = [sample.group for sample in list_training(tmp_path).samples]
    assert {groups.count(group) for group in groups} == {4}


def test_nested_copy_of_the_dataset_is_not_a_class(tmp_path):
    create_files(tmp_path, "a", "b", "cells/a", "cells/b")
    assert [sample.label for sample in list_training(tmp_path).samples] == list("aabb")


@pytest.mark.parametrize(
    "names", [("Original", "Augmented Images"), ("color", "grayscale"), ("mytrain", "mytest")]
)
def test_dataset_versions_are_rejected(names, tmp_path):
    create_files(tmp_path, *(f"{name}/{label}" for name in names for label in "ab"))
    with pytest.raises(InputError, match=f"versions of one dataset.*data.root=.*{names[0]};"):
        list_training(tmp_path)
    assert get_labels(list_training(tmp_path, detect_layout=False).samples) == set(names)


def test_ambiguous_class_level_is_reported(tmp_path):
    create_files(tmp_path, "north/cat", "north/dog", "south/cat", "south/dog")
    assert any("same subdirectories" in item.text for item in list_training(tmp_path).diagnostics)


@pytest.mark.parametrize("column", ["Patient_UID", "patient_nbr", "subj"])
def test_subject_column_variants_are_groups(column, tmp_path):
    create_files(tmp_path, ".", names=[f"{index}.png" for index in range(8)])
    rows = [f"{index}.png,{'ab'[index % 2]},{index // 2}" for index in range(8)]
    (tmp_path / "labels.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    assert [s.group for s in list_training(tmp_path / "labels.csv").samples] == list("0123") * 2


def test_two_subdirectories_per_class_are_not_groups(tmp_path):
    create_files(tmp_path, "a/day", "a/night", "b/day", "b/night")
    assert not any(sample.group for sample in list_training(tmp_path).samples)


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["train/good", "test/good", "test/dent"], "experiment=anomaly.*data.root=.*test "),
        (["train/train", "test1"], "2 images are outside any class directory"),
        ([f"{a}/{b}/{c}" for a in "xy" for b in ("train", "test") for c in "ab"], "Select one"),
    ],
)
def test_error_describes_the_layout(directories, message, tmp_path):
    create_files(tmp_path, *directories)
    with pytest.raises(InputError, match=message):
        list_training(tmp_path)


@pytest.mark.parametrize("name", ["", "data.zip"])
def test_archive_error_says_to_extract(name, tmp_path):
    (tmp_path / "data.zip").touch()
    with pytest.raises(InputError, match=r"(?i)extract"):
        list_training(tmp_path / name)


@pytest.mark.parametrize(
    ("directories", "column", "cells", "is_rejected"),
    [
        (("part_1", "part_2"), "finding", "xyxy", True),
        (("north", "south"), "label", "xyxy", True),
        (("cat", "dog"), "label", "0011", False),
        (("cat", "dog"), "sex", "fmfm", False),
    ],
)
def test_adjacent_table_overrides_directories(directories, column, cells, is_rejected, tmp_path):
    for index in range(4):
        create_files(tmp_path, directories[index // 2], names=[f"i{index}.png"])
    rows = [f"i{index},{cell}" for index, cell in enumerate(cells)]
    (tmp_path / "meta.csv").write_text("\n".join([f"image_id,{column}", *rows]))
    if is_rejected:
        with pytest.raises(InputError, match=r"data.root=.*meta\.csv"):
            list_training(tmp_path)
    manifest = list_training(tmp_path, detect_layout=not is_rejected)
    assert get_labels(manifest.samples) == set(directories)


def test_test_classes_take_the_training_spelling(tmp_path):
    create_files(tmp_path, "train/no_crack", "train/good", "test/No Crack", "test/GOOD")
    assert get_labels(list_training(tmp_path).test) == {"no_crack", "good"}
