import pytest

from patchguide.data.config import DatasetConfig
from patchguide.errors import ParameterError
from tests.data.helpers import FAST_EXPERIMENT, list_paths_and_labels
from tests.helpers import make_striped_image, run_command, write_dataset, write_png


def list_labels(root, name):
    return [label for _, label in sorted(list_paths_and_labels(root, name=name))]


def test_irma_2005_labels_come_from_directory_names(tmp_path):
    write_dataset(tmp_path, ("Train01", "Train57"), 2)
    assert list_labels(tmp_path, "irma") == ["1", "1", "57", "57"]


def test_irma_2009_uses_its_test_set_and_skips_unlabeled_rows(tmp_path):
    root, labels = tmp_path / "irma", [3, 12, 3, 12, "\\N"]
    for split_name, version, depth in [("train", "02", 2), ("test", "03", 1)]:
        directory = root.joinpath(*[f"ImageCLEFmed2009_{split_name}.{version}"] * depth)
        for index in range(len(labels)):
            write_png(directory / f"{index}.png", make_striped_image(index % 2))
        rows = "".join(f"{index};1121-127;{label};x\r\n" for index, label in enumerate(labels))
        csv_path = root / f"ImageCLEFmed2009_{split_name}_codes.{version}.csv"
        csv_path.write_text(f"image_id;irma_code;05_class;06_class\n{rows}")
    run = run_command("train", tmp_path / "run", "data=irma", f"data.root={root}", FAST_EXPERIMENT)
    assert run.read_column("label") == ["3", "12", "3", "12"]


def test_caltech256_skips_extraneous_entries(tmp_path):
    root = tmp_path / "caltech256" / "256_ObjectCategories"
    for name in ("056.dog/056_0001.jpg", "056.dog/greg/1.jpg", "198.spider/198_0001.jpg"):
        write_png(root / name, make_striped_image(0))
    (root / "198.spider" / "RENAME2").touch()
    assert list_labels(tmp_path, "caltech256") == ["056.dog", "198.spider"]


def test_elpv_thresholds_defect_probability_at_one_half(tmp_path):
    lines = [f"images/{i}.png  {p}   mono" for i, p in enumerate([0.0, 0.3333, 0.6667, 1.0])]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    assert list_labels(tmp_path, "elpv") == ["functional", "functional", "defective", "defective"]


def test_unknown_dataset_name_is_rejected():
    with pytest.raises(ParameterError, match=r"^name must be one of irma, .*got 'mnist'"):
        DatasetConfig(name="mnist")
