"""95% confidence intervals that account for groups of dependent images."""

import numpy as np

from patchguide.evaluation.metrics import ACCURACY_METRICS, LabeledPredictions, compute_rates

Z_SCORE = 1.96
MIN_RESAMPLES = 50
MAX_RESAMPLES = 1000
MAX_RESAMPLED_ROWS = 5_000_000
MIN_VARIANCE = 1e-12


def compute_confidence_intervals(labeled: LabeledPredictions) -> dict[str, np.ndarray]:
    """Compute Wilson intervals for the effective sample size of each metric.

    A cluster bootstrap over the groups estimates each metric's variance, which gives its effective
    sample size. Unlike a percentile interval, the Wilson interval has a positive width at 100%.
    An image that is tested in several splits is one group.

    Returns:
        Lower and upper bounds: (2,) for `accuracy` and `mean_class_accuracy`, and
        (class_count, 2) for `sensitivity` and `specificity`.
    """
    class_count = len(labeled.class_names)
    group_indices = np.unique(labeled.group_ids, return_inverse=True)[1]
    group_count = group_indices.max() + 1
    observed = compute_rates(*_count_by_class(labeled, np.ones(len(labeled))))
    resampled = _bootstrap_rates(labeled, group_indices)

    # If the bootstrap variance is zero, each group counts as one independent sample.
    group_class_pairs = np.unique(group_indices * class_count + labeled.true_labels)
    groups_per_class = np.bincount(group_class_pairs % class_count, minlength=class_count)
    fallback_sizes = {
        **dict.fromkeys(ACCURACY_METRICS, group_count),
        "sensitivity": groups_per_class,
        "specificity": np.minimum(groups_per_class.sum() - groups_per_class, group_count),
    }
    intervals = {}
    for name, fallback_size in fallback_sizes.items():
        rate = observed[name]
        variance = np.ma.filled(np.ma.masked_invalid(resampled[name]).var(0), 0)
        size = np.minimum(rate * (1 - rate) / np.maximum(variance, MIN_VARIANCE), len(labeled))
        effective_size = np.maximum(np.where(variance > MIN_VARIANCE, size, fallback_size), 1)
        intervals[name] = _compute_wilson_interval(rate, effective_size)
    return intervals


def _count_by_class(labeled: LabeledPredictions, weights: np.ndarray) -> list[np.ndarray]:
    """Return the arguments of `compute_rates`, with each prediction weighted by `weights` (N,)."""
    class_count = len(labeled.class_names)
    return [
        np.bincount(labeled.true_labels, weights * labeled.is_correct, class_count),
        np.bincount(labeled.true_labels, weights, class_count),
        np.bincount(labeled.predicted_labels, weights, class_count),
    ]


def _bootstrap_rates(
    labeled: LabeledPredictions, group_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """Resample groups with replacement. The first axis of each result is the resample."""
    generator, group_count = np.random.default_rng(0), group_indices.max() + 1
    resample_count = min(MAX_RESAMPLES, max(MIN_RESAMPLES, MAX_RESAMPLED_ROWS // len(labeled)))
    counts = []
    for _ in range(resample_count):
        sampled_groups = generator.integers(group_count, size=group_count)
        group_weights = np.bincount(sampled_groups, minlength=group_count)
        counts.append(_count_by_class(labeled, group_weights[group_indices]))
    return compute_rates(*np.array(counts, float).swapaxes(0, 1))


def _compute_wilson_interval(rate: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return (..., 2). SciPy's `binomtest` does not accept a fractional sample size."""
    shift = Z_SCORE**2 / (2 * size)
    half_width = Z_SCORE * np.sqrt(rate * (1 - rate) / size + (Z_SCORE / (2 * size)) ** 2)
    bounds = np.stack([rate + shift - half_width, rate + shift + half_width], -1)
    return (bounds / (1 + 2 * shift)[..., None]).clip(0, 1)
