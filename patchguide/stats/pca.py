"""Principal component analysis of streamed rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from patchguide.errors import ParameterError
from patchguide.ops.linalg import linear
from patchguide.ops.symmetry import Symmetry
from patchguide.stats.symmetric_pca import decompose_symmetric
from patchguide.structures.module import FittableModule


@dataclass(frozen=True)
class Moments:
    """The count, mean (D,) and centered scatter matrix (D, D) of a set of rows."""

    count: Tensor
    mean: Tensor
    scatter: Tensor

    @staticmethod
    def from_rows(rows: Tensor, weights: Tensor | None = None) -> "Moments":
        """Compute the moments of `rows` (..., D) with `weights` (...)."""
        rows = rows.flatten(0, -2)
        weights = torch.ones_like(rows[:, 0]) if weights is None else weights.flatten()
        count = weights.sum()
        mean = weights @ rows / count.clamp_min(1e-9)
        centered = rows - mean
        return Moments(count, mean, (centered * weights[:, None]).T @ centered)

    @staticmethod
    def merge_all(parts: Iterable["Moments"]) -> "Moments":
        return reduce(Moments.__add__, parts)

    def __add__(self, other: "Moments") -> "Moments":
        # Chan's pairwise update stays precise in float32, also far from the origin.
        count, offset = self.count + other.count, other.mean - self.mean
        fraction = other.count / count.clamp_min(1e-9)
        scatter = self.scatter + other.scatter + self.count * fraction * offset.outer(offset)
        return Moments(count, self.mean + fraction * offset, scatter)

    def symmetrize_over(self, permutations: Tensor) -> "Moments":
        """Add the rows' images under the group that `permutations` (G, D) generate."""
        moments = self
        for indices in permutations:
            moments += Moments(
                moments.count, moments.mean[indices], moments.scatter[indices][:, indices]
            )
        return moments

    @property
    def covariance(self) -> Tensor:
        return self.scatter / (self.count - 1).clamp_min(1)


class PCA(FittableModule):
    """Projects rows (..., D) onto principal components, as (..., component_count).

    Args:
        component_count: the number of components to keep.
        skipped_component_count: the number of leading components to drop first.

    >>> PCA(2).fit(torch.rand(100, 5))(torch.rand(7, 5)).shape
    torch.Size([7, 2])
    """

    principal_components: Tensor
    """(component_count, D)."""
    mean: Tensor
    explained_variance: Tensor
    symmetry_indices: Tensor
    symmetry_signs: Tensor

    def __init__(self, component_count: int, skipped_component_count: int = 0) -> None:
        super().__init__(
            "principal_components",
            "mean",
            "explained_variance",
            "symmetry_indices",
            "symmetry_signs",
        )
        self.component_count = component_count
        self.skipped_component_count = skipped_component_count

    @property
    def symmetry(self) -> Symmetry | None:
        """How the group that `fit` was given acts on the projections."""
        is_symmetric = self.symmetry_indices.numel() > 0
        return Symmetry(self.symmetry_indices, self.symmetry_signs) if is_symmetric else None

    def fit(self, data: Tensor | Iterable[Moments], permutations: Tensor | None = None) -> "PCA":
        """Fit the components.

        Args:
            data: rows (..., D), or the moments of several batches of them.
            permutations: (1 or 3, D), the generators of a group of flips and quarter turns. Each
                component is then even or odd under it, or one of a pair that it exchanges.
        """
        moments = Moments.from_rows(data) if isinstance(data, Tensor) else Moments.merge_all(data)
        start, dimension = self.skipped_component_count, len(moments.mean)
        selected = slice(start, start + self.component_count)
        if selected.stop > dimension:
            raise ParameterError(
                f"components must be at most {dimension - start}, got {self.component_count}"
            )
        self.symmetry_indices = self.symmetry_signs = moments.mean.new_empty(0)
        device = moments.mean.device
        # A matrix this small is decomposed faster on the host, and not every device has `eigh`.
        if permutations is None or start:
            # In float32 it may not converge if many dimensions are constant.
            covariance = moments.covariance.detach().cpu()
            results = np.linalg.eigh(covariance.numpy().astype(np.float64))
            variances, vectors = (covariance.new_tensor(each.tolist()) for each in results)
            variances, components = variances.flip(0)[selected], vectors.T.flip(0)[selected]
            components = components * components.gather(1, components.abs().argmax(1, True)).sign()
        else:
            moments = moments.symmetrize_over(permutations)
            variances, components, symmetry = decompose_symmetric(
                moments.covariance.cpu(), permutations.cpu(), self.component_count
            )
            self.symmetry_indices, self.symmetry_signs = (each.to(device) for each in symmetry)
        self.principal_components = components.contiguous().to(device)
        self.explained_variance, self.mean = variances.clamp_min(0).to(device), moments.mean
        return self

    def get_projection(self, permutation: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the components and the mean that project rows as if `permutation` were applied."""
        self.check_fitted()
        if permutation is None:
            return self.principal_components, self.mean
        inverse = permutation.argsort()
        return self.principal_components[:, inverse], self.mean[inverse]

    def forward(self, rows: Tensor, permutation: Tensor | None = None) -> Tensor:
        """Project `rows`, or `rows[..., permutation]`."""
        components, mean = self.get_projection(permutation)
        return linear(rows, components, -(components @ mean))
