from functools import partial

import pytest

from patchguide.classifiers import SVM, LogLinear, Nearest
from tests.classifiers.helpers import make_histograms, make_labeled_blobs


@pytest.mark.parametrize("create_classifier", [SVM, LogLinear, partial(Nearest, "euclidean")])
def test_mean_confidence_matches_accuracy(create_classifier):
    (x, y), (queries, labels) = make_labeled_blobs(600), make_labeled_blobs(3000)
    confidence, predictions = create_classifier().fit(x, y)(queries).softmax(1).max(1)
    assert abs(confidence.mean() - (predictions == labels).float().mean()) < 0.05


@pytest.mark.parametrize("classifier_class", [SVM, LogLinear, Nearest])
def test_singleton_classes_and_identical_embeddings_give_finite_scores(classifier_class):
    pair = make_histograms(2)
    assert classifier_class().fit(pair, [0, 1])(pair).argmax(1).tolist() == [0, 1]
    assert classifier_class().fit(pair[:1].repeat(8, 1), [0, 1] * 4)(pair).isfinite().all()
