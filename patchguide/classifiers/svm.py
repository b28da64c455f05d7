"""One-vs-rest support vector machines (Deselaers et al., section 3.3)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.classifiers.admm import ADMM_RHO, AdmmState, invert_regularized
from patchguide.classifiers.block_svm import BLOCK_SIZE, solve_in_blocks
from patchguide.classifiers.kernel_machine import KernelMachine
from patchguide.classifiers.validation import compute_fold_weights
from patchguide.ops.linalg import center_kernel_
from patchguide.ops.precision import EPSILON
from patchguide.structures.quantized import QuantizedMatrix
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_choice, check_float, check_int

MAX_KERNEL_IMAGES = 4000
"""With more, a linear SVM is solved in blocks instead of on the full kernel matrix."""
CONVERGENCE_CHECK_INTERVAL = 5
MAX_ITERATIONS = 2000


class SVM(KernelMachine):
    """The hinge-loss SVM with an intercept and balanced class weights.

    Args:
        kernel: `linear` is x·y, `poly` is (γ x·y + 1)^degree, and `rbf` is exp(−γ |x − y|²).
        gamma: γ, or `None` to cross-validate it.
        degree: the polynomial's degree, or `None` to cross-validate it.
        C, sqrt, tolerance, seed: see `KernelMachine`.

    >>> vectors, labels = torch.eye(2).repeat(10, 1), [0, 1] * 10
    >>> SVM().fit(vectors, labels)(torch.eye(2)).argmax(1)
    tensor([0, 1])
    """

    C_GRID = (1.0, 0.2, 5.0)

    def __init__(
        self,
        kernel: str = "linear",
        C: float | None = None,
        gamma: float | None = None,
        degree: int | None = None,
        sqrt: bool = True,
        tolerance: float = 0.01,
        seed: int = 0,
    ) -> None:
        super().__init__(C, tolerance, sqrt, seed)
        self.kernel = check_choice("kernel", kernel, ["linear", "poly", "rbf"])
        self.gamma = None if gamma is None else check_float("gamma", gamma, 1e-12)
        self.degree = None if degree is None else check_int("degree", degree, 1, 8)

    def get_kernel_parameter_grid(self, gram_matrix: Tensor) -> list[tuple[float, ...]]:
        if self.kernel == "linear":
            return [()]
        squared_norm = max(float(gram_matrix.diagonal().mean()), EPSILON)
        if self.kernel == "poly":
            degrees = [self.degree] if self.degree else [2, 3]
            return [(self.gamma or 1 / squared_norm, degree) for degree in degrees]
        distance = max(2 * (squared_norm - float(gram_matrix.mean())), 1e-6 * squared_norm)
        return [(self.gamma,)] if self.gamma else [(scale / distance,) for scale in (1, 0.4, 2.5)]

    def compute_kernel(
        self,
        products: Tensor,
        row_norms: Tensor,
        column_norms: Tensor,
        parameters: tuple[float, ...],
    ) -> Tensor:
        if self.kernel == "poly":
            return products.mul_(parameters[0]).add_(1).pow_(parameters[1])
        if self.kernel == "rbf":
            products.mul_(2).sub_(row_norms[:, None]).sub_(column_norms)
            return products.mul_(parameters[0]).exp_()
        return products

    def solve_dual(self, kernel: Tensor, targets: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
        """ADMM on the dual: minimize ½ aᵀKa − yᵀa subject to Σa = 0 and 0 ≤ ya ≤ cost.

        The problems differ only in their bounds, so one inverse serves them all, and an iteration
        is one matrix product and a clamp.
        """
        signs = (2 * targets - 1) * (costs > 0)
        # Centering restricts the inverse to zero-sum vectors, as K maps constants to zero.
        center_kernel_(inverse := invert_regularized(kernel))
        state, bounds = AdmmState.create_zeros(signs), signs * costs
        for _ in range(MAX_ITERATIONS // CONVERGENCE_CHECK_INTERVAL):
            rhs, change = state.run_iterations(inverse, signs, bounds, CONVERGENCE_CHECK_INTERVAL)
            residuals = (state.primal - state.projected).norm(dim=(1, 2)) + change.norm(dim=(1, 2))
            if (residuals <= self.tolerance * state.projected.norm(dim=(1, 2))).all():
                break
        return state.primal, ADMM_RHO * rhs.mean(2, keepdim=True)

    def can_stream(self, spec: EmbeddingSpec, image_count: int) -> bool:
        is_dense = spec.length is not None and not (spec.is_sparse or spec.is_distribution)
        return self.kernel == "linear" and is_dense and image_count > MAX_KERNEL_IMAGES

    def learn_streamed(
        self, vectors: QuantizedMatrix, labels: Tensor, folds: Tensor
    ) -> tuple[Tensor, Tensor]:
        C = self.C
        if C is None:
            subset = self._select_search_subset(labels)
            sample = vectors[subset].contiguous()
            gram_matrix = self.support_vectors.store_vectors(sample).compute_gram_matrix(sample)
            C = self._search_parameters(gram_matrix, labels[subset], folds[subset]).C
        costs = C * compute_fold_weights(labels, folds)
        weights, intercepts = solve_in_blocks(vectors, labels, costs, self.seed)
        self.best_parameters, self.intercepts = [C], intercepts[-1].clone()
        self.support_vectors.store_vectors(weights[-1].clone())
        self.dual_coefficients, self.squared_norms = (costs.new_empty(0) for _ in range(2))
        fold_rows = [(folds == fold).nonzero()[:, 0] for fold in range(len(costs) - 1)]
        scores = [
            F.linear(vectors[chunk], weights[fold], intercepts[fold])
            for fold, rows in enumerate(fold_rows)
            for chunk in rows.split(BLOCK_SIZE)
        ]
        return torch.cat([*fold_rows, labels[:0]]), torch.cat([*scores, intercepts[:0]])
