import random
from collections import Counter

import pytest

from patchguide import InputError
from patchguide.data.splits import Splitter
from patchguide.errors import ParameterError
from tests.data.helpers import FAST_EXPERIMENT, to_uint8_array
from tests.helpers import make_striped_image, run_command
from tests.writers import to_twelve_bits, write_dicom

LABELS = ["a"] * 20 + ["b"] * 10


@pytest.mark.parametrize(("train", "counts"), [(4, [4, 4]), (0.5, [10, 5]), (0.99, [19, 9])])
def test_splits_are_stratified_seeded_and_distinct(train, counts):
    splitter = Splitter(train, repeats=3)
    splits = splitter.create_splits(LABELS, range(30), 0)
    assert splits == splitter.create_splits(LABELS, range(30), 0)
    assert splits != splitter.create_splits(LABELS, range(30), 1)
    assert splits[0] != splits[1]
    for train_indices, test_indices in splits:
        assert list(Counter(LABELS[i] for i in train_indices).values()) == counts
        assert sorted(train_indices + test_indices) == list(range(30))


def test_folds_partition_the_images():
    test_sets = [test for _, test in Splitter(folds=5).create_splits(LABELS, range(30), 0)]
    assert sorted(i for test in test_sets for i in test) == list(range(30))
    assert all(Counter(LABELS[i] for i in test) == {"a": 4, "b": 2} for test in test_sets)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("splitter", [Splitter(0.7), Splitter(3), Splitter(folds=3)])
def test_train_and_test_groups_are_disjoint(splitter, seed):
    groups = random.Random(seed).choices(range(9), k=30)
    for train, test in splitter.create_splits(LABELS, groups, seed):
        assert not {groups[i] for i in train} & {groups[i] for i in test}
        assert {LABELS[i] for i in train} == {"a", "b"}


def test_class_with_one_group_is_rejected():
    with pytest.raises(InputError, match="class b cannot be split"):
        Splitter().create_splits(LABELS, [*range(20), *[99] * 10], 0)


@pytest.mark.parametrize(
    ("name", "value"), [("train", 1.5), ("train", True), ("repeats", 0), ("folds", 1), ("refit", 1)]
)
def test_invalid_argument_error_starts_with_parameter_name(name, value):
    with pytest.raises(ParameterError, match=f"^{name} must be"):
        Splitter(**{name: value})


@pytest.mark.parametrize("link", ["duplicate", "column", "patient"])
def test_linked_images_share_a_fold_and_identifiers_are_not_written(link, tmp_path, capsys):
    rows = ["path,label,subject"]
    for subject in range(12):
        label = subject % 2
        image = make_striped_image(label)
        for index in range(2):
            image = image if link == "duplicate" else make_striped_image(label)
            tags = {"PatientID": f"SECRET{subject}"} if link == "patient" else {}
            name = f"{subject}_{index}.dcm"
            write_dicom(tmp_path / name, to_twelve_bits(to_uint8_array(image)), **tags)
            rows.append(f"{name},{label},SECRET{subject}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    arguments = [f"data.root={tmp_path / 'labels.csv'}", FAST_EXPERIMENT, "split.folds=4"]
    if link == "column":
        arguments.append("data.group_column=subject")
    run = run_command("train", tmp_path / "run", *arguments)
    assert len({(row["path"].rpartition("_")[0], row["split"]) for row in run.read_table()}) == 12
    output = b"".join(path.read_bytes() for path in run.directory.rglob("*") if path.is_file())
    assert b"SECRET" not in output + capsys.readouterr().out.encode()
    assert str(tmp_path).encode() not in run.model_path.read_bytes()
