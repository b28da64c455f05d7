"""The Jeffrey divergence with optional distortion (Deselaers et al., Equations 2 and 3)."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels

LOG_EPSILON = 1e-30
"""Stands for zero, so that 0 ln 0 needs no mask."""
CHUNK_ELEMENTS = 1 << 23


def to_dense_rows(
    row_offsets: Tensor, columns: Tensor, values: Tensor, rows: Tensor, column_count: int
) -> Tensor:
    """Return `rows` (P,) of a CSR matrix as (P, column_count), with `LOG_EPSILON` for zero."""
    starts, lengths = row_offsets[rows], row_offsets[rows + 1] - row_offsets[rows]
    targets = torch.repeat_interleave(lengths)
    shifts = (starts - (lengths.cumsum(0) - lengths))[targets]
    indices = torch.arange(len(targets), device=rows.device) + shifts
    dense = values.new_full((len(rows), column_count), LOG_EPSILON)
    return dense.index_put_((targets, columns[indices].long()), values[indices])


@dispatch_to_kernels(cpu="cpu_divergence")
def compute_pair_divergences(pairs: Tensor, adjacent_columns: Tensor, *matrices: Tensor) -> Tensor:
    """Sum, over the query's bins, the cheapest Jeffrey term among the matching reference bins.

    Args:
        pairs: (P, 2), a query row and a reference row.
        adjacent_columns: (W, A) int32, the other columns that each column may match. With A = 0,
            this is the Jeffrey divergence.
        matrices: the row offsets, columns and values of the CSR queries, then of the references.

    Returns:
        (P,).
    """
    column_count, parts = len(adjacent_columns), []
    for chunk in pairs.split(max(1, CHUNK_ELEMENTS // column_count)):
        queries, references = (
            to_dense_rows(matrices[i], matrices[i + 1], matrices[i + 2], rows, column_count)
            for i, rows in zip((0, 3), chunk.T, strict=True)
        )
        costs = _compute_jeffrey_terms(queries, references)
        for columns in adjacent_columns.T:
            costs = costs.minimum(_compute_jeffrey_terms(queries, references[:, columns]))
        parts.append(costs.sum(1))
    return torch.cat(parts)


def _compute_jeffrey_terms(a: Tensor, b: Tensor) -> Tensor:
    mean = (a + b) / 2
    return a * (a / mean).log() + b * (b / mean).log()
