"""Argument checks. Each returns the checked value, or raises an error that names the parameter."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from patchguide.errors import ParameterError


def check_int(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    if not _is_int_in_range(value, minimum, maximum):
        bounds = _format_bounds(minimum, maximum)
        raise ParameterError(f"{name} must be an integer {bounds}, got {value!r}")
    return int(value)


def check_int_sequence(
    name: str, values: Any, minimum: int = 1, maximum: float = math.inf
) -> tuple[int, ...]:
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ParameterError(f"{name} must be a list such as [16,32], got {values!r}")
    if not all(_is_int_in_range(value, minimum, maximum) for value in values):
        bounds = _format_bounds(minimum, maximum)
        raise ParameterError(f"{name} must contain integers {bounds}, got {list(values)}")
    return tuple(map(int, values))


def check_float(name: str, value: Any, minimum: float = 0, maximum: float = math.inf) -> float:
    is_number = hasattr(value, "__float__") and not isinstance(value, bool | str)
    if not (is_number and minimum <= value <= maximum and math.isfinite(value)):
        bounds = _format_bounds(minimum, maximum)
        raise ParameterError(f"{name} must be a number {bounds}, got {value!r}")
    return float(value)


def check_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ParameterError(f"{name} must be true or false, got {value!r}")
    return value


def check_choice(name: str, value: Any, options: Iterable[str]) -> str:
    options = list(options)
    if value not in options:
        raise ParameterError(f"{name} must be one of {', '.join(options)}, got {value!r}")
    return value


def _is_int_in_range(value: Any, minimum: float, maximum: float) -> bool:
    is_int = hasattr(value, "__index__") and not isinstance(value, bool)
    return is_int and minimum <= value <= maximum


def _format_bounds(minimum: float, maximum: float) -> str:
    return f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
