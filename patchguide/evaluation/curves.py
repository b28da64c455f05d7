"""Curves over a threshold. scikit-learn is imported on use, because that takes about a second."""

import numpy as np

from patchguide.evaluation.metrics import LabeledPredictions

Curve = tuple[np.ndarray, np.ndarray]
"""The x and y coordinates, each of shape (point_count,)."""


def compute_roc_curve(labeled: LabeledPredictions, class_name: str) -> Curve:
    """Return the false positive rate and the true positive rate of `class_name`."""
    from sklearn.metrics import roc_curve

    false_positive_rate, true_positive_rate, _ = roc_curve(*labeled.get_binary_targets(class_name))
    return false_positive_rate, true_positive_rate


def compute_precision_recall_curve(labeled: LabeledPredictions, class_name: str) -> Curve:
    """Return the recall and the precision of `class_name`."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(*labeled.get_binary_targets(class_name))
    return recall, precision


def compute_coverage_curve(labeled: LabeledPredictions) -> Curve:
    """Return the fraction of predictions at or above each decision confidence, and their accuracy.

    The curve starts at a coverage of 0, with the accuracy of the most confident predictions.
    """
    ranks = np.unique(-labeled.decision_confidences, return_inverse=True)[1]
    accepted_counts = np.bincount(ranks).cumsum()
    accuracy = np.bincount(ranks, labeled.is_correct).cumsum() / accepted_counts
    return np.r_[0, accepted_counts / len(labeled)], np.r_[accuracy[0], accuracy]
