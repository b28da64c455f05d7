"""Numba kernels for per-cluster statistics, each one pass over an image's values in cache."""

import math

import numpy as np
from numpy import float32, ndarray, uintp
from torch import Tensor

from patchguide.ops import normalization
from patchguide.ops.kernels.jit import compile_kernel, to_array
from patchguide.ops.precision import EPSILON


def average_with_permutation(
    statistics: Tensor, rows: Tensor, columns: Tensor, signs: Tensor
) -> Tensor:
    averages = statistics.new_empty(statistics.shape)
    inputs, outputs = (each.reshape(-1, *each.shape[-2:]) for each in (statistics, averages))
    _average_pairs(*map(to_array, (inputs, rows, columns.int(), signs, outputs)))
    return averages


def normalize_blocks(blocks: Tensor, balance: bool, detach_norms: bool) -> Tensor:
    vectors = blocks.new_empty(blocks.shape)
    softening = normalization.ROOT_SOFTENING, normalization.BALANCE_SOFTENING, EPSILON
    arrays = to_array(blocks.flatten(0, 1)), to_array(vectors.flatten(0, 1))
    _normalize_blocks(balance, *map(float32, softening), *arrays)
    return vectors.flatten(2)


@compile_kernel
def _average_pairs(
    inputs: ndarray, rows: ndarray, columns: ndarray, signs: ndarray, outputs: ndarray
) -> None:
    for image, row in np.ndindex(inputs.shape[:2]):
        other = inputs[image, rows[row]]
        for j in range(uintp(len(columns))):
            moved = signs[j] * other[np.uint32(columns[j])]
            outputs[image, row, j] = float32(0.5) * (inputs[image, row, j] + moved)


@compile_kernel
def _normalize_blocks(
    balance: bool,
    root_softening: float32,
    balance_softening: float32,
    epsilon: float32,
    blocks: ndarray,
    vectors: ndarray,
) -> None:
    _, block_count, length = blocks.shape
    squares, scales = np.empty(block_count, float32), np.ones(block_count, float32)
    for image in range(len(blocks)):
        values, total = blocks[image].ravel(), float32(0)
        for i in range(uintp(len(values))):
            total += abs(values[i])
        offset = root_softening * total / float32(len(values)) + epsilon
        for k in range(block_count):
            total = float32(0)
            for j in range(uintp(length)):
                root = blocks[image, k, j] / math.sqrt(abs(blocks[image, k, j]) + offset)
                vectors[image, k, j] = root
                total += root * root
            squares[k] = total
        offset, total = balance_softening * squares.mean() + epsilon, epsilon
        for k in range(block_count):
            scales[k] = 1 / math.sqrt(squares[k] + offset) if balance else 1
            total += squares[k] * scales[k] * scales[k]
        for k in range(block_count):
            scale = scales[k] / math.sqrt(total)
            for j in range(uintp(length)):
                vectors[image, k, j] *= scale
