"""The one point that selects between an operation's torch reference and a kernel."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

Operation = TypeVar("Operation", bound=Callable[..., Any])


def dispatch_to_kernels(**module_by_device: str) -> Callable[[Operation], Operation]:
    """Decorate a torch reference, so that eager calls without gradients run a kernel instead.

    Args:
        module_by_device: for each device type, the module of `patchguide.ops.kernels` that has a
            function of the same name and signature. It is imported on first use.

    Returns:
        The decorator. The undecorated function is the result's `__wrapped__`.
    """

    def decorator(reference: Operation) -> Operation:
        @wraps(reference)
        def wrapper(*arguments: Any) -> Any:
            if can_use_kernel(arguments) and arguments[0].device.type in module_by_device:
                module_name = module_by_device[arguments[0].device.type]
                return _load_kernel(module_name, reference.__name__)(*arguments)
            return reference(*arguments)

        return cast(Operation, wrapper)

    return decorator


def can_use_kernel(arguments: Sequence[Any]) -> bool:
    """Kernels are opaque to autograd and to tracing, and their floats are float32."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    is_recording = torch.is_grad_enabled()
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and not (is_recording and tensor.requires_grad)
        and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
        for tensor in arguments
        if isinstance(tensor, Tensor)
    )


@cache
def _load_kernel(module_name: str, function_name: str) -> Callable[..., Any]:
    return getattr(import_module(f"patchguide.ops.kernels.{module_name}"), function_name)


def get_chunk_size(cpu_chunk_size: int, data: Tensor) -> int:
    """Scale a chunk size that suits a CPU's cache to the device of `data`."""
    return cpu_chunk_size if data.is_cpu else 16 * cpu_chunk_size
