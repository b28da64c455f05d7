"""Stages a command's files, so that an earlier run is not touched until there is a new result."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from patchguide.cli import run_files
from patchguide.cli.run_files import CHECKPOINT_NAME, METRICS_NAME, RECORD_NAME, SWEEP_CONFIG_NAME
from patchguide.errors import InputError
from patchguide.files import write_text_atomically

ARCHIVE_DIRECTORY = "earlier"
"""Contains a sweep's jobs by fingerprint, and other runs by the time of their last file."""
STAGING_PREFIX = ".patchguide-staging-"


@dataclass(frozen=True)
class StagingArea:
    """A hidden subdirectory of the output directory, shared by all the processes of one command."""

    path: Path

    @property
    def output_directory(self) -> Path:
        return self.path.parent

    @property
    def archive_directory(self) -> Path:
        return self.output_directory / ARCHIVE_DIRECTORY

    @property
    def run_directory(self) -> Path:
        """The staged files of a single run, or of a sweep's summary."""
        return self.path / "run"

    @property
    def has_published(self) -> bool:
        return self._state_path.exists()

    @property
    def _state_path(self) -> Path:
        return self.path / "archived.json"

    def publish_run(self) -> list[str]:
        """Move `run_directory`'s files to the output directory, and return all the run's files."""
        self.archive_earlier_results()
        return run_files.publish_files(self.run_directory, self.output_directory)

    def archive_earlier_results(self) -> None:
        """Archive the output directory's run or sweep, on the first call in any process."""
        if self.has_published:
            return
        with run_files.lock_directory(self.path, wait=True):
            if self.has_published:
                return
            if not self.run_directory.is_dir():
                raise InputError(f"a later command has taken over {self.output_directory}")
            fingerprints = []
            for directory, record in load_job_records(self.output_directory).items():
                with run_files.lock_directory(directory):
                    if is_job_finished(directory, record):
                        fingerprints.append(record["fingerprint"])
                        self.archive_run(directory, record["fingerprint"])
                    else:
                        run_files.remove_run(directory)
                run_files.remove_empty_directories(directory, self.output_directory)
            is_sweep = (self.run_directory / SWEEP_CONFIG_NAME).exists()
            archive_path = self.archive_run(self.output_directory)
            if is_sweep:
                # `load_job_records` needs the sweep's config before any job is published.
                run_files.publish_files(self.run_directory, self.output_directory)
            elif archive_path:
                print(f"The earlier run was moved to {archive_path}", flush=True)
            state = {"fingerprints": fingerprints, "name": archive_path and archive_path.name}
            write_text_atomically(self._state_path, json.dumps(state))

    def archive_run(self, directory: Path, name: str | None = None) -> Path | None:
        """Move the run in `directory`, if any, to `earlier/<name>`, and return that path."""
        times = [(directory / each).stat().st_mtime for each in run_files.list_run_files(directory)]
        name = name or f"{datetime.fromtimestamp(max(times, default=0)):%Y-%m-%d_%H-%M-%S}"
        return run_files.archive_run(directory, self.archive_directory / name, self.path)

    def remove_archived_run(self, directory: Path) -> None:
        """Delete a run from the archive, and the archive if it becomes empty."""
        run_files.remove_run(directory)
        run_files.remove_empty_directories(directory, self.output_directory)

    def remove_superseded_summary(self, fingerprints: set[str]) -> None:
        """Delete the earlier sweep's summary, if `fingerprints` has all its finished jobs."""
        state = json.loads(self._state_path.read_text())
        if state["name"] and fingerprints >= set(state["fingerprints"]):
            directory = self.archive_directory / state["name"]
            names = set(run_files.list_run_files(directory))
            if SWEEP_CONFIG_NAME in names and names <= set(run_files.SWEEP_NAMES):
                self.remove_archived_run(directory)


@contextmanager
def open_staging_area(directory: Path, command_name: str, is_sweep: bool) -> Iterator[StagingArea]:
    """Lock the output `directory`, check that the command may write it, and yield a new area."""
    with run_files.lock_directory(directory):
        names = run_files.SWEEP_NAMES if is_sweep else [CHECKPOINT_NAME, *run_files.RESULT_NAMES]
        if command_name == "evaluate":
            run_directories = directory, *load_job_records(directory)
            if any((each / CHECKPOINT_NAME).exists() for each in run_directories):
                raise InputError(
                    f"{directory} contains a training run, which another command cannot replace: "
                    f"choose another hydra.{'sweep' if is_sweep else 'run'}.dir"
                )
        run_files.check_name_conflicts(directory, names)
        for path in directory.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(path, ignore_errors=True)
        area = StagingArea(directory / f"{STAGING_PREFIX}{uuid.uuid4().hex[:8]}")
        area.run_directory.mkdir(parents=True)
        has_pending_jobs = False
        try:
            yield area
        except KeyboardInterrupt:
            # Jobs that were submitted to a cluster outlive the process that launched them.
            has_pending_jobs = is_sweep
            raise
        finally:
            if not has_pending_jobs:
                shutil.rmtree(area.path, ignore_errors=True)


def load_job_records(directory: Path) -> dict[Path, dict[str, Any]]:
    """Return the record of each job of the sweep in `directory`, by the job's directory."""
    records = {}
    is_sweep = SWEEP_CONFIG_NAME in run_files.list_run_files(directory)
    for path in directory.glob(f"*/**/{RECORD_NAME}") if is_sweep else ():
        if RECORD_NAME in run_files.list_run_files(path.parent):
            record = json.loads(path.read_text())
            # Excludes archived and staged jobs, and the jobs of a sweep in a subdirectory.
            if path.parent == directory / record.get("subdirectory", path.parent.name):
                records[path.parent] = record
    return records


def is_job_finished(directory: Path, record: dict[str, Any]) -> bool:
    """Return whether the job in `directory` succeeded, and still has its metrics."""
    return not record["error"] and (directory / METRICS_NAME).exists()
