import shutil
import subprocess
import sys

import pytest

from patchguide.cli import training
from tests.helpers import (
    ROOT,
    RunResult,
    get_exit_message,
    make_striped_image,
    run_command,
    write_png,
)

SMALL_SWEEP = "-m", "experiment=bai2012", "encoder.words=20", "split.train=2", "split.repeats=2"


def test_failed_job_does_not_stop_others_and_jobs_use_same_splits(image_directory, tmp_path):
    overrides = f"data.root={image_directory}", "sampler=even,random", "sampler.patches=0,30"
    message = get_exit_message("train", tmp_path, *SMALL_SWEEP, *overrides)
    rows = RunResult(tmp_path).read_table("summary.csv")
    assert "2 of 4 jobs failed" in message
    assert [row["status"] for row in rows] == ["failed", "done"] * 2
    assert "sampler.patches" in rows[0]["error"]
    first_paths, second_paths = (RunResult(tmp_path / job).read_column("path") for job in "13")
    assert first_paths == second_paths
    assert "image/svg" in RunResult(tmp_path).read_report()


def test_sweep_reruns_only_unfinished_or_changed_jobs(image_directory, tmp_path, monkeypatch):
    root = shutil.copytree(image_directory, tmp_path / "images")
    run_training, patch_counts = training.run_training, []

    def interrupt_second_job(job):
        patch_counts.append(job.config["sampler"]["patches"])
        if len(patch_counts) == 2:
            raise KeyboardInterrupt
        run_training(job)

    def run_sweep(patches):
        overrides = f"data.root={root}", "sampler=even", f"sampler.patches={patches}"
        return run_command("train", tmp_path / "sweep", *SMALL_SWEEP, *overrides)

    monkeypatch.setattr(training, "run_training", interrupt_second_job)
    with pytest.raises(SystemExit):
        run_sweep("20,30")
    rows = run_sweep("10,20,30").read_table("summary.csv")
    assert [row["sampler.patches"] for row in rows] == ["10", "20", "30"]
    assert patch_counts == [20, 30, 10, 30]
    assert (tmp_path / "sweep" / "1" / "model.safetensors").exists()
    write_png(root / "level" / "new.png", make_striped_image(0))
    run_sweep("10,20")
    assert patch_counts[4:] == [10, 20]


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_launcher_matches_sequential_sweep(launcher, image_directory, tmp_path):
    arguments = *SMALL_SWEEP, f"data.root={image_directory}", "sampler.patches=20,40"
    run_command("train", tmp_path / "a", *arguments)
    launcher_arguments = f"hydra/launcher={launcher} hydra.sweep.dir={tmp_path / 'b'}".split()
    command = [sys.executable, ROOT / "train.py", *arguments, *launcher_arguments]
    subprocess.run(command, check=True, cwd=tmp_path)
    for job in "01":
        expected, actual = (RunResult(tmp_path / sweep / job) for sweep in "ab")
        assert actual.read_column("predicted") == expected.read_column("predicted")
        assert [*map(float, actual.read_column("confidence"))] == pytest.approx(
            [*map(float, expected.read_column("confidence"))], abs=1e-3
        )
    assert len(RunResult(tmp_path / "b").read_table("summary.csv")) == 2


@pytest.mark.parametrize(
    ("paper", "overrides", "job_count"),
    [
        ("table1", "encoder.position=none classifier=nearest_hdm,svm_raw", 2),
        ("table2", "data.classes=[level,upright] classifier=loglinear_raw", 2),
        ("figure3", "sampler=guided_8,dog_tuned sampler.patches=100,500 encoder.words=20", 3),
    ],
)
def test_paper_sweep_runs(paper, overrides, job_count, image_directory, tmp_path):
    arguments = f"-m paper={paper} split.train=3 split.repeats=1 data.size=32 {overrides}".split()
    run = run_command("train", tmp_path, f"data.root={image_directory}", *arguments)
    assert [row["status"] for row in run.read_table("summary.csv")] == ["done"] * job_count


def test_evaluate_does_not_overwrite_training_sweep(image_directory, tmp_path):
    arguments = "-m", f"data.root={image_directory}"
    run_command("train", tmp_path, *arguments, "experiment=baseline32", "seed=0,1")
    message = get_exit_message("evaluate", tmp_path, *arguments, f"checkpoint={tmp_path / '0'}")
    assert "another command" in message
    assert (tmp_path / "0" / "model.safetensors").exists()
