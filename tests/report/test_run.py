import html
import re
import shutil
from pathlib import Path

from tests.helpers import make_striped_image, run_command, write_dataset, write_png


def test_report_is_escaped_self_contained_and_optionally_private(tmp_path):
    class_name = "<b onclick=x>$a&"
    root = write_dataset(tmp_path / "secret_directory", (class_name, "b"), 5)
    write_png(root / "b" / "wrong_label.png", make_striped_image(0))
    overrides = f"data.root={root}", "sampler.patches=100", "split.folds=2"
    report = run_command("train", tmp_path / "a", *overrides).read_report()
    assert class_name not in report
    assert html.escape(class_name) in report
    assert all(text in report for text in ("wrong_label.png", "image/jpeg", "split.folds=2"))
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="(.*?)"', report))
    report = run_command("train", tmp_path / "b", *overrides, "report.private=true").read_report()
    assert not any(text in report for text in ("secret_directory", "wrong_label", "image/jpeg"))


def test_private_report_keeps_diagnostics_without_paths(image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(image_directory, tmp_path / "images"))
    rows = [f"{path},{path.parent}" for path in Path().glob("*/*.png")]
    Path("Smith.jpg").touch()
    Path("Jones.csv").write_text("\n".join(["path,label", "Smith.jpg,level", *rows]))
    overrides = "++data.root=Jones.csv", f"data.test={image_directory}", "experiment=baseline32"
    flags = "data.skip_unreadable=true", "report.private=true"
    report = run_command("train", tmp_path / "run", *overrides, *flags).read_report()
    assert "24 test images are also training images" in report
    assert not any(text in report for text in ("Smith", "Jones", ".png"))


def list_png_names(run):
    return sorted(path.name for path in run.directory.glob("pictures/*"))


def test_png_names_have_row_numbers_across_chunks(
    training_run, image_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("patchguide.evaluation.inference.CHUNK_SIZE", 2)
    root = tmp_path / "images"
    root.mkdir()
    (root / "b.png").write_text("no image")
    for name in ("a.png", "c.png"):
        shutil.copy(image_directory / "level" / "0.png", root / name)
    overrides = f"checkpoint={training_run.model_path}", f"data.root={root}", "report.pngs=true"
    assert list_png_names(run_command("evaluate", tmp_path / "run", *overrides)) == [
        "00001_a_evidence.png",
        "00001_a_patches.png",
        "00003_c_evidence.png",
        "00003_c_patches.png",
    ]


def test_nearest_neighbor_model_shows_training_images(image_directory, tmp_path):
    root = f"data.root={image_directory}"
    training = run_command("train", tmp_path / "a", root, "experiment=baseline32")
    assert 'alt="Nearest training images"' in training.read_report()
    overrides = f"{root}/level/0.png", "report.pngs=true", f"report.training={image_directory}"
    run = run_command("evaluate", tmp_path / "b", f"checkpoint={training.model_path}", *overrides)
    assert list_png_names(run) == ["00001_0_neighbours.png"]
