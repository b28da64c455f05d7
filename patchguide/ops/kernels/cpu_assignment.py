"""Numba kernels for cluster assignment. They visit only the responsibilities that survive."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, ndarray, uintp
from torch import Tensor

from patchguide.ops.assignment import LOG_PRUNING_THRESHOLD
from patchguide.ops.kernels.cpu_linear import linear
from patchguide.ops.kernels.jit import (
    MASK_LANE_COUNT,
    add_scaled_vector,
    compile_kernel,
    compute_lane_maximum,
    compute_threshold_mask,
    count_trailing_zeros,
    to_array,
)

PADDING_LOGIT = -1e30
CACHED_LOGIT_COUNT = 1 << 19
"""For each thread. The search for the maxima then reads the products from cache."""


def find_nearest_centers(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    weight, bias = _pad_clusters(centers, centers.square().sum(1) / -2)
    indices = points.new_zeros(len(points), 1, dtype=torch.int64)
    chunk_size = max(1, torch.get_num_threads() * CACHED_LOGIT_COUNT // len(weight))
    maxima = []
    for chunk, chunk_indices in zip(
        points.split(chunk_size), indices.split(chunk_size), strict=True
    ):
        similarities = linear(chunk, weight, bias)
        _find_largest(to_array(similarities), to_array(chunk_indices))
        maxima.append(similarities.gather(1, chunk_indices))
    return torch.cat(maxima)[:, 0], indices[:, 0]


def compute_soft_statistics(
    points: Tensor, coefficients: Tensor, weights: Tensor, partners: Tensor | None = None
) -> Tensor:
    (cluster_count, term_count), rows = coefficients.shape, points.flatten(0, 1)
    weights = weights.expand(len(points), -1, points.shape[1])
    clusters = torch.arange(cluster_count, device=points.device)
    if partners is None or cluster_count % (2 * MASK_LANE_COUNT):
        terms = _expand_terms(rows, torch.arange(term_count - 1, device=points.device))
        even = linear(terms, *_pad_clusters(coefficients[:, 1:], coefficients[:, 0]))
        odd = even[:, :0]
    else:
        # The logits of a pair are even + odd and even − odd, and each term is in only one of those.
        first = clusters[clusters < partners]
        clusters = torch.cat([first, partners[first]])
        a, b = coefficients[clusters].chunk(2)
        tolerance = 1e-5 * coefficients[:, 1:].abs().amax(0)
        halves = []
        for half in ((a + b) / 2, (a - b) / 2):
            columns = (half[:, 1:].abs().amax(0) > tolerance).nonzero()[:, 0]
            halves.append(linear(_expand_terms(rows, columns), half[:, 1 + columns], half[:, 0]))
        even, odd = halves
    sums = points.new_empty(*weights.shape[:2], cluster_count, term_count)
    _accumulate_soft(
        LOG_PRUNING_THRESHOLD, *map(to_array, (even, odd, clusters, points, weights, sums))
    )
    return sums


def compute_hard_statistics(
    points: Tensor, indices: Tensor, weights: Tensor, cluster_count: int
) -> Tensor:
    weights = weights.expand(len(points), -1, points.shape[1])
    sums = points.new_zeros(*weights.shape[:2], cluster_count, 1 + points.shape[2])
    _accumulate_hard(*map(to_array, (indices, points, weights, sums)))
    return sums


def find_smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    rows = values.flatten(0, -2)
    negated = rows.new_full(
        (len(rows), rows.shape[1] + -rows.shape[1] % MASK_LANE_COUNT), PADDING_LOGIT
    )
    torch.neg(rows, out=negated[:, : rows.shape[1]])
    indices = rows.new_zeros(len(rows), count, dtype=torch.int64)
    _find_largest(to_array(negated), to_array(indices))
    indices = indices.clamp_max_(rows.shape[1] - 1).view(*values.shape[:-1], count)
    return values.gather(-1, indices), indices


def _expand_terms(points: Tensor, columns: Tensor) -> Tensor:
    """Return the ascending `columns` of [x, x²]."""
    terms = points.new_empty(len(points), len(columns))
    _gather_powers(*map(to_array, (points, columns, terms)))
    return terms


def _pad_clusters(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    padding = -len(weight) % MASK_LANE_COUNT
    return F.pad(weight, (0, 0, 0, padding)), F.pad(bias, (0, padding), value=PADDING_LOGIT)


@compile_kernel
def _gather_powers(points: ndarray, columns: ndarray, terms: ndarray) -> None:
    # The last run of consecutive squares is contiguous, and so vectorizes.
    dimension, run_start = points.shape[1], len(columns)
    while run_start and columns[run_start - 1] == 2 * dimension - 1 - (len(columns) - run_start):
        if columns[run_start - 1] < dimension:
            break
        run_start -= 1
    linear_count = (columns < dimension).sum()
    sources, offset = (
        (columns % dimension).astype(np.uint32),
        uintp(dimension - len(columns) + run_start),
    )
    for row in range(len(points)):
        for i in range(uintp(linear_count)):
            terms[row, i] = points[row, sources[i]]
        for i in range(uintp(linear_count), uintp(run_start)):
            terms[row, i] = points[row, sources[i]] ** 2
        for i in range(uintp(len(columns) - run_start)):
            terms[row, uintp(run_start) + i] = points[row, offset + i] * points[row, offset + i]


@compile_kernel
def _find_row_maximum(values: ndarray, row: int) -> int:
    start = row * values.shape[1]
    maximum, best_offset = compute_lane_maximum(values, start), 0
    for offset in range(32, values.shape[1], 32):
        value = compute_lane_maximum(values, start + offset)
        best_offset = offset if value > maximum else best_offset
        maximum = max(maximum, value)
    mask = compute_threshold_mask(values, start + best_offset, maximum)
    return best_offset + count_trailing_zeros(mask) if mask else 0


@compile_kernel
def _find_largest(values: ndarray, indices: ndarray) -> None:
    """Store the columns of each row's largest `values`, which are modified in place."""
    for rank in range(indices.shape[1]):
        for row in range(len(values)):
            if rank:
                values[row, indices[row, rank - 1]] = 2 * PADDING_LOGIT
            indices[row, rank] = _find_row_maximum(values, row)


