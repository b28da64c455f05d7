"""Classification metrics.

The count-based metrics use NumPy, because every run needs them and importing scikit-learn takes
about a second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchguide.evaluation.predictions import Prediction
from patchguide.network.decision import Decision

ACCURACY_METRICS = ("accuracy", "mean_class_accuracy")
CLASS_METRICS = ("sensitivity", "specificity", "precision")


@dataclass(frozen=True)
class LabeledPredictions:
    """The N predictions whose label is one of `class_names`. Each array has shape (N,)."""

    class_names: Sequence[str]
    predictions: list[Prediction]
    true_labels: np.ndarray
    predicted_labels: np.ndarray
    confidences: np.ndarray
    split_indices: np.ndarray
    group_ids: np.ndarray

    @classmethod
    def from_predictions(
        cls, predictions: Sequence[Prediction], class_names: Sequence[str]
    ) -> "LabeledPredictions":
        """Drop the predictions with an error or an unknown label, and convert the rest."""
        index_by_name: dict[str | None, int] = {name: i for i, name in enumerate(class_names)}
        rows = [row for row in predictions if not row.error and row.sample.label in index_by_name]
        return cls(
            class_names,
            rows,
            np.array([index_by_name[row.sample.label] for row in rows], int),
            np.array([row.predicted_index for row in rows], int),
            np.array([row.confidence for row in rows]),
            np.array([row.split_index for row in rows], int),
            np.array([row.group_id for row in rows], np.int64),
        )

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def is_correct(self) -> np.ndarray:
        return self.true_labels == self.predicted_labels

    @property
    def decision_confidences(self) -> np.ndarray:
        return np.array([prediction.decision_confidence for prediction in self.predictions])

    def get_binary_targets(self, class_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return scikit-learn's `y_true` and `y_score` (N,) for `class_name` against the rest."""
        index = self.class_names.index(class_name)
        rows = (prediction.probabilities for prediction in self.predictions)
        return self.true_labels == index, np.array([row[index] for row in rows if row is not None])

    def compute_confusion_matrix(self, mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Count the predictions in `mask` by true class (row) and predicted class (column)."""
        class_count = len(self.class_names)
        cells = self.true_labels[mask] * class_count + self.predicted_labels[mask]
        return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def compute_rates(
    true_positives: np.ndarray, true_counts: np.ndarray, predicted_counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute the metrics from per-class counts, each of shape (..., class_count).

    Returns:
        `ACCURACY_METRICS` of shape (...) and `CLASS_METRICS` of shape (..., class_count). A rate
        with a zero denominator is NaN.
    """
    total = true_counts.sum(-1, keepdims=True)
    sensitivity = _divide_or_nan(true_positives, true_counts)
    return {
        "accuracy": true_positives.sum(-1) / total[..., 0],
        "mean_class_accuracy": np.nanmean(sensitivity, -1),
        "sensitivity": sensitivity,
        "specificity": 1 - _divide_or_nan(predicted_counts - true_positives, total - true_counts),
        "precision": _divide_or_nan(true_positives, predicted_counts),
    }


def compute_metrics(labeled: LabeledPredictions) -> dict[str, Any]:
    """Return the accuracies, averaged over the splits, and per-class metrics, pooled over them."""
    if not len(labeled):
        return dict.fromkeys(ACCURACY_METRICS)
    splits = [
        _compute_confusion_rates(labeled.compute_confusion_matrix(labeled.split_indices == index))
        for index in np.unique(labeled.split_indices)
    ]
    values = {name: [split[name] for split in splits] for name in ACCURACY_METRICS}
    confusion = labeled.compute_confusion_matrix()
    pooled = _compute_confusion_rates(confusion)
    return {
        **{name: float(np.mean(values[name])) for name in ACCURACY_METRICS},
        **{
            f"{name}_std": float(np.std(values[name], ddof=1)) if len(splits) > 1 else None
            for name in ACCURACY_METRICS
        },
        "mean_confidence": float(labeled.confidences.mean()),
        "splits": [{name: float(split[name]) for name in ACCURACY_METRICS} for split in splits],
        "classes": {
            class_name: {
                "tested": int(confusion[index].sum()),
                **{name: to_json_values(pooled[name][index]) for name in CLASS_METRICS},
            }
            for index, class_name in enumerate(labeled.class_names)
        },
        "confusion": confusion.tolist(),
    }


def compute_decision_metrics(labeled: LabeledPredictions, decision: Decision) -> dict[str, Any]:
    """Return `alarm` if `decision` has a positive class, and `review` if it has that threshold."""
    metrics: dict[str, Any] = {}
    if decision.positive is not None:
        class_name = str(decision.positive)
        metrics["alarm"] = {"positive": class_name, "threshold": decision.probability_threshold}
        is_positive, probabilities = labeled.get_binary_targets(class_name)
        if is_positive.any() and not is_positive.all():
            from sklearn.metrics import average_precision_score, roc_auc_score

            metrics["alarm"].update(
                roc_area=float(roc_auc_score(is_positive, probabilities)),
                average_precision=float(average_precision_score(is_positive, probabilities)),
            )
    if decision.review and len(labeled):
        is_accepted = labeled.decision_confidences >= decision.review
        is_correct = labeled.is_correct[is_accepted]
        metrics["review"] = {
            "below": decision.review,
            "share_kept": float(is_accepted.mean()),
            "accuracy_kept": float(is_correct.mean()) if is_accepted.any() else None,
        }
    return metrics


def to_json_values(values: Any) -> Any:
    """Convert an array or a scalar to Python floats, with None for NaN."""
    return np.ma.masked_invalid(np.array(values, float)).tolist()


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_confusion_rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    return compute_rates(confusion.diagonal(), confusion.sum(1), confusion.sum(0))
