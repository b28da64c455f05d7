"""Resumable sweeps: run or restore each job, then write the summary."""

import hashlib
import json
import os
import string
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchguide.cli import run_files
from patchguide.cli.defaults import PACKAGE_DIRECTORY
from patchguide.cli.job import JobContext
from patchguide.cli.overrides import PATH_KEYS
from patchguide.cli.run_files import CHECKPOINT_NAME, METRICS_NAME, RECORD_NAME, TRACEBACK_NAME
from patchguide.cli.staging import StagingArea, is_job_finished, load_job_records
from patchguide.errors import InputError
from patchguide.files import write_text_atomically

if TYPE_CHECKING:
    from patchguide.evaluation.comparison import JobResult

INTERRUPTED_MESSAGE = "interrupted before it finished"


class SweepJob:
    """One job of a sweep, possibly in a launcher's worker process.

    Args:
        job: The job's config.
        area: The sweep's staging area.
        index: The job's index in the sweep.
        subdirectory: The job's resolved `hydra.sweep.subdir`.
    """

    def __init__(self, job: JobContext, area: StagingArea, index: int, subdirectory: str) -> None:
        directory = Path(os.path.normpath(area.output_directory / subdirectory))
        self.job = replace(job, output_directory=directory, publish=self._publish_files)
        self.area = area
        self.has_published = False
        self.record: dict[str, Any] = {
            "program": job.command_name,
            "index": index,
            "subdirectory": Path(os.path.relpath(directory, area.output_directory)).as_posix(),
            "settings": job.settings,
            "fingerprint": "",
            "error": INTERRUPTED_MESSAGE,
        }

    def execute(self, run: Callable[[JobContext], None]) -> None:
        """Call `run`, unless the job is archived or filtered out. An exception is only recorded."""
        job, record = self.job, self.record
        if not _matches_filter(job.config, job.config.get("only", {})):
            return
        try:
            if self.area.output_directory not in job.output_directory.parents:
                raise InputError("hydra.sweep.subdir must be a subdirectory of hydra.sweep.dir")
            record["fingerprint"] = _compute_fingerprint(job)
            self._write_record()
            is_restored = self._restore_results()
            if not is_restored:
                run(job)
            record["error"], status = "", "already done" if is_restored else "done"
        except Exception as error:
            self._discard_staged_results()
            if not isinstance(error, InputError | OSError):
                traceback_path = job.staging_directory / TRACEBACK_NAME
                write_text_atomically(traceback_path, traceback.format_exc())
            record["error"], status = str(error) or repr(error), "failed"
        self._write_record()
        if self.has_published:
            self._publish_files()
        print(f"Job {record['subdirectory']} {status}: {' '.join(job.overrides)}", flush=True)

    def _write_record(self) -> None:
        """Stage `job.json`, and beside the job's staging directory a copy for `finalize_sweep`."""
        directory = self.job.staging_directory
        for path in (directory / RECORD_NAME, directory.with_suffix(".json")):
            write_text_atomically(path, json.dumps(self.record))

    def _discard_staged_results(self) -> None:
        for name in (CHECKPOINT_NAME, *run_files.RESULT_NAMES):
            (self.job.staging_directory / name).unlink(missing_ok=True)

    def _publish_files(self) -> list[str]:
        directory = self.job.output_directory
        self.area.archive_earlier_results()
        with run_files.lock_directory(directory, wait=self.has_published):
            if not self.has_published:
                if self._is_directory_occupied():
                    raise InputError(f"hydra.sweep.subdir gives two jobs the directory {directory}")
                self.area.archive_run(directory)
            names = run_files.publish_files(self.job.staging_directory, directory)
        self.has_published = True
        return names

    def _is_directory_occupied(self) -> bool:
        """Return whether another job has published there. Earlier sweeps are already archived."""
        directory = self.job.output_directory
        if RECORD_NAME not in run_files.list_run_files(directory):
            return False
        record = json.loads((directory / RECORD_NAME).read_text())
        return record.get("subdirectory") == self.record["subdirectory"]

    def _restore_results(self) -> bool:
        """Publish a finished job with the same fingerprint. Returns False if there is none."""
        area, job, fingerprint = self.area, self.job, self.record["fingerprint"]
        archive_path = area.archive_directory / fingerprint
        with run_files.lock_directory(area.path, wait=True):
            records = {} if area.has_published else load_job_records(area.output_directory)
            is_available = archive_path.exists() or any(
                record["fingerprint"] == fingerprint and is_job_finished(directory, record)
                for directory, record in records.items()
            )
        if not is_available:
            return False
        area.archive_earlier_results()
        with run_files.lock_directory(area.path, wait=True):
            names = run_files.list_run_files(archive_path)
            model_names = [CHECKPOINT_NAME] if job.command_name == "train" else []
            if not {*run_files.RESULT_NAMES, *model_names} <= set(names):
                return False
            names = [name for name in names if not (job.staging_directory / name).exists()]
            run_files.link_files(archive_path, names, job.staging_directory)
            # The published job must count as finished before its archived copy is removed.
            self.record["error"] = ""
            self._write_record()
            self._publish_files()
            area.remove_archived_run(archive_path)
        return True


