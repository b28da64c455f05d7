"""Compares the jobs of a sweep."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

PRIMARY_METRIC = "mean_class_accuracy"


@dataclass(frozen=True)
class JobResult:
    """The result of one job in a sweep.

    Attributes:
        name: The name of the job's output directory.
        settings: The keys given on the command line, with their values.
        metrics: The content of its `metrics.json`; empty if the job failed.
        error: The error message; empty if the job succeeded.
    """

    name: str
    settings: Mapping[str, str]
    metrics: Mapping[str, Any]
    error: str

    @property
    def split_scores(self) -> list[float]:
        """`PRIMARY_METRIC` for each split."""
        return [split[PRIMARY_METRIC] for split in self.metrics.get("splits", [])]


def compute_gap_to_best(
    job: JobResult, jobs: Sequence[JobResult]
) -> tuple[float | None, float | None]:
    """Compare `job` with the best of the `jobs` that used the same splits.

    Returns:
        The mean paired difference in `PRIMARY_METRIC`, and its standard error over the splits.
        The first is None without scores, and the second with fewer than two splits.
    """
    if not job.split_scores:
        return None, None
    comparable_jobs = [
        other
        for other in jobs
        if other.split_scores and other.metrics["splits_id"] == job.metrics["splits_id"]
    ]
    best = max(comparable_jobs, key=lambda other: other.metrics[PRIMARY_METRIC])
    gaps = [a - b for a, b in zip(best.split_scores, job.split_scores, strict=True)]
    standard_error = statistics.stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else None
    return statistics.mean(gaps), standard_error


def compute_pooled_score(jobs: Sequence[JobResult]) -> tuple[float, float]:
    """Pool the splits of `jobs`.

    Returns:
        The mean of `PRIMARY_METRIC` and its standard deviation. For a single split, the second
        value is the standard error, estimated as a quarter of the 95% confidence interval.
    """
    scores = [score for job in jobs for score in job.split_scores]
    if len(scores) > 1:
        return statistics.mean(scores), statistics.stdev(scores)
    lower, upper = jobs[0].metrics["intervals"][PRIMARY_METRIC]
    return scores[0], (upper - lower) / 4
