"""Resolves the `device` key and the thread count of a job."""

import os
from multiprocessing import current_process
from typing import Any

import torch

from patchguide.errors import InputError


def resolve_device(name: Any) -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda`, `cuda:N` or `mps`, if it is available.

    `auto` is CUDA if available and the CPU otherwise. The worker processes of a sweep are assigned
    to the GPUs round-robin.
    """
    gpu_count = torch.cuda.device_count()
    if name == "auto":
        worker_id = current_process().name.rpartition("-")[2]
        worker_index = int(worker_id) - 1 if worker_id.isdecimal() else 0
        name = f"cuda:{worker_index % gpu_count}" if gpu_count else "cpu"
    device_type, _, index = str(name).partition(":")
    if name != "mps" and (device_type not in ("cpu", "cuda") or not (index or "0").isdecimal()):
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, got {name!r}")
    if device_type == "cuda" and int(index or 0) >= gpu_count:
        raise InputError(
            f"device={name}, but torch finds {gpu_count or 'no'} CUDA GPU: use device=auto"
        )
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("device=mps, but torch finds no Apple GPU (MPS): use device=auto")
    return torch.device(name)


def apply_slurm_thread_limit() -> None:
    """Limit torch's thread count to the CPUs that Slurm allocated, if this is a Slurm job."""
    if cpu_count := os.environ.get("SLURM_CPUS_PER_TASK"):
        torch.set_num_threads(int(cpu_count))
