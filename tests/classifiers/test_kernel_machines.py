from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from patchguide.classifiers import SVM, LogLinear, kernel_machine
from patchguide.stats.folds import create_class_balanced_order
from tests.classifiers.helpers import make_histograms, make_labeled_blobs


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_svm_matches_libsvm(kernel):
    (x, y), (queries, _) = make_labeled_blobs(), make_labeled_blobs(30)
    svm = SVM(kernel, C=0.5, gamma=0.1, degree=2, tolerance=1e-4).fit(x, y)
    reference = SVC(kernel=kernel, C=0.5, gamma=0.1, degree=2, coef0=1, tol=1e-6)
    for label in range(3):
        expected = reference.fit(x.numpy(), (y == label).numpy()).decision_function(queries.numpy())
        np.testing.assert_allclose(svm.decide(queries)[:, label], expected, atol=0.02)


@pytest.mark.parametrize("dimension", [10, 300])
def test_loglinear_matches_scikit_learn(dimension):
    (x, y), (queries, _) = make_labeled_blobs(80, dimension), make_labeled_blobs(30, dimension)
    actual = LogLinear(C=0.7, tolerance=1e-3).fit(x, y).decide(queries).softmax(1)
    reference = LogisticRegression(C=0.7, class_weight="balanced", tol=1e-9, max_iter=5000)
    expected = reference.fit(x.double().numpy(), y.numpy()).predict_proba(queries.numpy())
    np.testing.assert_allclose(actual, expected, atol=0.005)


@pytest.mark.parametrize("create_classifier", [SVM, LogLinear, partial(SVM, "rbf")])
def test_sparse_distributions_equal_dense_square_roots(create_classifier):
    histograms, queries, labels = make_histograms(30, 0.9), make_histograms(8), [0, 1, 2] * 10
    expected = create_classifier(sqrt=False).fit(histograms.sqrt(), labels)(queries.sqrt())
    actual = create_classifier().fit(histograms.to_sparse(), labels)(queries.to_sparse())
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("classifier_class", [SVM, LogLinear])
def test_validation_scores_do_not_leak_within_a_group(classifier_class):
    noise, labels = torch.randn(60, 200).repeat(2, 1), [0, 1] * 60
    validation = classifier_class().fit(noise, labels, groups=[*range(60)] * 2).validation
    assert (validation.scores.argmax(1) == validation.labels).float().mean() < 0.7


def test_imbalanced_classes_both_have_high_recall():
    def make_points(common_count, rare_count):
        labels = torch.tensor([0] * common_count + [1] * rare_count)
        return torch.randn(len(labels), 500) + 0.25 * labels[:, None], labels

    queries, labels = make_points(200, 200)
    is_correct = SVM().fit(*make_points(400, 12))(queries).argmax(1) == labels
    assert is_correct[labels == 1].float().mean() > 0.8
    assert is_correct[labels == 0].float().mean() > 0.8


def test_large_set_selects_c_on_a_subset_and_fits_on_all_rows(monkeypatch):
    # The informative dimension has little variance, so the largest candidate is the best.
    labels = torch.arange(120) % 2
    points = torch.cat([labels[:, None] + 0.1 * torch.randn(120, 1), 6 * torch.randn(120, 4)], 1)
    monkeypatch.setattr(kernel_machine, "MAX_SEARCH_IMAGES", 40)
    svm = SVM().fit(points, labels)
    subset = points[create_class_balanced_order(labels.tolist(), 0)[:40]]
    expected_c = max(SVM.C_GRID) / float(subset.var(0, correction=0).sum())
    assert svm.best_parameters == pytest.approx([expected_c], rel=1e-4)
    monkeypatch.undo()
    expected = SVM(C=svm.best_parameters[0]).fit(points, labels)(points)
    torch.testing.assert_close(svm(points), expected)
