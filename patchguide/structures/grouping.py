"""Grouping and chunking of sequences."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def group_indices(keys: Iterable[T]) -> dict[T, list[int]]:
    """Map each distinct key to the indices at which it occurs."""
    groups: dict[T, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups


def chunk_sequence(items: Sequence[T], chunk_size: int) -> list[Sequence[T]]:
    """Split `items` into consecutive chunks of at most `chunk_size`."""
    return [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]
