import pytest

from patchguide import InputError
from tests.data.helpers import FAST_EXPERIMENT, list_paths_and_labels
from tests.helpers import run_command, write_dataset


def write_manifest(root, row="{0}/{1}.png,{0}", header="path,label", newline="\n"):
    """Write `labels.csv` in reverse path order. `row` is formatted with the class and the stem."""
    rows = [row.format(path.parent.name, path.stem) for path in sorted(root.glob("*/*.png"))]
    (root / "labels.csv").write_bytes(newline.join([header, *rows[::-1], ""]).encode())
    return root / "labels.csv"


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"row": "{0}\\{1}.png;{0}", "header": "\ufeffPath;LABEL", "newline": "\r\n"},
        {"row": " {0}/{1} \t {0} \t\n\t\t", "header": " path \t label\t"},
        {"row": '"a, b", "{0}", "{0}/{1}.PNG"', "header": "Our images, 2024\n\nnote, label, path"},
    ],
)
def test_manifest_and_directory_list_equal_samples(dialect, writable_directory):
    csv_path = write_manifest(writable_directory, **dialect)
    assert list_paths_and_labels(csv_path) == list_paths_and_labels(writable_directory)


def test_labels_stay_strings_and_formulas_are_escaped(tmp_path):
    root = write_dataset(tmp_path / "2024_01, é=1", ("007", "NA", "=1+1"), 4)
    arguments = f"data.root={write_manifest(root)}", FAST_EXPERIMENT
    run = run_command("train", tmp_path / "run", *arguments)
    assert set(run.read_column("label")) == {"007", "NA", "'=1+1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,kind\nlevel/0.png,a", "column label; row 1 has path, kind"),
        ("level/0.png,a", r"column path, label\. "),
        ("", "column path"),
        ("path,label\nlevel/0.png,a\n\nlevel/1.png,", "label is empty in row 4"),
        ("path,label\nlevel/0.png,a,b", "row 2: the row has more cells"),
        ("path,label,Label\nlevel/0.png,a,b", "duplicate column label"),
        ('path,label\nlevel/0.png,"a\nlevel/1.png,b', "row 2: .*quote"),
        ('path,label,note\nlevel/0.png,a,"big\nlevel/1.png,b,5"', "row 2: .*quote"),
        ("path,label\n0.png,a\n1.png,b", "row 2: 0.png is ambiguous.*data.images"),
        ("path,label\nlevel/0.png,\udce9", "not UTF-8"),
    ],
)
def test_malformed_manifest_error_names_the_row(text, message, writable_directory):
    (writable_directory / "labels.csv").write_text(text, errors="surrogateescape")
    with pytest.raises(InputError, match=message):
        list_paths_and_labels(writable_directory / "labels.csv")


def test_manifest_without_labels_is_predicted(training_run, image_directory, tmp_path):
    (tmp_path / "paths.csv").write_text("path\n1\nmissing\n")
    run = run_command(
        "evaluate",
        tmp_path / "run",
        f"checkpoint={training_run.model_path}",
        f"data.root={tmp_path / 'paths.csv'}",
        f"data.images={image_directory / 'level'}",
    )
    assert run.read_column("predicted") == ["level", ""]
    assert "row 3" in run.read_column("error")[1]
