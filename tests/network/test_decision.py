import pytest
import torch

from patchguide import Decision
from patchguide.classifiers.validation import CrossValidationResult


def test_threshold_determines_argmax():
    scores = torch.randn(500, 4) * 2
    predictions = Decision("c", threshold=0.1).fit("abcd")(scores).argmax(1)
    best_other = scores.index_fill(1, torch.tensor([2]), -99).argmax(1)
    assert torch.equal(predictions, best_other.where(scores.softmax(1)[:, 2] < 0.1, 2))


def test_target_recall_holds_on_unseen_scores():
    scores, unseen_scores = torch.randn(2, 2000, 3)
    validation = CrossValidationResult(scores, torch.arange(2000) % 3, 0.0)
    predictions = Decision(1, recall=0.9).fit([0, 1, 2], validation)(unseen_scores).argmax(1)
    assert float((predictions == 1).float().mean()) == pytest.approx(0.9, abs=0.03)
