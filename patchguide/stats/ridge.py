"""Cross-validated kernel ridge regression in closed form, which ranks kernels cheaply."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.precision import EPSILON
from patchguide.stats.softmax import compute_balanced_sample_weights

REGULARIZATION = 0.2
"""Relative to the kernel's mean diagonal."""


def compute_held_out_scores(kernel: Tensor, labels: Tensor, folds: Tensor) -> Tensor:
    """Regress one-hot labels with balanced class weights, leaving out one fold at a time.

    Args:
        kernel: (N, N), centered.
        labels: (N,) class indices.
        folds: (N,). Rows in a negative fold are never held out.

    Returns:
        (N, classes), valid in the rows that are held out.
    """
    targets = F.one_hot(labels).float()
    # The constant acts as an intercept.
    system = kernel / kernel.diagonal().mean().clamp_min(EPSILON) + 1
    system.diagonal().add_(
        REGULARIZATION / compute_balanced_sample_weights(labels, targets.shape[1])
    )
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(system).L)
    coefficients, scores = inverse @ targets, targets.clone()
    for fold in range(int(folds.max()) + 1):
        rows = (folds == fold).nonzero()[:, 0]
        scores[rows] -= torch.linalg.solve_ex(
            inverse[rows[:, None], rows], coefficients[rows]
        ).result
    return scores.nan_to_num(0, 0, 0)