def finalize_sweep(sweep: JobContext, area: StagingArea, error: BaseException | None) -> None:
    """Print and write the summary, and exit with an error if a job failed.

    Args:
        sweep: The sweep's overrides and directories.
        area: The sweep's staging area.
        error: The exception in progress, which keeps its own message and exit status.
    """
    records = [json.loads(path.read_text()) for path in area.path.glob("jobs/*.json")]
    if not records:
        return
    from patchguide.report.sweep import format_sweep_summary, write_sweep_summary

    records.sort(key=lambda record: record["index"])
    directory, is_private = sweep.output_directory, sweep.config["report"]["private"]
    jobs = _load_job_results(records, directory, is_private)
    print(f"\n{format_sweep_summary(jobs)}", flush=True)
    # A sweep without any result does not replace an earlier one.
    if area.has_published or not run_files.list_run_files(directory):
        write_sweep_summary(jobs, sweep.staging_directory, sweep.command_line, is_private)
        sweep.publish()
        for record in records:
            if record["error"] not in ("", INTERRUPTED_MESSAGE):
                _publish_failed_job(area, record)
        area.remove_superseded_summary(
            {each["fingerprint"] for each in records if not each["error"]}
        )
        print(f"\nWritten to {directory}: report.html, summary.csv")
    if (failed_count := sum(bool(job.error) for job in jobs)) and error is None:
        sys.exit(f"Error: {failed_count} of {len(jobs)} jobs failed")


def _load_job_results(
    records: list[dict[str, Any]], directory: Path, is_private: bool
) -> list["JobResult"]:
    from patchguide.evaluation.comparison import JobResult

    jobs = []
    placeholders: dict[str, str] = {}
    for record in records:
        name, settings, error = record["subdirectory"], record["settings"], record["error"]
        metrics_path = directory / name / METRICS_NAME
        if not error and not metrics_path.exists():
            error = INTERRUPTED_MESSAGE
        metrics = {} if error else json.loads(metrics_path.read_text())
        for key in settings.keys() & PATH_KEYS if is_private else ():
            # A subdirectory that is named after the overrides can contain the path too.
            name = str(record["index"])
            settings[key] = placeholders.setdefault(settings[key], f"path {len(placeholders) + 1}")
        jobs.append(JobResult(name, settings, metrics, error))
    return jobs


def _publish_failed_job(area: StagingArea, record: dict[str, Any]) -> None:
    """Publish the job's config and traceback, unless its directory is invalid or occupied."""
    directory = area.output_directory / record["subdirectory"]
    if not record["subdirectory"].startswith("..") and not run_files.list_run_files(directory):
        run_files.publish_files(area.path / "jobs" / str(record["index"]), directory)


def _matches_filter(config: Any, expected: Any) -> bool:
    """Return whether `config` contains all the nested values in `expected`."""
    if not isinstance(expected, Mapping):
        return config == expected
    return all(key in config and _matches_filter(config[key], expected[key]) for key in expected)


def _compute_fingerprint(job: JobContext) -> str:
    """Hash the config, the labels, each input file's size and mtime, and the source code."""
    from patchguide.cli.config import has_split_settings, instantiate_section
    from patchguide.data.config import DatasetConfig

    dataset_config = instantiate_section(DatasetConfig, job.config, "data")
    if job.command_name == "train":
        manifest = dataset_config.list_training_samples(has_split_settings(job))
    else:
        # The model is not loaded yet. Only the digits' classes are valid without `data.root`.
        manifest = dataset_config.list_prediction_samples(list(string.digits))
    digest = hashlib.sha256(json.dumps(job.config, sort_keys=True).encode())
    samples = manifest.samples + (manifest.test or [])
    entries = [(sample.path, sample.label, sample.group) for sample in samples]
    for path, *annotations in [*entries, (str(job.checkpoint_path), None, None)]:
        stat = Path(path).stat() if Path(path).is_file() else None
        digest.update(repr([path, annotations, stat and (stat.st_size, stat.st_mtime_ns)]).encode())
    plugin_paths = [Path(path).expanduser() for path in job.config["plugins"]]
    for source_path in [*sorted(PACKAGE_DIRECTORY.rglob("*.py")), *plugin_paths]:
        digest.update(source_path.read_bytes())
    return digest.hexdigest()[:16]
