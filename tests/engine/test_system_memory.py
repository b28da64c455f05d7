import mmap

import pytest
import torch

from patchguide.engine import system_memory
from patchguide.engine.memory import get_total_memory

resource = pytest.importorskip("resource")
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("cgroup", "limits"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max", "x/memory.max": 1}),
        ("3:cpu:/x\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": 5000}),
        (
            "4:memory:/slurm/job\n0::/",
            {
                "memory/memory.limit_in_bytes": V1_UNLIMITED,
                "memory/slurm/job/memory.limit_in_bytes": 5000,
            },
        ),
    ],
)
def test_lowest_cgroup_limit_applies(cgroup, limits, tmp_path, monkeypatch):
    for name, content in {"cgroup": cgroup, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(system_memory, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(system_memory, "CGROUP_DIRECTORY", tmp_path)
    assert get_total_memory(torch.device("cpu")) == 5000


def test_address_space_limit_excludes_mapped_pages(tmp_path, monkeypatch):
    (tmp_path / "statm").write_text("100 7 3\n")
    monkeypatch.setattr(system_memory, "PROCESS_DIRECTORY", tmp_path)
    limits = {resource.RLIMIT_AS: (130 * mmap.PAGESIZE, resource.RLIM_INFINITY)}
    monkeypatch.setattr(resource, "getrlimit", limits.get)
    assert get_total_memory(torch.device("cpu")) == 30 * mmap.PAGESIZE
