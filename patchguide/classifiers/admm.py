"""ADMM for box-constrained quadratic programs that share one matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

from patchguide.ops.linalg import linear

ADMM_RHO = 0.8
RELAXATION = 1.7


def invert_regularized(kernel: Tensor) -> Tensor:
    """Return ρ (K + ρI)⁻¹ for `kernel` (N, N)."""
    diagonal = kernel.diagonal().clone()
    kernel.diagonal().add_(ADMM_RHO)
    factor = torch.linalg.cholesky(kernel)
    kernel.diagonal().copy_(diagonal)
    # The inverse is symmetric, and its transpose is the row-major one.
    return torch.cholesky_inverse(factor).mul_(ADMM_RHO).T


@dataclass
class AdmmState:
    """Minimizes ½ aᵀKa − bᵀa within bounds, for each row a. All tensors are (..., N)."""

    primal: Tensor
    projected: Tensor
    scaled_dual: Tensor

    @staticmethod
    def create_zeros(like: Tensor) -> "AdmmState":
        return AdmmState(*(torch.zeros_like(like) for _ in range(3)))

    def run_iterations(
        self, inverse: Tensor, linear_term: Tensor, bounds: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """Iterate `count` times, each one matrix product and a clamp.

        Args:
            inverse: from `invert_regularized`.
            linear_term: b.
            bounds: each variable lies between zero and its bound, of either sign.
            count: at least one.

        Returns:
            The last right-hand side r, for which (K + ρI) a = ρ r, and the last change of the
            projected variable.
        """
        lower_bounds, upper_bounds = bounds.clamp_max(0), bounds.clamp_min(0)
        for _ in range(count):
            previous = self.projected
            rhs = torch.add(previous, linear_term, alpha=1 / ADMM_RHO).sub_(self.scaled_dual)
            self.primal = linear(rhs, inverse)
            self.scaled_dual += torch.lerp(previous, self.primal, RELAXATION)
            self.projected = self.scaled_dual.clamp(lower_bounds, upper_bounds)
            self.scaled_dual -= self.projected
        return rhs, self.projected - previous
