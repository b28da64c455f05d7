"""A linear SVM in time and memory that are linear in the number of images.

Block coordinate descent on the dual (Yu, Hsieh, Chang and Lin 2010) keeps the primal weights, so
it needs only the kernel within each block of rows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.classifiers.admm import ADMM_RHO, AdmmState, invert_regularized
from patchguide.ops.indexing import sample_uniform
from patchguide.ops.linalg import linear
from patchguide.ops.precision import EPSILON
from patchguide.structures.quantized import QuantizedMatrix

BLOCK_SIZE = 512
EPOCH_COUNT = 4
ITERATIONS_PER_VISIT = 6


def solve_in_blocks(
    vectors: QuantizedMatrix, labels: Tensor, costs: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Fit P sets of one-vs-rest SVMs.

    Args:
        vectors: (N, D).
        labels: (N,) class indices.
        costs: (P, N), the weight of each row's hinge loss in each problem.
        seed: seeds the blocks and their order.

    Returns:
        The weights (P, classes, D) and the intercepts (P, classes).
    """
    blocks = sample_uniform(seed, len(labels)).argsort().to(labels.device).split(BLOCK_SIZE)
    sample, class_count = vectors[blocks[0]], int(labels.max()) + 1
    mean = sample.mean(0)
    variance = float(sample.var(0).sum().clamp_min(1e-5 * mean.square().sum() + EPSILON))
    weights = mean.new_zeros(len(costs) * class_count, len(mean))
    intercepts = torch.zeros_like(weights[:, :1])
    mean_weights, mean_intercepts = weights.clone(), intercepts.clone()
    # For each block: its inverse, its variables, and their product with its kernel.
    solvers: dict[int, tuple[Tensor, AdmmState, Tensor]] = {}
    for epoch in range(EPOCH_COUNT):
        for index in sample_uniform(seed + 1 + epoch, len(blocks)).argsort().tolist():
            rows = blocks[index]
            centered = vectors[rows].sub_(mean).contiguous()
            signs = 2 * F.one_hot(labels[rows], class_count).T.float() - 1
            bounds = (signs * costs[:, None, rows] * variance).flatten(0, 1)
            if index not in solvers:
                # A constant feature stands for the intercept.
                inverse = invert_regularized(linear(centered, centered) / variance + 1)
                solvers[index] = inverse, AdmmState.create_zeros(bounds), torch.zeros_like(bounds)
            inverse, state, block_scores = solvers[index]
            other_scores = linear(weights, centered) + intercepts - block_scores
            linear_term, previous = (bounds.sign() - other_scores) * (bounds != 0), state.primal
            rhs, _ = state.run_iterations(inverse, linear_term, bounds, ITERATIONS_PER_VISIT)
            block_scores.copy_(ADMM_RHO * (rhs - state.primal))
            weights.addmm_(change := state.primal - previous, centered, alpha=1 / variance)
            intercepts += change.sum(1, keepdim=True)
            if epoch == EPOCH_COUNT - 1:
                # Averaging over the last epoch removes the bias toward the last block.
                mean_weights.add_(weights, alpha=1 / len(blocks))
                mean_intercepts.add_(intercepts, alpha=1 / len(blocks))
    mean_intercepts = mean_intercepts[:, 0] - mean_weights @ mean
    return mean_weights.unflatten(0, (len(costs), -1)), mean_intercepts.view(len(costs), -1)
