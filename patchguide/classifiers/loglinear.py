"""The log-linear, or maximum entropy, model (Deselaers et al., section 3.2)."""

import torch
from torch import Tensor

from patchguide.classifiers.kernel_machine import KernelMachine
from patchguide.ops.linalg import linear
from patchguide.ops.precision import EPSILON

MAX_ITERATIONS = 1000
LINE_SEARCH_ITERATIONS = 3


class LogLinear(KernelMachine):
    """Equation 4 with balanced class weights and an L2 penalty, as histograms are separable.

    The arguments are those of `KernelMachine`.

    >>> vectors, labels = torch.eye(2).repeat(10, 1), [0, 1] * 10
    >>> LogLinear().fit(vectors, labels)(torch.eye(2)).argmax(1)
    tensor([0, 1])
    """

    C_GRID = (30.0, 2.0, 400.0)

    def __init__(
        self, C: float | None = None, sqrt: bool = True, tolerance: float = 0.01, seed: int = 0
    ) -> None:
        super().__init__(C, tolerance, sqrt, seed)

    def solve_dual(self, kernel: Tensor, targets: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
        """Nonlinear conjugate gradients on the weights λ, in the span of the training embeddings.

        An iteration costs one product with the kernel, whatever the number of bins. Each vector
        is stored with its product with the kernel (`*_scores`), which gives its inner products.
        """
        coefficients = torch.zeros_like(costs * targets)
        scores, direction, direction_scores, previous_gradient = (
            coefficients.clone() for _ in range(4)
        )
        intercepts = torch.zeros_like(coefficients[..., :1])
        intercept_direction, previous_intercept_gradient = intercepts.clone(), intercepts.clone()
        previous_norm = torch.full_like(costs[..., :1], torch.inf)
        for _ in range(MAX_ITERATIONS):
            residuals = costs * ((scores + intercepts).softmax(1) - targets)
            gradient, intercept_gradient = coefficients + residuals, residuals.sum(2, keepdim=True)
            gradient = gradient - gradient.mean(2, keepdim=True)
            gradient_scores = linear(gradient, kernel)
            norm = _sum_products(gradient, gradient_scores)
            norm += _sum_products(intercept_gradient, intercept_gradient)
            is_active = norm > self.tolerance**2 * _sum_products(coefficients, scores).clamp_min(
                1e-4
            )
            if not is_active.any():
                break
            # The Polak-Ribière update.
            overlap = _sum_products(previous_gradient, gradient_scores)
            overlap += _sum_products(previous_intercept_gradient, intercept_gradient)
            beta = ((norm - overlap) / previous_norm).clamp_min(0) * is_active
            direction = beta * direction - gradient
            intercept_direction = beta * intercept_direction - intercept_gradient
            direction_scores = beta * direction_scores - gradient_scores
            previous_gradient, previous_intercept_gradient = gradient, intercept_gradient
            previous_norm = norm.clamp_min(EPSILON)
            step = is_active * _search_step_size(
                scores + intercepts,
                direction_scores + intercept_direction,
                targets,
                costs,
                _sum_products(coefficients, direction_scores),
                _sum_products(direction, direction_scores),
            )
            coefficients.addcmul_(step, direction)
            scores.addcmul_(step, direction_scores)
            intercepts.addcmul_(step, intercept_direction)
        return coefficients, intercepts


def _sum_products(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)


def _search_step_size(
    logits: Tensor, change: Tensor, targets: Tensor, costs: Tensor, slope: Tensor, curvature: Tensor
) -> Tensor:
    """Newton's method along `change`, where the penalty has the given `slope` and `curvature`."""
    step = torch.zeros_like(slope)
    slope = slope - _sum_products(costs * targets, change)
    # Limiting how far a logit moves keeps Newton's method from overshooting.
    max_step = 2 / change.abs().amax((1, 2), keepdim=True).clamp_min(EPSILON)
    for _ in range(LINE_SEARCH_ITERATIONS):
        weighted = logits.addcmul(step, change).softmax(1).mul_(change)
        mean = weighted.sum(1, keepdim=True)
        variance = (weighted * change).sum(1, keepdim=True) - mean.square()
        first_derivative = slope + step * curvature + _sum_products(costs, mean)
        second_derivative = (curvature + _sum_products(costs, variance)).clamp_min(EPSILON)
        step = step - (first_derivative / second_derivative).clamp(-max_step, max_step)
    return step
