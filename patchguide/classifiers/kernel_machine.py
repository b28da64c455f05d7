"""The base class of the SVM and the log-linear model, which are both fitted on a Gram matrix.

The matrix is computed once. Each fold and each candidate `C` is then one row of a single batched
problem, in which a held-out image has weight zero.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.classifiers.base import Classifier
from patchguide.classifiers.validation import TRAIN_ONLY_FOLD, compute_fold_weights
from patchguide.ops.linalg import center_kernel_, linear
from patchguide.ops.precision import EPSILON
from patchguide.ops.sparse import compute_row_sums
from patchguide.stats.calibration import fit_temperature_scaling
from patchguide.stats.folds import create_class_balanced_order
from patchguide.stats.vector_store import VectorStore
from patchguide.validation import check_float

MAX_SEARCH_IMAGES = 2000
MAX_SEARCH_CLASSES = 100
"""With more classes, the first of `C_GRID` is used: each class is one more problem to solve."""


@dataclass(frozen=True)
class CandidateResult:
    """One choice of hyperparameters, fitted on all rows and scored on held-out folds."""

    kernel_parameters: tuple[float, ...]
    C: float
    dual_coefficients: Tensor
    intercepts: Tensor
    held_out_scores: Tensor


class KernelMachine(Classifier):
    """Scores are weighted sums of kernel values with the training embeddings, plus an intercept.

    Args:
        C: the inverse regularization strength, or `None` to cross-validate it.
        tolerance: the solver's relative tolerance.
        sqrt, seed: see `Classifier`.
    """

    dual_coefficients: Tensor
    intercepts: Tensor
    squared_norms: Tensor
    best_parameters: list[float]
    """`C`, followed by the kernel's parameters."""
    C_GRID: ClassVar[tuple[float, ...]]
    """The candidates for a kernel of unit variance. The first wins a tie."""

    def __init__(self, C: float | None, tolerance: float, sqrt: bool, seed: int) -> None:
        super().__init__("dual_coefficients", "intercepts", "squared_norms", sqrt=sqrt, seed=seed)
        self.register_fitted_attributes("best_parameters")
        self.C = None if C is None else check_float("C", C, 1e-9)
        self.tolerance = check_float("tolerance", tolerance, 1e-9, 1)
        self.support_vectors = VectorStore()

    def solve_dual(self, kernel: Tensor, targets: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
        """Solve P problems on one kernel.

        Args:
            kernel: (N, N), centered and of unit variance.
            targets: (K, N), one-hot.
            costs: (P, 1, N), the weight of each image's loss in each problem.

        Returns:
            The dual coefficients (P, K, N) and the intercepts (P, K, 1).
        """
        raise NotImplementedError

    def get_kernel_parameter_grid(self, gram_matrix: Tensor) -> list[tuple[float, ...]]:
        """Return the kernel parameters to try. A linear kernel has none."""
        return [()]

    def compute_kernel(
        self,
        products: Tensor,
        row_norms: Tensor,
        column_norms: Tensor,
        parameters: tuple[float, ...],
    ) -> Tensor:
        """Turn inner `products` into kernel values in place, given the squared norms."""
        return products

    def estimate_fit_memory(self, image_count: int) -> int:
        # The kernel, and for the SVM its Cholesky factor and its inverse.
        return 3 * 4 * image_count**2

    def learn(self, vectors: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
        gram_matrix = self.support_vectors.store_vectors(vectors).compute_gram_matrix(vectors)
        self.squared_norms = gram_matrix.diagonal().clone()
        if len(labels) <= MAX_SEARCH_IMAGES:
            best = self._search_parameters(gram_matrix, labels, folds)
        else:
            subset = self._select_search_subset(labels)
            submatrix = gram_matrix[subset[:, None], subset]
            best = self._search_parameters(submatrix, labels[subset], folds[subset])
            [best] = self._fit_candidates(
                gram_matrix, labels, folds, best.kernel_parameters, best.C
            )
        self.best_parameters = [best.C, *best.kernel_parameters]
        self.dual_coefficients, self.intercepts = best.dual_coefficients, best.intercepts
        if not best.kernel_parameters:
            self.support_vectors.collapse_to_primal_weights(vectors, best.dual_coefficients)
            self.dual_coefficients, self.squared_norms = (
                gram_matrix.new_empty(0) for _ in range(2)
            )
        return (folds != TRAIN_ONLY_FOLD).nonzero()[:, 0], best.held_out_scores

    def decide(self, vectors: Tensor) -> Tensor:
        products = self.support_vectors.compute_inner_products(vectors)
        if not (parameters := tuple(self.best_parameters[1:])):
            return products + self.intercepts
        row_norms = compute_row_sums(vectors, 2)
        kernel = self.compute_kernel(products, row_norms, self.squared_norms, parameters)
        return F.linear(kernel, self.dual_coefficients, self.intercepts)

    def _select_search_subset(self, labels: Tensor) -> Tensor:
        order = create_class_balanced_order(labels.tolist(), self.seed)
        return labels.new_tensor(order[: max(MAX_SEARCH_IMAGES, int(labels.max()) + 1)])

    def _search_parameters(
        self, gram_matrix: Tensor, labels: Tensor, folds: Tensor
    ) -> CandidateResult:
        results = [
            result
            for parameters in self.get_kernel_parameter_grid(gram_matrix)
            for result in self._fit_candidates(
                gram_matrix.clone(), labels, folds, parameters, self.C
            )
        ]
        if len(results) == 1:
            return results[0]
        # The calibrated log loss ranks the candidates with less noise than the error rate.
        true_labels, counts = labels[folds != TRAIN_ONLY_FOLD], labels.bincount()
        return min(
            results,
            key=lambda r: fit_temperature_scaling(r.held_out_scores, true_labels, counts).loss,
        )

    def _fit_candidates(
        self,
        gram_matrix: Tensor,
        labels: Tensor,
        folds: Tensor,
        parameters: tuple[float, ...],
        C: float | None,
    ) -> list[CandidateResult]:
        """Fit `C`, or all of `C_GRID`. Modifies `gram_matrix` in place to save memory."""
        squared_norms = gram_matrix.diagonal().clone()
        kernel = self.compute_kernel(gram_matrix, squared_norms, squared_norms, parameters)
        means = center_kernel_(kernel)
        variance = max(float(kernel.diagonal().mean()), 1e-5 * float(means.mean()), EPSILON)
        kernel.div_(variance)

        targets = F.one_hot(labels).T.float().contiguous()
        grid = self.C_GRID if len(targets) <= MAX_SEARCH_CLASSES else self.C_GRID[:1]
        values = [C] if C else [candidate / variance for candidate in grid]
        costs = compute_fold_weights(labels, folds) * variance
        costs = torch.cat([value * costs for value in values])[:, None]
        coefficients, intercepts = self.solve_dual(kernel, targets, costs)

        shape = (len(values), -1, *targets.shape)
        scores = (linear(coefficients, kernel) + intercepts).view(shape)
        held_out = (folds != TRAIN_ONLY_FOLD).nonzero()[:, 0]
        final = coefficients.reshape(shape)[:, -1] / variance
        # Zero-sum coefficients give the same scores on the uncentered kernel.
        final = final - final.mean(2, keepdim=True)
        intercepts = intercepts.view(shape[:3])[:, -1] - final @ means
        return [
            CandidateResult(
                parameters, value, final[i], intercepts[i], scores[i][folds[held_out], :, held_out]
            )
            for i, value in enumerate(values)
        ]
