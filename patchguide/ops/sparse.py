"""Matrices with a row for each image, either dense or sparse (coalesced COO)."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from patchguide.ops.indexing import to_device_tensor

# torch 2.11 warns even if the caller passes `check_invariants`, as `create_sparse_matrix` does.
warnings.filterwarnings("ignore", "Sparse invariant checks", module=__name__)


def create_sparse_matrix(indices: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Create a sparse matrix from `indices` (2, M) that are already sorted and distinct."""
    return torch.sparse_coo_tensor(
        indices,
        values,
        tuple(shape),
        device=values.device,
        is_coalesced=True,
        check_invariants=False,
    )


def coalesce_if_sparse(matrix: Tensor) -> Tensor:
    return matrix.coalesce() if matrix.is_sparse else matrix


def get_values(matrix: Tensor) -> Tensor:
    return matrix.values() if matrix.is_sparse else matrix


def replace_values(matrix: Tensor, values: Tensor) -> Tensor:
    if not matrix.is_sparse:
        return values
    return create_sparse_matrix(matrix.indices(), values, matrix.shape)


def concatenate_columns(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate matrices along dimension 1. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(part.is_sparse for part in parts):
        parts = [part.to_sparse() for part in parts]
    return coalesce_if_sparse(torch.cat(list(parts), 1))


def get_row_offsets(matrix: Tensor) -> Tensor:
    """Return the index (B + 1,) of each row's first value in a sparse matrix."""
    rows = torch.arange(len(matrix) + 1, device=matrix.device)
    return torch.searchsorted(matrix.indices()[0], rows)


def compute_row_sums(matrix: Tensor, power: int = 1) -> Tensor:
    """Return Σ value ** `power` (B,) for each row, where `power` is 1 or 2."""
    if matrix.is_sparse:
        offsets = get_row_offsets(matrix)
        return torch.segment_reduce(matrix.values() ** power, "sum", offsets=offsets)
    return matrix.sum(1) if power == 1 else torch.linalg.vector_norm(matrix, power, 1) ** power


def iter_row_chunks(matrix: Tensor, chunk_size: int) -> Iterator[Tensor]:
    """Yield consecutive chunks of at most `chunk_size` rows."""
    if not matrix.is_sparse or len(matrix) <= chunk_size:
        yield from [matrix] if matrix.is_sparse else matrix.split(chunk_size)
        return
    offsets = get_row_offsets(matrix).tolist()
    for start in range(0, len(matrix), chunk_size):
        stop = min(start + chunk_size, len(matrix))
        span = slice(offsets[start], offsets[stop])
        indices = matrix.indices()[:, span].clone()
        indices[0] -= start
        yield create_sparse_matrix(indices, matrix.values()[span], (stop - start, matrix.shape[1]))


def scatter_batches(batches: Iterable[Tensor], batch_indices: Sequence[Sequence[int]]) -> Tensor:
    """Assemble one matrix in which the i-th batch fills the rows `batch_indices[i]`."""
    row_count = sum(map(len, batch_indices))
    dense, sparse_parts = None, []
    for batch, indices in zip(batches, batch_indices, strict=True):
        rows = to_device_tensor(indices, batch.device)
        if batch.is_sparse:
            column_count = batch.shape[1]
            # Without their row indices, the pending batches take 12 bytes a value instead of 20.
            columns = batch.indices()[1].clone()
            sparse_parts.append((rows, get_row_offsets(batch), columns, batch.values()))
        else:
            dense = batch.new_empty(row_count, *batch.shape[1:]) if dense is None else dense
            dense[rows] = batch
    return dense if dense is not None else _merge_sparse(sparse_parts, row_count, column_count)


def _merge_sparse(
    parts: list[tuple[Tensor, Tensor, Tensor, Tensor]], row_count: int, column_count: int
) -> Tensor:
    lengths = parts[0][0].new_zeros(row_count)
    for rows, offsets, _, _ in parts:
        lengths[rows] = offsets.diff()
    row_offsets = lengths.cumsum(0) - lengths
    indices = lengths.new_empty(2, int(lengths.sum()))
    values = parts[0][3].new_empty(indices.shape[1])
    while parts:
        rows, offsets, columns, part_values = parts.pop()
        spans = zip(row_offsets[rows].tolist(), pairwise(offsets.tolist()), strict=True)
        for row, (target, (start, stop)) in zip(rows.tolist(), spans, strict=True):
            span = slice(target, target + stop - start)
            indices[0, span], indices[1, span] = row, columns[start:stop]
            values[span] = part_values[start:stop]
    return create_sparse_matrix(indices, values, (row_count, column_count))
