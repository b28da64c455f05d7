"""The torch estimators against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn import cluster, decomposition, ensemble, mixture

from patchguide.stats.forest import ExtraTrees
from patchguide.stats.kmeans import KMeans
from patchguide.stats.mixture import GaussianMixture
from patchguide.stats.pca import PCA, Moments
from tests.stats.helpers import make_blobs


@pytest.mark.parametrize(
    ("center_count", "center_std", "cluster_count"), [(10, 8, 10), (30, 2, 100), (1, 0, 50)]
)
def test_kmeans_inertia_matches_scikit_learn(center_count, center_std, cluster_count):
    points = make_blobs(5000, center_count, center_std) + 100
    kmeans = KMeans(cluster_count).fit(points)
    distances = torch.cdist(points.double(), kmeans.cluster_centers.double())
    reference = cluster.KMeans(cluster_count, random_state=0).fit(points.numpy())
    assert distances.amin(1).square().sum() < 1.02 * reference.inertia_
    assert (kmeans(points) == distances.argmin(1)).float().mean() > 0.99
    assert len(kmeans(points).unique()) == cluster_count


def test_gaussian_mixture_matches_scikit_learn():
    points = make_blobs(4000, 5, 2.5) * torch.linspace(0.5, 2, 8)
    actual = GaussianMixture(5, variance_regularization=0).fit(points)
    reference = mixture.GaussianMixture(5, covariance_type="diag", n_init=3, random_state=0)
    reference.fit(points.numpy())
    order = torch.cdist(torch.tensor(reference.means_).float(), actual.means).argmin(1)
    np.testing.assert_allclose(actual.means[order], reference.means_, atol=0.03)
    np.testing.assert_allclose(actual.log_variances[order].exp(), reference.covariances_, rtol=0.03)
    expected = reference.predict_proba(points.numpy())
    np.testing.assert_allclose(actual(points)[:, order], expected, atol=0.05)


def test_extra_trees_match_scikit_learn():
    points = torch.randn(2000, 5)
    labels = (points[:, :2] > 0).sum(1)
    reference = ensemble.ExtraTreesClassifier(
        4, max_depth=16, min_samples_leaf=20, class_weight="balanced", random_state=0
    )
    expected = reference.fit(points.numpy(), labels.numpy()).predict_proba(points.numpy())
    np.testing.assert_allclose(ExtraTrees(4).fit(points, labels)(points), expected, atol=1e-5)


def test_streamed_pca_matches_scikit_learn():
    rows = torch.randn(900, 12) @ torch.randn(12, 12) + 50
    pca = PCA(4, skipped_component_count=1).fit(map(Moments.from_rows, rows.split(200)))
    reference = decomposition.PCA(5).fit(rows.double().numpy())
    np.testing.assert_allclose(pca.explained_variance, reference.explained_variance_[1:], rtol=1e-4)
    np.testing.assert_allclose(pca(rows), reference.transform(rows.numpy())[:, 1:], atol=2e-3)