@compile_kernel
def _accumulate_soft(
    pruning_threshold: float,
    even: ndarray,
    odd: ndarray,
    clusters: ndarray,
    points: ndarray,
    weights: ndarray,
    sums: ndarray,
) -> None:
    """The logits of `clusters` are [even + odd, even − odd], or `even` if `odd` has no columns."""
    image_count, point_count, dimension = points.shape
    half, length = uintp(odd.shape[1]), even.shape[1] + odd.shape[1]
    logits, exponentials = np.empty(length, float32), np.empty(length, float32)
    columns, term_count = np.empty(length, uintp), uintp(sums.shape[3])
    # Rows that are padded to whole vectors spare each addition its scalar remainder.
    padded_count = uintp((sums.shape[3] + 15) // 16 * 16)
    terms = np.zeros(padded_count + uintp(dimension), float32)
    totals = np.empty((weights.shape[1], length, padded_count), float32)
    for image in range(image_count):
        totals[:] = 0
        for point in range(point_count):
            row = image * point_count + point
            for i in range(half):
                logits[i] = even[row, i] + odd[row, i]
            for i in range(half):
                logits[half + i] = even[row, i] - odd[row, i]
            for i in range(uintp(0 if half else length)):
                logits[i] = even[row, i]
            maximum = compute_lane_maximum(logits, 0)
            for offset in range(32, length, 32):
                maximum = max(maximum, compute_lane_maximum(logits, offset))
            count, threshold = 0, maximum - float32(pruning_threshold)
            for offset in range(0, length, 32):
                mask = compute_threshold_mask(logits, offset, threshold)
                while mask:
                    columns[count] = offset + count_trailing_zeros(mask)
                    count += 1
                    mask &= mask - 1
            total = float32(0)
            for i in range(count):
                exponentials[i] = math.exp(logits[columns[i]] - maximum)
                total += exponentials[i]
            terms[0] = 1
            for j in range(uintp(dimension)):
                terms[uintp(1) + j] = points[image, point, j]
            for j in range(uintp(dimension)):
                terms[uintp(1 + dimension) + j] = points[image, point, j] * points[image, point, j]
            for region in range(weights.shape[1]):
                scale = weights[image, region, point] / total
                for i in range(count if scale else 0):
                    start = (region * length + np.intp(columns[i])) * np.intp(padded_count)
                    for offset in range(0, np.intp(padded_count), 16):
                        add_scaled_vector(
                            totals, start + offset, terms, offset, scale * exponentials[i]
                        )
        for region, column in np.ndindex(weights.shape[1], len(clusters)):
            cluster = uintp(clusters[column])
            for j in range(term_count):
                sums[image, region, cluster, j] = totals[region, column, j]


@compile_kernel
def _accumulate_hard(indices: ndarray, points: ndarray, weights: ndarray, sums: ndarray) -> None:
    for image, region, point in np.ndindex(weights.shape):
        cluster, weight = uintp(indices[image, point]), weights[image, region, point]
        sums[image, region, cluster, 0] += weight
        for j in range(uintp(points.shape[2])):
            sums[image, region, cluster, j + uintp(1)] += weight * points[image, point, j]
