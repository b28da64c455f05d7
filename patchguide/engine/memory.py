"""Memory estimates, to size batches and to reject a job that cannot fit."""

import torch

from patchguide.engine.system_memory import get_system_memory_limit
from patchguide.errors import InputError
from patchguide.network.network import Network

CPU_BATCH_BYTES = 40 << 20
ACCELERATOR_BATCH_BYTES = 1 << 30
"""Enough to keep a GPU busy, while several of a sweep's workers can share a large one."""


def get_total_memory(device: torch.device) -> float:
    """Return the memory of `device` in bytes, or infinity if the system does not report it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return get_system_memory_limit()


def estimate_batch_size(device: torch.device, bytes_per_image: int) -> int:
    """Return a batch size that fits a CPU's cache, or that keeps a GPU busy."""
    if device.type != "cuda":
        return min(32, max(1, CPU_BATCH_BYTES // bytes_per_image))
    free_bytes = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    free_bytes -= torch.cuda.memory_allocated(device)
    # The dense forms that a GPU runs need several times the memory of the CPU kernels.
    image_count = max(1, min(free_bytes // 16, ACCELERATOR_BATCH_BYTES) // bytes_per_image)
    # A power of two, so that small changes in free memory leave the batches unchanged.
    return 1 << min(9, image_count.bit_length() - 1)


def check_fit_memory(network: Network, image_count: int) -> None:
    """Raise an error if fitting on `image_count` images cannot fit on the device."""
    pixel_count, branches = network.preparation.max_target_size**2, network.branches
    embedding_bytes = 0
    for spec in (branch.get_output_spec(1) for branch in branches.iter_branches()):
        length = spec.length or 0
        # A sparse entry takes 28 bytes during the fit, and about eight patches share a bin.
        sparse_bytes = 28 * min(length, branches.estimate_patch_count(pixel_count) // 8)
        embedding_bytes += sparse_bytes if spec.is_sparse else 4 * length
    classifier_bytes = network.classifier.estimate_fit_memory(image_count)
    if network.classifier.can_stream(branches.get_output_spec(1), image_count):
        embedding_bytes, classifier_bytes = embedding_bytes // 3, 0
    required_bytes = (
        image_count * embedding_bytes + classifier_bytes + branches.estimate_memory(pixel_count)
    )
    if required_bytes > (total_bytes := get_total_memory(network.device)):
        raise InputError(
            f"training on {image_count} images needs about {required_bytes / 1e9:.1f} GB, and "
            f"{network.device} has {total_bytes / 1e9:.1f} GB: lower split.train, data.size or "
            "the encoder's size"
        )
