"""The Jeffrey divergence and the histogram distortion model (Deselaers et al., Eq. 2 and 3).

Each has a cheap lower bound for all pairs and an exact value for selected pairs, as
`search_neighbors` requires.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import get_chunk_size
from patchguide.ops.divergence import compute_pair_divergences, to_dense_rows
from patchguide.ops.sparse import compute_row_sums, get_row_offsets, replace_values
from patchguide.stats.vector_store import VectorStore, lookup_sorted_indices

LN2 = math.log(2)
LEVEL_RATIO = 1.7
PAIR_CHUNK_ELEMENTS = 1 << 19
TABLE_CHUNK_ELEMENTS = 1 << 24


def get_adjacent_bins(bins: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Return (N, 2 × axes): U(c) without c, one step along each axis. An edge repeats c."""
    strides = bins.new_tensor([math.prod(grid[axis + 1 :]) for axis in range(len(grid))])
    sizes, bins = bins.new_tensor(grid), bins[:, None]
    steps = bins // strides % sizes
    return torch.cat([bins - strides * (steps > 0), bins + strides * (steps < sizes - 1)], 1)


class JeffreyDivergence:
    """Equation 2 between sparse `queries` (B, D) and `references`, whose rows all sum to one."""

    def __init__(self, references: VectorStore, queries: Tensor) -> None:
        self._store, self._query_matrix = references, queries
        query_bins, known_bins = queries.indices()[1], references.active_columns
        is_unseen = lookup_sorted_indices(known_bins, query_bins) == len(known_bins)
        # Bins that no reference uses count too. Their columns follow the others.
        self.bins, columns = torch.cat([known_bins, query_bins[is_unseen].unique()]).sort()
        # The last column is always empty, and stands for every absent bin.
        self.column_count = len(self.bins) + 1
        self._bin_columns = F.pad(columns, (0, 1), value=self.column_count - 1)
        self.queries = get_row_offsets(queries), self._get_columns(query_bins), queries.values()
        self.references = (
            references.row_offsets.long(),
            references.column_indices,
            references.values,
        )
        self.adjacent_columns = references.column_indices.new_empty(self.column_count, 0)

    def compute_lower_bounds(self) -> Tensor:
        """Return ln 2 · |√h − √h′|² (B, N), which is one sparse matrix product."""
        queries = self._query_matrix
        roots = replace_values(queries, queries.values().sqrt())
        overlaps = self._store.with_sqrt_values().compute_inner_products(roots)
        return LN2 * (compute_row_sums(queries)[:, None] + 1 - 2 * overlaps)

    def compute_distances(self, query_indices: Tensor, reference_indices: Tensor) -> Tensor:
        """Return the divergence (P,) of each pair of rows."""
        pairs = torch.stack([query_indices, reference_indices], 1)
        return compute_pair_divergences(
            pairs, self.adjacent_columns, *self.queries, *self.references
        )

    def _get_columns(self, bins: Tensor) -> Tensor:
        return self._bin_columns[lookup_sorted_indices(self.bins, bins)]


class HistogramDistortionDistance(JeffreyDivergence):
    """Equation 3: each query bin takes its cheapest match among the adjacent bins of `grid`."""

    def __init__(self, references: VectorStore, queries: Tensor, grid: tuple[int, ...]) -> None:
        super().__init__(references, queries)
        shape = self.column_count, 2 * len(grid)
        self.adjacent_columns = self.bins.new_full(shape, self.column_count - 1, dtype=torch.int32)
        chunks = zip(self.bins.split(1 << 16), self._bin_columns[:-1].split(1 << 16), strict=True)
        for bins, columns in chunks:
            adjacent_columns = self._get_columns(get_adjacent_bins(bins, grid))
            self.adjacent_columns[columns] = adjacent_columns.int()

    def compute_lower_bounds(self) -> Tensor:
        """A value h costs at least what it costs against the largest adjacent value m, if m < h.

        That cost is convex in h, so its tangent at a level l near h stays below it:
        h ln(2 / (1 + r)) + l r ln(2 r / (1 + r)), with r = min(m / l, 1). Queries share their
        (bin, level) pairs, so both factors are tabulated once for each, and the sums are a
        sparse matrix product.
        """
        (row_offsets, query_columns, values), device = self.queries, self.bins.device
        levels = (values.log() / -math.log(LEVEL_RATIO)).round().clamp_(0, 63).long()
        pairs, slots = (query_columns * 64 + levels).unique(return_inverse=True)
        columns, column_by_pair = (pairs // 64).unique_consecutive(return_inverse=True)
        inverse_levels = (LEVEL_RATIO ** (pairs % 64).float())[:, None]
        weights = torch.stack([values, 1 / inverse_levels[slots, 0]], 1).flatten()
        slots = torch.stack([2 * slots, 2 * slots + 1], 1).int().flatten()
        offsets, adjacent = (
            2 * row_offsets[:-1].int(),
            self.adjacent_columns[columns].T.contiguous(),
        )
        capacity = get_chunk_size(TABLE_CHUNK_ELEMENTS, pairs)
        row_chunk_size = max(1, min(64, capacity // max(2 * len(pairs), self.column_count)))
        pair_chunk_size = get_chunk_size(PAIR_CHUNK_ELEMENTS, pairs) // 2 // row_chunk_size
        table, bounds = values.new_empty(len(pairs), 2, row_chunk_size), []
        for rows in torch.arange(self._store.row_count, device=device).split(row_chunk_size):
            dense = to_dense_rows(*self.references, rows, self.column_count).T.contiguous()
            maxima = dense.index_select(0, columns)
            for neighbor_columns in adjacent:
                torch.maximum(maxima, dense.index_select(0, neighbor_columns), out=maxima)
            table = table[..., : len(rows)].contiguous()
            for start in range(0, len(pairs), pair_chunk_size):
                chunk = slice(start, start + pair_chunk_size)
                ratios = maxima.index_select(0, column_by_pair[chunk]).mul_(inverse_levels[chunk])
                slopes = ratios.clamp_max_(1).add(1).mul_(0.5).log_().neg_()
                table[chunk, 0] = slopes
                torch.mul(slopes.add_(ratios.log()), ratios, out=table[chunk, 1])
            bounds.append(
                F.embedding_bag(
                    slots, table.flatten(0, 1), offsets, mode="sum", per_sample_weights=weights
                )
            )
        return torch.cat(bounds, 1)
