"""Temperature scaling, which turns held-out scores into probabilities."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.precision import EPSILON
from patchguide.stats.softmax import compute_balanced_sample_weights, fit_softmax_regression


@dataclass(frozen=True)
class Calibration:
    """softmax(`inverse_temperature` × (scores + `class_biases`)) are probabilities.

    `loss` is the held-out log loss with balanced class weights.
    """

    inverse_temperature: Tensor
    class_biases: Tensor
    loss: float


def fit_temperature_scaling(
    scores: Tensor, labels: Tensor, class_counts: Tensor, fit_biases: bool = True
) -> Calibration:
    """Fit one temperature to held-out scores.

    Args:
        scores: (N, K).
        labels: (N,) class indices.
        class_counts: (K,), the number of training images of each class.
        fit_biases: for imbalanced classes, first shift the scores by a multiple of the log class
            sizes, fitted with balanced class weights so that rare classes are still predicted.
    """
    class_count = scores.shape[1]
    biases = scores.new_zeros(class_count)
    if not len(labels):
        return Calibration(scores.new_ones(()), biases, 0.0)
    centered = scores - scores.mean(1, keepdim=True)
    std = centered.square().mean().sqrt().clamp_min(EPSILON)
    centered = centered / std
    # Platt's smoothed targets keep the temperature finite if no image is misclassified.
    targets = F.one_hot(labels, class_count).float()
    label_smoothing = 1 / (len(labels) + 2)
    targets = targets * (1 - label_smoothing) + (1 - targets) * label_smoothing / (class_count - 1)
    weights = compute_balanced_sample_weights(labels, class_count)
    if fit_biases and class_counts.max() > 1.2 * class_counts.min():
        negative_log_prior = -class_counts.float().log()
        negative_log_prior = negative_log_prior - negative_log_prior.mean()
        terms = torch.stack([centered, negative_log_prior.expand_as(centered)])
        slope, prior_coefficient = fit_softmax_regression(terms, targets, weights)
        biases = negative_log_prior * prior_coefficient / slope if slope > 0.1 else biases
    centered = centered + biases
    scale = fit_softmax_regression(centered[None], targets, torch.ones_like(weights))[0]
    scale = scale.clamp_min(0.01)
    loss = -(weights @ (targets * (scale * centered).log_softmax(1)).sum(1)) / len(labels)
    return Calibration(scale / std, biases * std, float(loss))
