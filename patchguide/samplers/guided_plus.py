"""Guided sampling with further saliency features, whose weights are fitted."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.geometry import create_cell_centers, warp_to_density
from patchguide.ops.indexing import batched_bincount, batched_gather
from patchguide.ops.precision import EPSILON
from patchguide.samplers.base import DescriptorFunction
from patchguide.samplers.guided import Guided
from patchguide.stats.softmax import compute_balanced_sample_weights, fit_softmax_regression
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_float

SALIENCY_FEATURE_PRIORS = {
    "base_log_saliency": (0.0, 0.3),
    "informativeness": (0.0, 0.3),
    "repetition": (-0.4, 0.07),
    "contrast": (0.15, 0.15),
    "x": (0.0, 0.3),
    "y": (0.0, 0.3),
    "x²": (0.0, 0.5),
    "y²": (0.0, 0.5),
}
"""The prior mean and standard deviation of each standardized feature's weight. The first two
weights are constrained to be non-negative."""
SMOOTHING_PSEUDOCOUNT = 4.0
GAUSS_NEWTON_ITERATIONS = 3
MAX_ABS_LOG_SALIENCY = 3.0
"""Relative to the image's mean, so that every region receives patches."""


class GuidedPlus(Guided):
    """Warps an even cover toward salient cells. Log saliency is a weighted sum of features.

    The features are Equation 5, how informative the cell's cluster is about the class, how often
    that cluster repeats in the image, the cell's contrast, and a quadratic in its position. The
    weights minimize the leave-one-image-out loss of a saliency-weighted vote of the cells.

    Args:
        strength: multiplies the fitted weights. Zero gives exactly the patches of `Even`.
        patches, sizes, grid, components, clusters, neighbours, grain, images, seed: see `Guided`.

    >>> images = Images.from_images(torch.rand(6, 1, 80, 80), labels=[0, 1] * 3)
    >>> GuidedPlus(patches=50, clusters=5).fit(images).feature_weights.shape
    torch.Size([8])
    """

    cluster_informativeness: Tensor
    feature_weights: Tensor

    def __init__(
        self,
        patches: int = 1000,
        sizes: Sequence[int] = (16, 24, 32, 48, 64, 96),
        strength: float = 1.0,
        grid: int = 10,
        components: int = 16,
        clusters: int = 96,
        neighbours: int = 3,
        grain: int = 2,
        images: int = 300,
        seed: int = 0,
    ) -> None:
        super().__init__(
            patches,
            sizes,
            grid,
            components,
            clusters,
            neighbours,
            grain=grain,
            images=images,
            seed=seed,
        )
        self.register_fitted_buffers("cluster_informativeness", "feature_weights")
        self.strength = check_float("strength", strength, 0, 4)

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        positions = warp_to_density(self.saliency(images), self.table[:, :2])
        sizes = self.get_patch_sizes(self.table)
        return Patches.from_normalized_positions(images, positions, sizes)

    def compute_log_saliency(self, cells: Tensor, contrast: Tensor) -> Tensor:
        base, clusters = self._score_cells(cells)
        informativeness = self.cluster_informativeness[clusters]
        features = self._stack_features(base, informativeness, clusters, contrast)
        return (features @ self.feature_weights).clamp(-MAX_ABS_LOG_SALIENCY, MAX_ABS_LOG_SALIENCY)

    def _fit_cells(self, cells: Tensor, contrast: Tensor, labels: Tensor) -> None:
        super()._fit_cells(cells, contrast, labels)
        results = map(self._score_cells, cells.split(32))
        base, clusters = (torch.cat(parts) for parts in zip(*results, strict=True))
        counts, one_hot_labels = (
            batched_bincount(clusters, self.clusters),
            F.one_hot(labels).float(),
        )
        class_counts = counts.T @ one_hot_labels
        self.cluster_informativeness = _compute_informativeness(_compute_log_ratios(class_counts))
        # Each image is scored with its own counts left out.
        log_ratios = _compute_log_ratios(class_counts - counts[..., None] * one_hot_labels[:, None])
        informativeness = _compute_informativeness(log_ratios).gather(1, clusters)
        features = self._stack_features(base, informativeness, clusters, contrast)
        stds = features.square().mean((0, 1)).sqrt().clamp_min(1e-3)
        weights = _fit_feature_weights(
            features / stds, batched_gather(log_ratios, clusters), labels
        )
        self.feature_weights = self.strength * weights / stds

    def _stack_features(
        self, base: Tensor, informativeness: Tensor, clusters: Tensor, contrast: Tensor
    ) -> Tensor:
        """Return the features (B, n², 8), each centered over its image."""
        centers = create_cell_centers(self.grid, base.device) - 0.5
        x, y = centers.expand(base.shape[0], -1, -1).unbind(2)
        contrast = (contrast + 0.1 * contrast.mean(1, keepdim=True) + EPSILON).log()
        repetition = batched_bincount(clusters, self.clusters).gather(1, clusters).log()
        features = torch.stack([base, informativeness, repetition, contrast, x, y, x * x, y * y], 2)
        return features - features.mean(1, keepdim=True)


def _compute_log_ratios(counts: Tensor) -> Tensor:
    """Return smoothed ln P(cluster | class) / P(cluster) of `counts` (..., clusters, classes)."""
    totals = counts.sum(-2, keepdim=True)
    prior = (counts / totals.clamp_min(1)).mean(-1, keepdim=True) + 1e-6
    pseudocount = SMOOTHING_PSEUDOCOUNT * counts.shape[-2]
    return ((counts + pseudocount * prior) / (totals + pseudocount) / prior).log()


def _compute_informativeness(log_ratios: Tensor) -> Tensor:
    """Return the square root of the KL divergence of a cluster's class posterior from uniform."""
    return (log_ratios.softmax(-1) * log_ratios).sum(-1).clamp_min(0).sqrt()


def _fit_feature_weights(features: Tensor, log_ratios: Tensor, labels: Tensor) -> Tensor:
    """Gauss-Newton on the log loss of the saliency-weighted `log_ratios` (B, n², classes)."""
    targets = F.one_hot(labels).float()
    sample_weights = compute_balanced_sample_weights(labels, log_ratios.shape[2])
    prior_mean, prior_std = features.new_tensor(list(SALIENCY_FEATURE_PRIORS.values())).T
    weights, penalties = prior_mean, sample_weights.square().sum() / (len(labels) * prior_std) ** 2
    # This keeps the temperature finite if the vote is never wrong.
    temperature_penalty = penalties[:1] * 1e-3
    for _ in range(GAUSS_NEWTON_ITERATIONS):
        saliency = (features @ weights).softmax(1)[:, None]
        scores = (saliency @ log_ratios).transpose(0, 1)
        scale = fit_softmax_regression(scores, targets, sample_weights, temperature_penalty)
        jacobian = (((features - saliency @ features).mT * saliency) @ log_ratios).transpose(0, 1)
        prior_scores = scores + torch.tensordot(prior_mean - weights, jacobian, 1)
        coefficients = fit_softmax_regression(
            scale.clamp_min(1e-3) * torch.cat([prior_scores, jacobian]),
            targets,
            sample_weights,
            torch.cat([temperature_penalty, penalties]),
        )
        weights = prior_mean + coefficients[1:] / coefficients[0].clamp_min(1)
        penalties[:2] *= 1 + 1e4 * (weights[:2] < 0)
        weights[:2].clamp_min_(0)
    return weights
