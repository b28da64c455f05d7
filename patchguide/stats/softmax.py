"""Softmax regression with a few parameters."""

import torch
from torch import Tensor

MAX_ITERATIONS = 50


def compute_balanced_sample_weights(labels: Tensor, class_count: int) -> Tensor:
    """Return weights (N,) with a mean of one that give every class the same total."""
    counts = labels.bincount(minlength=class_count)
    return len(labels) / (counts.count_nonzero() * counts[labels])


def fit_softmax_regression(
    terms: Tensor, targets: Tensor, weights: Tensor, penalties: Tensor | None = None
) -> Tensor:
    """Minimize the mean log loss plus ½ Σ penalty × coefficient², by damped Newton steps.

    Args:
        terms: (P, N, K). The logits are their linear combination.
        targets: (N, K) probabilities.
        weights: (N,) sample weights.
        penalties: (P,), zero by default.

    Returns:
        The coefficients (P,).
    """
    flat_terms, weights = terms.flatten(1), weights[:, None] / weights.sum()
    coefficients, step = terms.new_zeros(2, len(terms))
    penalties = torch.zeros_like(coefficients) if penalties is None else penalties
    previous_loss = torch.inf
    for _ in range(MAX_ITERATIONS):
        candidate = coefficients - step
        log_probabilities = (candidate @ flat_terms).view_as(targets).log_softmax(1)
        log_likelihood = (weights * targets * log_probabilities).sum()
        loss = float(penalties @ candidate.square() / 2 - log_likelihood)
        if abs(previous_loss - loss) < 1e-5 * loss:
            break
        if not loss < previous_loss:
            step = step / 2
            continue
        coefficients, previous_loss, probabilities = candidate, loss, log_probabilities.exp()
        deviations = (terms - (terms * probabilities).sum(2, keepdim=True)).flatten(1)
        hessian = deviations * (weights * probabilities).flatten() @ deviations.T
        gradient = flat_terms @ (weights * (probabilities - targets)).flatten()
        gradient = gradient + penalties * coefficients
        step = torch.linalg.solve(hessian + (penalties + 1e-7).diag(), gradient)
    return coefficients
