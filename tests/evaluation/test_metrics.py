import numpy as np
import pytest
from scipy.stats import binomtest, mannwhitneyu, sem

from patchguide import Decision
from patchguide.data.samples import Sample
from patchguide.evaluation import curves
from patchguide.evaluation.comparison import JobResult, compute_gap_to_best
from patchguide.evaluation.intervals import compute_confidence_intervals
from patchguide.evaluation.metrics import LabeledPredictions, compute_decision_metrics
from patchguide.evaluation.predictions import Prediction


def create_labeled_predictions(labels, probabilities_of_b, copy_count=1):
    """Return predictions of the classes a and b. Each row and its copies form one group."""
    rows = [
        Prediction(
            Sample("", label), 0, group_id, np.array([1 - p, p]), int(p > 0.5), max(p, 1 - p)
        )
        for group_id, (label, p) in enumerate(zip(labels, probabilities_of_b, strict=True))
    ]
    return LabeledPredictions.from_predictions(rows * copy_count, ["a", "b"])


@pytest.mark.parametrize("correct_count", [30, 40])
@pytest.mark.parametrize("copy_count", [1, 5])
def test_interval_is_wilson_interval_for_group_count(correct_count, copy_count):
    probabilities = [0.4] * correct_count + [0.6] * (40 - correct_count)
    labeled = create_labeled_predictions("a" * 40, probabilities, copy_count)
    intervals = compute_confidence_intervals(labeled)
    expected = binomtest(correct_count, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(intervals["accuracy"], expected, atol=0.012)
    np.testing.assert_allclose(intervals["sensitivity"][0], expected, atol=0.012)


def test_roc_area_equals_mann_whitney_statistic():
    generator = np.random.default_rng(0)
    scores = generator.random(200).round(1)
    is_positive = scores + generator.random(200) > 1.2
    labeled = create_labeled_predictions(np.where(is_positive, "b", "a"), scores)
    pair_count = is_positive.sum() * (~is_positive).sum()
    expected = mannwhitneyu(scores[is_positive], scores[~is_positive]).statistic / pair_count
    metrics = compute_decision_metrics(labeled, Decision("b"))
    assert metrics["alarm"]["roc_area"] == pytest.approx(expected)
    x, y = curves.compute_roc_curve(labeled, "b")
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(expected)


def test_precision_and_coverage_match_hand_computed_values():
    # The confidences are 0.9 (correct), 0.8 (wrong), 0.8 (correct) and 0.6 (correct).
    labeled = create_labeled_predictions("baba", [0.9, 0.8, 0.8, 0.4])
    coverage, accuracy = curves.compute_coverage_curve(labeled)
    np.testing.assert_allclose(coverage, [0, 1 / 4, 3 / 4, 1])
    np.testing.assert_allclose(accuracy, [1, 1, 2 / 3, 3 / 4])
    recall, precision = curves.compute_precision_recall_curve(labeled, "b")
    np.testing.assert_allclose(recall, [1, 1, 1 / 2, 0])
    np.testing.assert_allclose(precision, [1 / 2, 2 / 3, 1, 1])
    metrics = compute_decision_metrics(labeled, Decision("b", review=0.7))
    assert metrics["alarm"]["average_precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert metrics["review"] == pytest.approx(
        {"below": 0.7, "share_kept": 3 / 4, "accuracy_kept": 2 / 3}
    )


def test_gap_to_best_compares_only_jobs_with_same_splits():
    def create_job(splits_id, scores):
        splits = [{"mean_class_accuracy": score} for score in scores]
        metrics = {"splits_id": splits_id, "splits": splits, "mean_class_accuracy": np.mean(scores)}
        return JobResult("", {}, metrics, "")

    jobs = [create_job("x", [0.5, 0.6]), create_job("x", [0.6, 0.9]), create_job("y", [1.0, 1.0])]
    assert compute_gap_to_best(jobs[0], jobs) == pytest.approx((0.2, sem([0.1, 0.3])))
    assert compute_gap_to_best(jobs[1], jobs) == (0, 0)
