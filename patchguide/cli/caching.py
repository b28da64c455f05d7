"""The lifetime and the capacity of a process's `SweepCache`."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from patchguide.cli.job import JobContext
from patchguide.evaluation.sweep_cache import SweepCache

if TYPE_CHECKING:
    import torch

MEMORY_FRACTION = 0.25
MAX_CAPACITY_BYTES = 16 << 30


def open_job_cache(job: JobContext, device: "torch.device") -> SweepCache:
    """Return this process's cache for the job's sweep. A single run's cache stores nothing."""
    from patchguide.engine.memory import get_total_memory
    from patchguide.engine.system_memory import get_system_memory_limit

    if not job.is_multirun:
        return SweepCache()
    memory_bytes = min(get_system_memory_limit(), get_total_memory(device))
    cache = _get_sweep_cache(job.staging_directory.parent)
    cache.start_job(int(min(MEMORY_FRACTION * memory_bytes, MAX_CAPACITY_BYTES) / job.worker_count))
    return cache


def clear_sweep_cache() -> None:
    """Free this process's cache. A launcher's workers free theirs when they exit."""
    _get_sweep_cache.cache_clear()


@lru_cache(maxsize=1)
def _get_sweep_cache(jobs_directory: Path) -> SweepCache:
    """`jobs_directory` is unique to a sweep, so a worker never serves an earlier sweep's data."""
    return SweepCache()
