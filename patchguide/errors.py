"""Exceptions for invalid data or settings, and helpers that format their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid data or settings. The command line prints the message without a traceback."""


class ParameterError(InputError):
    """An invalid argument. The message starts with the parameter's name."""


@contextmanager
def prefix_parameter_errors(prefix: str) -> Iterator[None]:
    """Turn the parameter name in a `ParameterError` into a config key, by adding `prefix`."""
    try:
        yield
    except ParameterError as error:
        raise ParameterError(f"{prefix}{error}") from None


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join `items` with commas, truncated after `max_count`."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
