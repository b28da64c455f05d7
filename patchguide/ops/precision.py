"""Control of floating-point precision."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, TypeVar, cast

import torch

EPSILON = 1e-12
Function = TypeVar("Function", bound=Callable[..., Any])


def disable_autocast(function: Function) -> Function:
    """Decorate `function` to ignore autocast: log densities and solvers need float32."""

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        device_types = [name for name in ("cpu", "cuda", "mps") if torch.is_autocast_enabled(name)]
        if not device_types:
            return function(*arguments, **keywords)
        with ExitStack() as stack:
            for device_type in device_types:
                stack.enter_context(torch.autocast(device_type, enabled=False))
            return function(*arguments, **keywords)

    return cast(Function, wrapper)
