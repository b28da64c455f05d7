"""Writes the `summary.csv` and `report.html` of a sweep."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from patchguide.evaluation.comparison import (
    PRIMARY_METRIC,
    JobResult,
    compute_gap_to_best,
    compute_pooled_score,
)
from patchguide.evaluation.metrics import ACCURACY_METRICS
from patchguide.report.html import write_html
from patchguide.report.plots import Point, plot_error_bars, plot_series
from patchguide.report.tables import append_csv_rows
from patchguide.report.text import format_accuracy, format_percent, format_table

METRIC_COLUMNS = (
    "accuracy",
    "accuracy_std",
    "mean_class_accuracy",
    "mean_class_accuracy_std",
    "validation_accuracy",
)
MAX_PLOT_COUNT = 3


def format_sweep_summary(jobs: Sequence[JobResult]) -> str:
    """Return the summary table and the error messages, for the terminal."""
    rows = _format_rows(jobs, _find_swept_keys(jobs))
    return "\n".join([format_table(rows), *_format_errors(jobs)])


def write_sweep_summary(
    jobs: Sequence[JobResult], output_directory: Path, command: str, is_private: bool
) -> None:
    """Write `summary.csv` and `report.html`.

    Args:
        jobs: All jobs of the sweep, including failed ones.
        output_directory: The directory of the two files.
        command: The command line that reproduces the sweep.
        is_private: Whether to omit error messages, which can contain paths, from the report.
    """
    swept_keys = _find_swept_keys(jobs)
    _write_summary_csv(output_directory / "summary.csv", jobs, swept_keys)
    write_html(
        output_directory / "report.html",
        "sweep.html",
        rows=_format_rows(jobs, swept_keys),
        errors=[] if is_private else _format_errors(jobs),
        plots=_create_plots([job for job in jobs if job.split_scores], swept_keys),
        command=command,
    )


def _find_swept_keys(jobs: Sequence[JobResult]) -> list[str]:
    keys = dict.fromkeys(key for job in jobs for key in job.settings)
    return [key for key in keys if len({job.settings.get(key) for job in jobs}) > 1]


def _format_errors(jobs: Sequence[JobResult]) -> list[str]:
    return [f"Job {job.name} failed: {job.error}" for job in jobs if job.error]


def _write_summary_csv(path: Path, jobs: Sequence[JobResult], keys: Sequence[str]) -> None:
    header = ["job", *keys, "status", *METRIC_COLUMNS]
    header += ["behind_best", "behind_best_error", "seconds", "error"]
    rows = (
        [
            job.name,
            *map(job.settings.get, keys),
            "failed" if job.error else "done",
            *map(job.metrics.get, METRIC_COLUMNS),
            *compute_gap_to_best(job, jobs),
            job.metrics.get("seconds", {}).get("total"),
            job.error,
        ]
        for job in jobs
    )
    append_csv_rows(path, header, rows)


def _format_rows(jobs: Sequence[JobResult], keys: Sequence[str]) -> list[list[str]]:
    rows = [["job", *keys, "accuracy", "mean class accuracy", "gap to best", "seconds"]]
    for job in jobs:
        cells = ["failed", "", "", ""]
        if not job.error:
            cells = [
                *(format_accuracy(job.metrics, name) for name in ACCURACY_METRICS),
                format_percent(*compute_gap_to_best(job, jobs)),
                f"{job.metrics['seconds']['total']:.1f}",
            ]
        rows.append([job.name, *(job.settings.get(key, "") for key in keys), *cells])
    return rows


def _create_plots(jobs: Sequence[JobResult], keys: Sequence[str]) -> list[Figure]:
    """Plot the score against each numeric key. Jobs that differ only in `seed` are pooled."""
    keys = [key for key in keys if key != "seed"]
    jobs_by_values: dict[tuple[str, ...], list[JobResult]] = {}
    for job in jobs:
        jobs_by_values.setdefault(tuple(job.settings.get(key, "") for key in keys), []).append(job)
    points = [
        (dict(zip(keys, values, strict=True)), compute_pooled_score(replicates))
        for values, replicates in jobs_by_values.items()
    ]
    if not points:
        return []
    metric_label = PRIMARY_METRIC.replace("_", " ")
    numeric_keys = [key for key in keys if all(_is_number(values[key]) for values, _ in points)]
    if not numeric_keys:
        scores = {_format_settings(settings): score for settings, score in points}
        return [plot_error_bars(scores, metric_label)]
    figures = []
    for x_key in numeric_keys[:MAX_PLOT_COUNT]:
        series: dict[str, list[Point]] = {}
        for settings, score in points:
            name = _format_settings({key: settings[key] for key in keys if key != x_key})
            series.setdefault(name, []).append((float(settings[x_key]), *score))
        figures.append(plot_series(series, x_key, metric_label))
    return figures


def _format_settings(settings: Mapping[str, str]) -> str:
    """Return a legend label. Only numbers and booleans need their key to be understood."""
    return ", ".join(
        f"{key.split('.')[-1]}={value}"
        if _is_number(value) or value in ("true", "false")
        else value
        for key, value in settings.items()
    )


def _is_number(value: str) -> bool:
    try:
        return math.isfinite(float(value))
    except ValueError:
        return False
