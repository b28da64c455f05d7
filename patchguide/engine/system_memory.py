"""The memory that the operating system allows this process."""

import math
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def get_system_memory_limit() -> float:
    """Return the minimum of installed memory, the cgroup limits and `ulimit -v`, in bytes."""
    if sys.platform == "win32":
        return math.inf
    installed_bytes = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return min(installed_bytes, _get_free_address_space(), *_iter_cgroup_limits())


def _get_free_address_space() -> float:
    """Return `RLIMIT_AS` minus what is already mapped, which is gigabytes once torch is loaded."""
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    page_count = int((_read_text(PROCESS_DIRECTORY / "statm") or "0").split()[0])
    return max(0, limit - page_count * mmap.PAGESIZE)


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the v1 and v2 limits of the process's cgroup and of each of its ancestors."""
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = Path(path.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            if (limit := _read_text(CGROUP_DIRECTORY / controllers / ancestor / name)).isdecimal():
                yield int(limit)


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
