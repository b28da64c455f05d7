from functools import partial

import numpy as np
import pytest
import torch

from patchguide import InputError
from patchguide.classifiers import Nearest
from patchguide.stats.divergences import HistogramDistortionDistance
from tests import literal
from tests.classifiers.helpers import GRID, make_histograms

FORMULAS = {
    "jeffrey": literal.compute_jeffrey_divergence,
    "hdm": partial(literal.compute_hdm, grid=GRID),
    "euclidean": torch.dist,
}


def compute_distance_matrix(distance, queries, references):
    return torch.tensor([[FORMULAS[distance](h, g) for g in references] for h in queries])


@pytest.mark.parametrize("sparsity", [0, 0.6, 0.97])
@pytest.mark.parametrize("distance", FORMULAS)
def test_neighbors_match_literal_formulas(distance, sparsity):
    references, queries = make_histograms(40, sparsity), make_histograms(9, min(sparsity, 0.6))
    expected = compute_distance_matrix(distance, queries.double(), references.double())
    labels = torch.arange(40) % 5
    nearest = Nearest(distance, sqrt=False, grid=GRID).fit(references.to_sparse(), labels)
    for count in (1, 3, 40):
        distances, indices = nearest.neighbours(queries.to_sparse(), count)
        np.testing.assert_allclose(distances, expected.sort().values[:, :count], atol=1e-5)
        np.testing.assert_allclose(distances, expected.gather(1, indices), atol=1e-5)
    assert nearest(queries.to_sparse()).argmax(1).tolist() == labels[expected.argmin(1)].tolist()


@pytest.mark.parametrize("sparsity", [0, 0.6, 0.97])
def test_hdm_lower_bound_is_valid_and_tight(sparsity):
    references, queries = make_histograms(30, sparsity), make_histograms(9)
    store = Nearest().fit(references, [0, 1] * 15).references
    bounds = HistogramDistortionDistance(store, queries.to_sparse(), GRID).compute_lower_bounds()
    distances = compute_distance_matrix("hdm", queries, references)
    assert (bounds <= distances + 1e-6).all()
    assert bounds.sum() > 0.7 * distances.sum()


def test_hdm_is_zero_on_equal_histograms_and_at_most_jeffrey():
    histograms, labels = make_histograms(12), [0, 1] * 6
    hdm = Nearest("hdm", grid=GRID).fit(histograms, labels).neighbours(histograms, 12)[0]
    jeffrey = Nearest().fit(histograms, labels).neighbours(histograms, 12)[0]
    assert hdm[:, 0].max() < 1e-9
    assert (hdm <= jeffrey + 1e-6).all()


def test_grid_must_match_histogram_length():
    with pytest.raises(InputError, match="grid must have 16 bins"):
        Nearest("hdm", grid=(4,)).fit(torch.rand(4, 16).softmax(1), [0, 1] * 2)
