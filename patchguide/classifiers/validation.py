"""Cross-validation folds, and the scores that training images get while held out."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.stats.folds import assign_folds
from patchguide.stats.softmax import compute_balanced_sample_weights

FOLD_COUNT = 5
TRAIN_ONLY_FOLD = -1
MAX_CLASS_LOSS_INCREASE = 0.3
"""For scale, confusing two classes completely costs ln 2."""


@dataclass(frozen=True)
class CrossValidationResult:
    """Calibrated held-out `scores` (N, K), their `labels` (N,), and the balanced log `loss`."""

    scores: Tensor
    labels: Tensor
    loss: float

    def compute_class_accuracies(self) -> list[float]:
        """Return the accuracy on each class that has held-out images."""
        is_correct = (self.scores.argmax(1) == self.labels).float()
        counts = self.labels.bincount()
        correct_counts = is_correct.new_zeros(len(counts)).index_add_(0, self.labels, is_correct)
        return (correct_counts / counts)[counts > 0].tolist()

    def is_better_than(self, other: "CrossValidationResult") -> bool:
        """Return whether the loss is lower on the same images, and no class is clearly worse."""
        class_count = self.scores.shape[1]
        # Too few images, or a loss near chance, are no evidence either way.
        max_loss = min(other.loss, 0.9 * math.log(class_count))
        if len(self.labels) < FOLD_COUNT * class_count or not self.loss < max_loss:
            return False
        increases = other.scores.log_softmax(1) - self.scores.log_softmax(1)
        increases = increases.gather(1, self.labels[:, None])[:, 0]
        class_masks = F.one_hot(self.labels).T.float()
        counts = class_masks.sum(1).clamp_min(1)
        means = class_masks @ increases / counts
        errors = (class_masks @ (increases - means[self.labels]).square()).sqrt() / counts
        return not ((means > MAX_CLASS_LOSS_INCREASE) & (means > 3 * errors)).any()


def create_folds(labels: list[int], groups: Sequence[Hashable] | None, seed: int) -> list[int]:
    """Return each item's fold, or `TRAIN_ONLY_FOLD` if its class would lie in a single fold."""
    # A fold that holds out only some of the classes would bias the fit toward the others.
    fold_count = min(FOLD_COUNT, max(2, *Counter(labels).values()))
    folds = assign_folds(labels, groups, fold_count, seed)
    folds_by_class: dict[int, set[int]] = {}
    for label, fold in zip(labels, folds, strict=True):
        folds_by_class.setdefault(label, set()).add(fold)
    group_ids = range(len(labels)) if groups is None else groups
    pairs = zip(group_ids, labels, strict=True)
    train_only_ids = {group_id for group_id, label in pairs if len(folds_by_class[label]) == 1}
    return [
        TRAIN_ONLY_FOLD if group_id in train_only_ids else fold
        for group_id, fold in zip(group_ids, folds, strict=True)
    ]


def compute_fold_weights(labels: Tensor, folds: Tensor) -> Tensor:
    """Return balanced sample weights (F + 1, N): without each of F folds, then with all rows."""
    is_trained = folds != torch.arange(int(folds.max()) + 2, device=folds.device)[:, None]
    return is_trained * compute_balanced_sample_weights(labels, int(labels.max()) + 1)
