"""No command loses an earlier run or a user's file."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import SafetensorError

from patchguide.cli.run_files import FILE_LIST_NAME
from tests.helpers import ROOT, RunResult, get_exit_message, run_command

SINGLE_RUN, SWEEP = ("seed=0",), ("-m", "seed=0,1")


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def arguments(image_directory):
    return f"data.root={image_directory}", "experiment=baseline32", "report.private=true"


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr("patchguide.report.html._to_data_uri", lambda _: "")


@pytest.fixture(scope="module")
def finished_runs(arguments, tmp_path_factory):
    return {
        mode: run_command("train", tmp_path_factory.mktemp("run"), *arguments, *mode).directory
        for mode in (SINGLE_RUN, SWEEP)
    }


@pytest.fixture
def directory(finished_runs, tmp_path):
    return shutil.copytree(finished_runs[SINGLE_RUN], tmp_path / "run")


@pytest.mark.parametrize("first", [SINGLE_RUN, SWEEP])
@pytest.mark.parametrize("second", [(), ("-m",)])
def test_earlier_run_is_kept(first, second, finished_runs, arguments, tmp_path):
    directory = shutil.copytree(finished_runs[first], tmp_path / "run")
    contents = set(read_files(directory).values())
    (directory / "0").mkdir(exist_ok=True)
    user_paths = directory / "notes.txt", directory / "0" / "notes.txt"
    for path in user_paths:
        path.write_text("notes")
    files = read_files(directory)
    get_exit_message("train", directory, *arguments, *second, "data.size=3")
    assert read_files(directory) == files

    run_command("train", directory, *arguments, *second, "seed=7")
    archived_files = read_files(directory / "earlier")
    lists = {content for name, content in files.items() if name.endswith(FILE_LIST_NAME)}
    assert contents - lists <= set(archived_files.values())
    assert not any(name.endswith("notes.txt") for name in archived_files)
    assert all(path.read_text() == "notes" for path in user_paths)
    assert (directory / "summary.csv").exists() == bool(second)
    assert (directory / "metrics.json").exists() != bool(second)


def test_run_without_file_list_is_kept(directory, arguments):
    (directory / FILE_LIST_NAME).unlink()
    files = read_files(directory)
    run_command("train", directory, *arguments, "seed=7")
    assert files.items() <= read_files(next(directory.glob("earlier/*"))).items()


def test_user_file_with_result_name_is_not_replaced(arguments, tmp_path):
    (tmp_path / "report.html").write_text("notes")
    assert "report.html" in get_exit_message("train", tmp_path, *arguments)
    assert read_files(tmp_path) == {"report.html": b"notes"}


def test_no_step_splits_or_mixes_runs(directory, arguments, monkeypatch):
    names = "model.safetensors", "predictions.csv", "report.html", ".hydra/config.yaml"
    old_files = {name: (directory / name).read_bytes() for name in (*names, "metrics.json")}
    states = []

    def read_state(root):
        paths = {root / name: content for name, content in old_files.items()}
        return [path.read_bytes() == content for path, content in paths.items() if path.exists()]

    def record_state(function):
        def call_function(*args, **kwargs):
            function(*args, **kwargs)
            states.append([read_state(root) for root in (directory, *directory.glob("earlier/*"))])

        return call_function

    # A kill leaves the directory in the state after one of these calls.
    for name in ("rename", "replace", "unlink", "link"):
        monkeypatch.setattr(os, name, record_state(getattr(os, name)))
    run_command("train", directory, *arguments, "seed=7")
    assert all([True] * 5 in state and len(set(state[0])) <= 1 for state in states)
    assert states[-1] == [[False] * 5, [True] * 5]


def test_lock_excludes_second_process_until_kill(directory, arguments):
    code = (
        "import pathlib, sys; from patchguide.cli.staging import open_staging_area\n"
        "with open_staging_area(pathlib.Path(sys.argv[1]), 'train', False): print(); input()"
    )
    command = [sys.executable, "-u", "-c", code, directory]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        for mode in (SINGLE_RUN, SWEEP):
            assert "another process" in get_exit_message("train", directory, *arguments, *mode)
        process.kill()
    run_command("train", directory, *arguments)
    assert sorted(path.name for path in directory.glob(".*")) == [".hydra", FILE_LIST_NAME]


@pytest.mark.parametrize(
    ("command", "name"),
    [("train", "model"), ("train", "report.html"), ("evaluate", "predictions.csv")],
)
def test_full_disk_prints_scores(command, name, directory, arguments, monkeypatch, capsys):
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *args, **kwargs):
        if name in path.name and mode[0] in "wa":
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_path(path, mode, *args, **kwargs)

    def save_on_full_disk(*_):
        raise SafetensorError("I/O error: No space left on device")

    files, output_directory = read_files(directory), directory
    monkeypatch.setattr(Path, "open", open_on_full_disk)
    if name == "model":
        monkeypatch.setattr("patchguide.model.checkpoint.save_file", save_on_full_disk)
    if command == "evaluate":
        arguments, output_directory = (arguments[0], f"checkpoint={directory}"), directory / "new"
    message = get_exit_message(command, output_directory, *arguments)
    assert message.endswith("No space left on device")
    assert "mean class accuracy" in capsys.readouterr().out
    assert read_files(directory) == files


def test_sweep_with_nested_subdirectories_resumes_and_fails(arguments, tmp_path, capsys):
    overrides = "-m", "data.size=3,32", "hydra.sweep.subdir=size/${data.size}/${hydra.job.num}"
    for _ in range(2):
        message = get_exit_message("train", tmp_path, *arguments, *overrides)
        assert message == "Error: 1 of 2 jobs failed"
    assert "size/32/1 already done" in capsys.readouterr().out
    rows = RunResult(tmp_path).read_table("summary.csv")
    assert [row["status"] for row in rows] == ["failed", "done"]
    assert (tmp_path / "size/32/1/model.safetensors").exists()
    assert not (tmp_path / "earlier").exists()


def test_jobs_cannot_share_a_subdirectory(arguments, tmp_path, capsys):
    get_exit_message("train", tmp_path, *arguments, *SWEEP, "hydra.sweep.subdir=same")
    assert "hydra.sweep.subdir gives two jobs" in capsys.readouterr().out
    assert "seed=0" in RunResult(tmp_path / "same").read_report()


@pytest.mark.parametrize("mode", [(), ("-m",)])
def test_chdir_and_null_output_subdir(mode, directory, image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(image_directory, "images")
    Path(plugin := f"plugin{len(mode)}.py").touch()
    overrides = f"data.root=images checkpoint=run plugins=[{plugin}] report.private=true"
    flags = "hydra.job.chdir=true", "hydra.output_subdir=null"
    run_command("evaluate", Path("new"), *mode, *overrides.split(), *flags)
    assert len(RunResult(Path("new/0" if mode else "new")).read_table()) == 24
    assert not list(Path("new").rglob(".hydra"))
