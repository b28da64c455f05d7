"""The linear SVM that is solved in blocks, against the one on the full kernel matrix."""

import pytest
import torch

from patchguide import Model, explain, load, save
from patchguide.classifiers import SVM, block_svm, svm
from patchguide.descriptors import Sift
from patchguide.encoders import Fisher
from patchguide.samplers import Even
from patchguide.structures.quantized import QuantizedMatrix
from tests.classifiers.helpers import make_labeled_blobs
from tests.helpers import compute_accuracy, make_striped_dataset


def quantize_rows(points):
    matrix = QuantizedMatrix(*points.shape, points.device)
    matrix[torch.arange(len(points))] = points
    return matrix


@pytest.mark.parametrize("C", [None, 0.003])
def test_block_solver_matches_exact_solver(C, monkeypatch):
    monkeypatch.setattr(block_svm, "BLOCK_SIZE", 128)
    torch.manual_seed(0)
    (points, labels), (queries, _) = make_labeled_blobs(600, 150), make_labeled_blobs(300, 150)
    exact, streamed = SVM(C=C).fit(points + 3, labels), SVM(C=C)
    streamed.fit(quantize_rows(points + 3), labels)
    actual, expected = streamed.decide(queries + 3), exact.decide(queries + 3)
    assert streamed.best_parameters == pytest.approx(exact.best_parameters, rel=0.01)
    assert (actual - expected).norm() < 0.1 * expected.norm()
    assert (actual.argmax(1) == expected.argmax(1)).float().mean() > 0.95
    assert streamed.validation.loss == pytest.approx(exact.validation.loss, rel=0.05)


def test_model_above_kernel_limit_fits_saves_and_loads(monkeypatch, tmp_path):
    monkeypatch.setattr(svm, "MAX_KERNEL_IMAGES", 20)
    monkeypatch.setattr(block_svm, "BLOCK_SIZE", 16)
    model = Model(Even(100), Sift(8), Fisher(4), SVM(), symmetry="auto")
    # 33 images leave a last block of one row.
    model.fit(*make_striped_dataset(11))
    assert model.classifier.dual_coefficients.numel() == 0
    images, labels = make_striped_dataset(4)
    assert compute_accuracy(model, images, labels) == 1
    save(model, tmp_path / "model.safetensors")
    restored = load(tmp_path / "model.safetensors")
    assert torch.equal(restored(images), model(images))
    assert explain(restored, images[:1])[0].votes.any()
