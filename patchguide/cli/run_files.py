"""Locks, publishes and archives the files of a run. Other files in its directory are not touched.

A process can be killed between any two steps: an archived run is complete before its originals are
removed, and `metrics.json` is the last file to appear and the first to be removed.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from patchguide.errors import InputError, format_list
from patchguide.files import write_text_atomically

CHECKPOINT_NAME = "model.safetensors"
METRICS_NAME = "metrics.json"
RESULT_NAMES = [METRICS_NAME, "predictions.csv", "report.html"]
SWEEP_CONFIG_NAME = "multirun.yaml"
SWEEP_NAMES = [SWEEP_CONFIG_NAME, "summary.csv", "report.html"]
RECORD_NAME = "job.json"
TRACEBACK_NAME = "traceback.txt"
FILE_LIST_NAME = ".patchguide-files.json"
LOCK_NAME = ".patchguide.lock"


@contextmanager
def lock_directory(directory: Path, wait: bool = False) -> Iterator[None]:
    """Create `directory` and lock it. The operating system releases a killed process's lock."""
    # Imported here, because that takes 0.2 s.
    from filelock import FileLock, Timeout

    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_NAME, blocking=wait)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is writing to {directory}: wait, or choose another output directory"
        ) from None
    try:
        yield
    finally:
        # Safe while the lock is held: filelock retries if it has locked an unlinked file.
        with suppress(OSError):
            (directory / LOCK_NAME).unlink()
        lock.release()


def list_run_files(directory: Path) -> list[str]:
    """Return the relative paths of the files that a run or a sweep wrote to `directory`."""
    if (directory / FILE_LIST_NAME).exists():
        names = json.loads((directory / FILE_LIST_NAME).read_text())
    else:
        names = _infer_run_files(directory)
    return [name for name in dict.fromkeys(names) if (directory / name).is_file()]


def check_name_conflicts(directory: Path, names: Iterable[str]) -> None:
    """Raise an error if writing `names` in `directory` would replace a file that no run wrote."""
    existing_names = {name for name in names if os.path.lexists(directory / name)}
    if conflicts := sorted(existing_names - set(list_run_files(directory))):
        raise InputError(
            f"{directory} contains {format_list(conflicts)}, which no run wrote there: "
            "choose another output directory"
        )


def publish_files(staging_directory: Path, directory: Path) -> list[str]:
    """Move the staged files into the run in `directory`, and return all the run's files."""
    paths = (
        path
        for path in staging_directory.rglob("*")
        if path.is_file() and path.name != FILE_LIST_NAME
    )
    names = _sort_names(path.relative_to(staging_directory).as_posix() for path in paths)
    check_name_conflicts(directory, names)
    all_names = sorted({*list_run_files(directory), *names})
    # The list is written in the staging directory, so that a kill leaves no temporary file.
    write_text_atomically(staging_directory / FILE_LIST_NAME, json.dumps(all_names))
    for name in (FILE_LIST_NAME, *names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging_directory / name, directory / name)
    return all_names


def archive_run(directory: Path, archive_path: Path, temporary_root: Path) -> Path | None:
    """Move the run in `directory` to `archive_path`, with a numeric suffix if that exists.

    Returns:
        The run's new directory, or None if `directory` has no run.
    """
    if not (names := list_run_files(directory)):
        return None
    temporary_directory = Path(tempfile.mkdtemp(dir=temporary_root)) / "run"
    link_files(directory, names, temporary_directory)
    write_text_atomically(temporary_directory / FILE_LIST_NAME, json.dumps(names))
    paths = (Path(f"{archive_path}_{index}") if index else archive_path for index in count())
    archive_path = next(path for path in paths if not path.exists())
    archive_path.parent.mkdir(exist_ok=True)
    shutil.move(temporary_directory, archive_path)
    remove_run(directory)
    return archive_path


def link_files(source: Path, names: Iterable[str], destination: Path) -> None:
    """Hard-link `names` into `destination`, or copy them on a file system without hard links."""
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source / name, destination / name)
        except OSError:
            shutil.copy2(source / name, destination / name)


def remove_run(directory: Path) -> None:
    """Delete the run's files, and the subdirectories that this leaves empty."""
    for name in reversed(_sort_names(list_run_files(directory))):
        (directory / name).unlink()
        remove_empty_directories((directory / name).parent, directory)
    (directory / FILE_LIST_NAME).unlink(missing_ok=True)


def remove_empty_directories(directory: Path, root: Path) -> None:
    """Remove `directory` and its ancestors below `root`, as long as they are empty."""
    with suppress(OSError):
        while root in directory.parents:
            directory.rmdir()
            directory = directory.parent


def _sort_names(names: Iterable[str]) -> list[str]:
    """Put the files that identify a job or a sweep first, and `metrics.json` last."""
    priorities = {RECORD_NAME: -1, SWEEP_CONFIG_NAME: -1, METRICS_NAME: 1}
    return sorted(names, key=lambda name: priorities.get(name, 0))


def _infer_run_files(directory: Path) -> list[str]:
    """Recognize a run without a file list: one from 0.1.0, or a copy without hidden files."""
    names = list(SWEEP_NAMES) if (directory / SWEEP_CONFIG_NAME).exists() else []
    has_results = all((directory / name).exists() for name in RESULT_NAMES)
    if has_results or (directory / ".hydra" / "hydra.yaml").exists():
        names += [CHECKPOINT_NAME, *RESULT_NAMES, RECORD_NAME, TRACEBACK_NAME]
        names += [f".hydra/{name}.yaml" for name in ("config", "hydra", "overrides")]
        paths = directory.glob(f"pictures/{'[0-9]' * 5}*_*.png")
        names += [f"pictures/{path.name}" for path in paths]
    return names
