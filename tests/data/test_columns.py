"""Manifests as datasets are published. Listing decodes no image, so the files are empty."""

import pytest
from openpyxl import Workbook

from patchguide import InputError
from patchguide.data.config import DatasetConfig
from tests.data.helpers import FAST_EXPERIMENT
from tests.helpers import run_command, write_dataset


def create_config(root, header, rows, **options):
    """Write `part_<n>/i<index>.png` and a row, formatted with the index, for each of `rows`."""
    for index in range(len(rows)):
        (root / f"part_{index % 2}").mkdir(exist_ok=True)
        (root / f"part_{index % 2}" / f"i{index}.png").touch()
    lines = [header, *(row.format(index) for index, row in enumerate(rows))]
    (root / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    return DatasetConfig(root=str(root / "labels.csv"), **options)


def list_labels(config):
    samples = config.list_training_samples().samples
    assert not any(sample.error for sample in samples)
    return [sample.label for sample in sorted(samples, key=lambda sample: sample.path[-5])]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("File Name,Class", ["i{}.png,a", "i{}.png,b"]),
        ("id,image_id,class_id,class_name", ["7,i{},0,a", "8,i{},1,b"]),
        ("filename, a, b, c", ["i{}.png, 1, 0, 0", "i{}.png, 0.0, 1.0, 0"]),
        ("path,label,note", ['i{},a,"one, two\nthree, four, five"', "i{},b,"]),
        ("path,label", ["C:\\export\\i{}.png,a", "/mnt/part_1/i{}.png,b"]),
    ],
)
def test_usual_columns_and_names_are_resolved(header, rows, tmp_path):
    assert list_labels(create_config(tmp_path, header, rows)) == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("image,diagnosis,target", ["i{},a,0", "i{},b,0"], "data.label_column=diagnosis"),
        ("image,a,b", ["i{},1,0", "i{},1,1"], "row 3 has none or several"),
        ("path,label", ["i{},a", "i{},b", "i{},#N/A"], "#N/A in row 4"),
        ("path,label", ["i{},a", "i{},A"], "data.merge_spellings=false"),
        ("i0.png 0", ["i{}.png 1"], "Add the header"),
    ],
)
def test_ambiguous_manifest_is_rejected(header, rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        create_config(tmp_path, header, rows).list_training_samples()


@pytest.mark.parametrize("missing_path", ["part_1/i0.png", "absent/i0.png"])
def test_missing_file_is_not_replaced_by_its_namesake(missing_path, tmp_path):
    config = create_config(tmp_path, "path,label", ["part_0/i0.png,a", f"{missing_path},b"])
    assert [bool(s.error) for s in config.list_training_samples().samples] == [False, True]


def test_spellings_are_merged_and_combined_labels_are_reported(tmp_path):
    labels = ["rust", "Rust", "rust\u200b", "rust", "1", "1.0", "01", "rust 1"]
    config = create_config(tmp_path, "path,label", [f"i{{}},{label}" for label in labels])
    assert list_labels(config) == ["rust"] * 4 + ["1", "1", "01", "rust 1"]
    assert "separate class: rust 1" in config.list_training_samples().diagnostics[-1].text


@pytest.mark.parametrize(
    ("column", "cells", "options", "expected"),
    [
        ("Patient ID", "ppqqrrss", {}, list("ppqqrrss")),
        ("Patient ID", "ppqqrrss", {"group_column": None}, [None] * 8),
        ("group", "ccccdddd", {}, [None] * 8),
    ],
)
def test_group_column_is_detected(column, cells, options, expected, tmp_path):
    rows = [f"i{{}},{label},{cell}" for label, cell in zip("aaaabbbb", cells, strict=True)]
    config = create_config(tmp_path, f"path,label,{column}", rows, **options)
    assert [sample.group for sample in config.list_prediction_samples("ab").samples] == expected


def test_labeled_validation_rows_are_preferred_to_unlabeled_test_rows(tmp_path):
    rows = ["i{},a,Train", "i{},b,Train", "i{},b,valid", "i{},,test"]
    manifest = create_config(tmp_path, "path,label,Set", rows).list_training_samples()
    assert (len(manifest.samples), [sample.label for sample in manifest.test]) == (2, ["b"])


@pytest.mark.parametrize(
    ("arguments", "test_count"),
    [([], 10), (["split.train=0.8"], 4), (["data.split_column=null"], 4)],
)
def test_split_keys_override_the_split_column(arguments, test_count, tmp_path):
    root = write_dataset(tmp_path / "images", "ab", 10)
    rows = [
        f"{path},{path.parent.name},{('train', 'test')[index % 2]}"
        for index, path in enumerate(sorted(root.glob("*/*.png")))
    ]
    (root / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    arguments = [f"data.root={root / 'labels.csv'}", FAST_EXPERIMENT, *arguments]
    assert len(run_command("train", tmp_path / "run", *arguments).read_table()) == test_count


def test_workbook_is_read_from_the_sheet_with_the_header(tmp_path):
    create_config(tmp_path, "", ["", ""])
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in [["Export"], [], ["filename", "class"], ["i0.png", 1.0], ["i1.png", "b"]]:
        sheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    assert list_labels(DatasetConfig(root=str(tmp_path / "labels.xlsx"))) == ["1", "b"]
