"""Stored vectors, dense or sparse, and their inner products with new ones."""

from collections.abc import Iterator
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import get_chunk_size
from patchguide.ops.indexing import concatenate
from patchguide.ops.linalg import linear
from patchguide.ops.sparse import get_row_offsets, iter_row_chunks
from patchguide.structures.module import FittableModule

CHUNK_ELEMENTS = 1 << 22
DENSE_CHUNK_SIZE = 256


class VectorStore(FittableModule):
    """N stored vectors. Sparse ones are compacted to the `active_columns` that any of them uses.

    `values` is either a dense matrix, or the values of a CSR matrix with `row_offsets` and with
    `column_indices` into `active_columns`.
    """

    values: Tensor
    active_columns: Tensor
    column_indices: Tensor
    row_offsets: Tensor

    def __init__(self) -> None:
        super().__init__("values", "active_columns", "column_indices", "row_offsets")

    @property
    def row_count(self) -> int:
        return len(self.values) if self.values.ndim == 2 else len(self.row_offsets) - 1

    def store_vectors(self, vectors: Tensor) -> "VectorStore":
        """Store `vectors` (N, D), without copying their values."""
        if not vectors.is_sparse:
            self.active_columns = self.column_indices = self.row_offsets = vectors.new_empty(0)
            self.values = vectors
            return self
        chunks = vectors.indices()[1].split(CHUNK_ELEMENTS)
        if vectors.shape[1] <= len(vectors.values()):
            # Counting is many times faster than sorting.
            self.active_columns = vectors.indices()[1].bincount().nonzero()[:, 0]
        else:
            self.active_columns = torch.cat([chunk.unique() for chunk in chunks]).unique()
        self.column_indices = torch.cat(
            [lookup_sorted_indices(self.active_columns, chunk).int() for chunk in chunks]
        )
        self.row_offsets, self.values = get_row_offsets(vectors).int(), vectors.values()
        return self

    def with_sqrt_values(self) -> "VectorStore":
        """Return a store with the square root of each value."""
        with self.values.device:
            store = VectorStore()
        store.active_columns, store.column_indices = self.active_columns, self.column_indices
        store.row_offsets, store.values = self.row_offsets, self.values.sqrt()
        return store

    def collapse_to_primal_weights(self, vectors: Tensor, coefficients: Tensor) -> None:
        """Replace the stored `vectors` by their linear combinations `coefficients` (K, N)."""
        parts = coefficients.split(self._chunk_size, 1)
        pairs = zip(parts, self._iter_dense_chunks(vectors), strict=True)
        self.values = reduce(Tensor.add_, (part @ chunk for part, chunk in pairs))
        self.column_indices = self.row_offsets = coefficients.new_empty(0)

    def compute_inner_products(self, vectors: Tensor) -> Tensor:
        """Return the products (B, N) of `vectors` (B, D) with the stored vectors."""
        if not (vectors.is_sparse or len(self.active_columns)):
            return self._multiply_chunk(vectors, 0)
        return concatenate([self._multiply_chunk(c, 0) for c in self._iter_dense_chunks(vectors)])

    def compute_gram_matrix(self, vectors: Tensor) -> Tensor:
        """Return the products (N, N) of the stored `vectors`, computing one triangle only."""
        gram_matrix, start = self.values.new_empty(self.row_count, self.row_count), 0
        for chunk in self._iter_dense_chunks(vectors):
            rows = slice(start, start + len(chunk))
            gram_matrix[rows, start:] = products = self._multiply_chunk(chunk, start)
            gram_matrix[start:, rows] = products.T
            start = rows.stop
        return gram_matrix

    @property
    def _chunk_size(self) -> int:
        if not len(self.active_columns):
            return DENSE_CHUNK_SIZE
        return max(4, get_chunk_size(CHUNK_ELEMENTS, self.values) // len(self.active_columns))

    def _iter_dense_chunks(self, vectors: Tensor) -> Iterator[Tensor]:
        """Yield dense chunks of rows, restricted to the active columns."""
        if len(self.active_columns) and not vectors.is_sparse:
            vectors = vectors.to_sparse()
        for chunk in iter_row_chunks(vectors, self._chunk_size):
            if not len(self.active_columns):
                yield chunk.to_dense()
                continue
            rows, columns = chunk.indices()
            columns = lookup_sorted_indices(self.active_columns, columns)
            table = chunk.values().new_zeros(len(self.active_columns) + 1, len(chunk))
            yield table.index_put_((columns, rows), chunk.values())[:-1].T

    def _multiply_chunk(self, chunk: Tensor, first_row: int) -> Tensor:
        if self.values.ndim == 2:
            return linear(chunk, self.values[first_row:])
        start = int(self.row_offsets[first_row]) if first_row else 0
        return F.embedding_bag(
            self.column_indices[start:],
            chunk.T.contiguous(),
            self.row_offsets[first_row:-1] - start,
            mode="sum",
            per_sample_weights=self.values[start:],
        ).T


def lookup_sorted_indices(sorted_values: Tensor, queries: Tensor) -> Tensor:
    """Return the index of each of `queries` in `sorted_values`, or their length if it is absent."""
    limit, count = int(sorted_values[-1]) + 1, len(sorted_values)
    if limit <= 16 * queries.numel():
        # A lookup table is many times faster than a binary search, if it is small enough.
        table = sorted_values.new_full((limit + 1,), count)
        table[sorted_values] = torch.arange(count, device=sorted_values.device)
        return table.index_select(0, queries.flatten().clamp_max(limit)).view_as(queries)
    indices = torch.searchsorted(sorted_values, queries).clamp_max_(count - 1)
    return indices.masked_fill_(sorted_values[indices] != queries, count)
