"""Sparse histograms on a fixed grid (Deselaers et al., section 2.2)."""

import math

import torch
from torch import Tensor

from patchguide.encoders.base import Encoder
from patchguide.errors import InputError
from patchguide.ops.histogram import compute_bin_indices, count_sparse_bins
from patchguide.ops.precision import EPSILON
from patchguide.ops.sparse import create_sparse_matrix
from patchguide.stats.pca import Moments
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import Features
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_float, check_int

MAX_BIN_COUNT = 2**40


class Histogram(Encoder):
    """Relative frequencies on a regular grid, as a sparse matrix. Values outside are clipped.

    Args:
        bins: the number of bins in each dimension. The first dimension varies slowest.
        alpha: the grid covers each dimension's mean ± this many standard deviations.
        position: `absolute` or `relative` adds x and y as two last dimensions.

    >>> features = torch.randn(2, 500, 3)
    >>> histograms = Histogram(position="none").fit(features)(features)
    >>> histograms.shape, histograms.is_sparse
    (torch.Size([2, 64]), True)
    """

    lower_edges: Tensor
    bin_widths: Tensor

    def __init__(self, bins: int = 4, alpha: float = 1.5, position: str = "absolute") -> None:
        super().__init__("lower_edges", "bin_widths", position=position)
        self.bins = check_int("bins", bins, 2)
        self.alpha = check_float("alpha", alpha, 0.01)

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        grid = self._get_grid(dimension)
        return EmbeddingSpec(math.prod(grid), is_distribution=True, grid=grid, is_sparse=True)

    def learn(self, features: BatchIterable[Features]) -> None:
        # After a PCA the variances are known, which saves the paper's second pass over the images.
        variances = next(iter(features.take_images(1))).variances
        if variances is None:
            parts = features.map(lambda batch: Moments.from_rows(batch.values, batch.weights))
            moments = Moments.merge_all(parts)
            mean, variances = moments.mean, moments.covariance.diagonal()
        else:
            mean = torch.zeros_like(variances)
        half_widths = self.alpha * variances.clamp_min(EPSILON).sqrt()
        self.lower_edges, self.bin_widths = mean - half_widths, 2 * half_widths / self.bins

    def assign_bins(self, features: Features) -> tuple[Tensor, Tensor]:
        """Return each patch's bin index and weight, both (B, N)."""
        values = features.values.detach()
        indices = compute_bin_indices(values, self.lower_edges, self.bin_widths, self.bins)
        if self.position == "none":
            return indices, features.weights
        positions, weights = features.get_normalized_positions(self.position)
        edges, widths = positions.new_zeros(2), positions.new_full((2,), 1 / self.bins)
        cells = compute_bin_indices(positions.detach(), edges, widths, self.bins)
        return cells.add_(indices, alpha=self.bins**2), weights

    def encode(self, features: Features) -> Tensor:
        length = math.prod(self._get_grid(len(self.lower_edges)))
        coordinates, frequencies = count_sparse_bins(*self.assign_bins(features), length)
        return create_sparse_matrix(coordinates, frequencies, (len(features), length))

    def _get_grid(self, dimension: int) -> tuple[int, ...]:
        axis_count = self._add_position_dimensions(dimension)
        if self.bins**axis_count > MAX_BIN_COUNT:
            raise InputError(
                f"a histogram over {dimension} dimensions would have {self.bins}^{axis_count} "
                "bins, and the limit is 2^40: set the descriptor's components to between 4 and 10"
            )
        return (self.bins,) * axis_count
