import pytest
import torch

from patchguide import Model, Patches, explain
from patchguide.classifiers import SVM, LogLinear
from patchguide.descriptors import Sift
from patchguide.encoders import VLAD, Fisher, Histogram, Words
from patchguide.network.decision import compute_log_odds
from patchguide.samplers import Even
from tests.helpers import make_marked_dataset


def freeze_normalization(encoder, monkeypatch):
    """Make `encoder` reuse the normalizing factors of its next call in all later calls."""
    normalize_blocks, factors = encoder._normalize_blocks, []

    def apply_first_factors(blocks, *arguments):
        if not factors:
            factors.append((normalize_blocks(blocks, *arguments) / blocks.flatten(2)).nan_to_num())
        return blocks.flatten(2) * factors[0]

    monkeypatch.setattr(encoder, "_normalize_blocks", apply_first_factors)


@pytest.mark.parametrize(
    ("encoder", "classifier"),
    [
        (Histogram(3, position="none"), LogLinear()),
        (Words(40), SVM("rbf")),
        (VLAD(12), SVM()),
        (Fisher(12), SVM()),
    ],
    ids=["histogram", "words", "vlad", "fisher"],
)
def test_attributions_match_finite_differences_and_peak_on_pattern(
    encoder, classifier, monkeypatch
):
    descriptor = Sift(6 if isinstance(encoder, Histogram) else 24)
    model = Model(Even(400, [16, 24]), descriptor, encoder, classifier)
    model.fit(*make_marked_dataset(20, 96, 36)[:2])
    images, _, masks = make_marked_dataset(6, 96, 36)
    attributions = explain(model, images)
    peaks = torch.stack([attribution.map().argmax() for attribution in attributions])
    assert masks.flatten(1).gather(1, peaks[:, None]).float().mean() > 0.8

    attribution = attributions[0]

    def compute_target_log_odds(weights):
        patches = Patches(attribution.centres[None], attribution.sizes[None], weights[None])
        embeddings = model.network.branches(model.preparation(images[:1]), patches=[patches])
        return float(compute_log_odds(model.classifier(embeddings), attribution.target))

    if isinstance(encoder, VLAD | Fisher):
        # Their attributions are the gradient at fixed normalizing factors.
        freeze_normalization(encoder, monkeypatch)
        compute_target_log_odds(torch.ones(400))
    step = 0.002 * attribution.votes.sign()
    difference = compute_target_log_odds(1 + step) - compute_target_log_odds(1 - step)
    assert difference == pytest.approx(float(2 * step @ attribution.votes), rel=0.05)
