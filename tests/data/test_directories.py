from patchguide.data.config import DatasetConfig
from tests.helpers import make_noise_image, run_command, write_dataset, write_png


def test_scan_skips_hidden_entries_and_symlink_cycles(tmp_path):
    visible_names = ["é 猫/sub/a.PNG", "é 猫/b.png", "b/c.png"]
    for name in [*visible_names, "b/._c.png", "__MACOSX/b/c.png", ".git/d.png"]:
        write_png(tmp_path / name, make_noise_image(8, 8))
    (tmp_path / "b" / "Thumbs.db").touch()
    (tmp_path / "b" / "README").write_text("notes")
    (tmp_path / "empty").mkdir()
    (tmp_path / "linked").symlink_to(tmp_path / "é 猫" / "sub")
    (tmp_path / "b" / "cycle").symlink_to(tmp_path)
    manifest = DatasetConfig(root=str(tmp_path)).list_training_samples()
    assert [sample.label for sample in manifest.samples] == ["b", "linked", "é 猫", "é 猫"]
    assert "Skipped 7" in manifest.diagnostics[0].text


def test_predefined_split_matches_classes_by_name(tmp_path, capsys):
    root = tmp_path / "dataset"
    write_dataset(root / "train", ("m", "z"), 4)
    write_dataset(root / "val", ("m", "z", "a"), 2)
    run = run_command("train", tmp_path / "run", f"data.root={root}", "sampler.patches=100")
    assert (run.metrics["accuracy"], run.metrics["unknown_classes"]) == (1, {"a": 2})
    assert "no class a" in capsys.readouterr().out


def test_labeled_val_directory_is_preferred_to_unlabeled_test(tmp_path):
    write_dataset(tmp_path / "training_set", images_per_class=2)
    write_dataset(tmp_path / "val", images_per_class=1)
    write_png(tmp_path / "test" / "0.png", make_noise_image(8, 8))
    assert len(DatasetConfig(root=str(tmp_path)).list_training_samples().test) == 3


def test_flat_train_and_test_directories_among_others_are_classes(tmp_path):
    write_dataset(tmp_path, ("train", "test", "truck"), 1)
    manifest = DatasetConfig(root=str(tmp_path)).list_training_samples()
    assert [sample.label for sample in manifest.samples] == ["test", "train", "truck"]
    assert manifest.test is None
