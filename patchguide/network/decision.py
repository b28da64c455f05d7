"""An alarm threshold for one class, and a confidence below which a prediction needs review."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from patchguide.classifiers.validation import CrossValidationResult
from patchguide.errors import ParameterError, format_list
from patchguide.structures.module import FittableModule
from patchguide.validation import check_float


class Decision(FittableModule):
    """Shifts calibrated logits (B, K), so that their argmax applies an alarm threshold.

    Args:
        positive: the class that raises an alarm.
        threshold: the probability from which that class is predicted.
        recall: instead of `threshold`, the recall to reach on the validation folds.
        review: the decision confidence below which a prediction is marked for review.
    """

    positive_index: int | None
    logit_threshold: float | None

    def __init__(
        self,
        positive: Any = None,
        threshold: float | None = None,
        recall: float | None = None,
        review: float | None = None,
    ) -> None:
        super().__init__()
        self.register_fitted_attributes("positive_index", "logit_threshold")
        self.positive = positive
        self.threshold, self.recall, self.review = (
            None if value is None else check_float(name, value, 1e-6, 1)
            for name, value in [("threshold", threshold), ("recall", recall), ("review", review)]
        )
        if threshold and recall:
            raise ParameterError("threshold and recall cannot both be set")
        if (threshold or recall) and positive is None:
            raise ParameterError("positive must name a class if threshold or recall is set")

    @property
    def probability_threshold(self) -> float | None:
        """The threshold in effect, if there is one."""
        return (
            None if self.logit_threshold is None else (1 + math.tanh(self.logit_threshold / 2)) / 2
        )

    def get_positive_index(self, classes: Sequence[Any]) -> int | None:
        """Return the index of the positive class in `classes`, if one is set."""
        if self.positive is None:
            return None
        names = [str(name) for name in classes]
        if str(self.positive) not in names:
            raise ParameterError(
                f"positive: there is no class {self.positive}; the classes are "
                f"{format_list(names, 20)}"
            )
        return names.index(str(self.positive))

    def fit(
        self, classes: Sequence[Any], validation: CrossValidationResult | None = None
    ) -> "Decision":
        """Resolve the positive class in `classes`, and for `recall` fit to `validation`."""
        self.positive_index = index = self.get_positive_index(classes)
        if self.threshold:
            self.logit_threshold = math.log(self.threshold / max(1 - self.threshold, 1e-7))
        elif self.recall and index is not None:
            if validation is None or not (is_positive := validation.labels == index).any():
                raise ParameterError(
                    f"recall needs at least 2 independent training images of {self.positive}"
                )
            log_odds = compute_log_odds(validation.scores[is_positive], index).sort().values
            # A new image falls below the k-th lowest of n with probability k / (n + 1).
            rank = math.floor((len(log_odds) + 1) * (1 - self.recall) + 1e-9)
            self.logit_threshold = float(log_odds[max(rank, 1) - 1]) - 1e-4
        return self

    def forward(self, scores: Tensor) -> Tensor:
        if self.threshold or self.recall:
            self.check_fitted()
        if self.positive_index is None or self.logit_threshold is None:
            return scores
        is_positive = torch.arange(scores.shape[1], device=scores.device) == self.positive_index
        best_other_score = scores.masked_fill(is_positive, -torch.inf).amax(1)
        margin = compute_log_odds(scores, self.positive_index) - self.logit_threshold
        return scores.where(~is_positive, (best_other_score + margin)[:, None])

    def mark_for_review(self, scores: Tensor) -> Tensor:
        """Apply `review`, as the `review` column of `predictions.csv` does.

        Args:
            scores: (B, K) the output of `model(images)`, which includes any alarm threshold.

        Returns:
            (B,) whether each prediction needs review; all False if `review` is not set.
        """
        return compute_decision_confidence(scores) < (self.review or 0)


def compute_decision_confidence(scores: Tensor) -> Tensor:
    """Return the largest softmax value (B,) of the thresholded `scores` (B, K).

    It is at most 0.5 at the alarm threshold. Without a threshold, it is the calibrated confidence.
    """
    return scores.softmax(1).amax(1)


def compute_log_odds(scores: Tensor, class_indices: Tensor | int) -> Tensor:
    """Return ln p / (1 − p) (B,) of one class, or of `class_indices` (B, 1), from logits (B, K)."""
    class_mask = torch.arange(scores.shape[1], device=scores.device) == class_indices
    return (scores * class_mask).sum(1) - scores.masked_fill(class_mask, -torch.inf).logsumexp(1)
