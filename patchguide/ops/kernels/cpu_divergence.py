"""A Numba kernel for divergences of sparse histograms, which visits only their filled bins."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy import float32, int32, ndarray, uintp
from torch import Tensor

from patchguide.ops.kernels.jit import compile_kernel, to_array


def compute_pair_divergences(pairs: Tensor, adjacent_columns: Tensor, *matrices: Tensor) -> Tensor:
    arrays = [to_array(tensor) for tensor in (adjacent_columns, *matrices)]
    chunks = np.array_split(to_array(pairs), max(1, min(torch.get_num_threads(), len(pairs) // 8)))
    with ThreadPoolExecutor(len(chunks)) as executor:
        parts = executor.map(lambda chunk: _sum_costs(chunk, *arrays), chunks)
        return torch.from_numpy(np.concatenate(list(parts)))


@compile_kernel
def _compute_logarithm(value: float32) -> float32:
    """ln of a positive float by the atanh series of its mantissa, which vectorizes."""
    bits = float32(value).view(int32)
    exponent = int32(int32(bits - 0x3F3504F3) >> 23)
    mantissa = int32(bits - int32(exponent << 23)).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    series = float32(2 / 3) + square * (float32(2 / 5) + square * float32(2 / 7))
    return float32(exponent) * float32(math.log(2)) + ratio * (float32(2) + square * series)


@compile_kernel
def _compute_jeffrey_term(a: float32, b: float32) -> float32:
    difference = (a - b) / (a + b)
    first = _compute_logarithm(max(float32(1) + difference, float32(1e-20)))
    return a * first + b * _compute_logarithm(max(float32(1) - difference, float32(1e-20)))


@compile_kernel
def _sum_costs(
    pairs: ndarray,
    adjacent_columns: ndarray,
    query_offsets: ndarray,
    query_columns: ndarray,
    query_values: ndarray,
    offsets: ndarray,
    columns: ndarray,
    values: ndarray,
) -> ndarray:
    column_count, adjacent_count = adjacent_columns.shape
    reference, is_matched = np.zeros(column_count, float32), np.zeros(column_count, np.bool_)
    below, above = np.empty(column_count, float32), np.empty(column_count, float32)
    results, absent = np.empty(len(pairs), float32), float32(1e6)
    for pair in range(len(pairs)):
        start, stop = uintp(offsets[pairs[pair, 1]]), uintp(offsets[pairs[pair, 1] + 1])
        first = uintp(query_offsets[pairs[pair, 0]])
        count = uintp(query_offsets[pairs[pair, 0] + 1]) - first
        for i in range(start, stop):
            reference[uintp(columns[i])], is_matched[uintp(columns[i])] = values[i], False
        # A term is convex in the reference value, so only the nearest on each side can be cheapest.
        for i in range(count):
            column, value = uintp(query_columns[first + i]), query_values[first + i]
            is_matched[column], candidate = True, reference[column]
            lower = candidate if candidate <= value else -absent
            upper = candidate if candidate > value else absent
            for j in range(adjacent_count):
                candidate = reference[uintp(adjacent_columns[column, j])]
                lower = max(lower, candidate if candidate <= value else -absent)
                upper = min(upper, candidate if candidate > value else absent)
            below[i], above[i] = upper if lower < 0 else lower, lower if upper == absent else upper
        total, unmatched = float32(0), float32(0)
        for i in range(count):
            value = query_values[first + i]
            cost = _compute_jeffrey_term(value, below[i])
            total += min(cost, _compute_jeffrey_term(value, above[i]))
        # Against an empty query bin, a value costs ln 2 times itself.
        for i in range(start, stop):
            column, smallest = uintp(columns[i]), values[i]
            if not is_matched[column]:
                for j in range(adjacent_count):
                    smallest = min(smallest, reference[uintp(adjacent_columns[column, j])])
                unmatched += smallest
        for i in range(start, stop):
            reference[uintp(columns[i])] = 0
        results[pair] = total + float32(math.log(2)) * unmatched
    return results
