"""Descriptions of a stage's output, known before any image is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EmbeddingSpec:
    """The embeddings that an encoder or a branch produces.

    Attributes:
        length: the exact number of entries, or `None` if a user's encoder does not declare it.
        is_distribution: whether they are not negative and sum to one.
        grid: the shape of the grid whose bins they count, if there is one.
        is_sparse: whether they are a sparse matrix.
    """

    length: int | None
    is_distribution: bool = False
    grid: tuple[int, ...] | None = None
    is_sparse: bool = False
