import pytest
import torch
import torch.nn.functional as F

from patchguide.encoders import VLAD, Fisher, Words
from patchguide.structures.features import Features
from tests.stats.helpers import make_blobs


@pytest.mark.parametrize("encoder_class", [Words, VLAD, Fisher])
@pytest.mark.parametrize("distinct_count", [1, 3])
def test_fewer_distinct_points_than_clusters_give_valid_embeddings(encoder_class, distinct_count):
    features = torch.eye(4)[:distinct_count, None].expand(-1, 5, -1)
    embeddings = encoder_class(50).fit(features)(features + 0.1)
    assert embeddings.isfinite().all()
    assert len(embeddings.unique(dim=0)) == distinct_count


def test_fisher_vector_matches_formula():
    features = make_blobs(600, 4, 1.5).view(3, 200, 8)
    fisher = Fisher(4, balance=False, counts=False).fit(features)
    means, weights = fisher.mixture.means, fisher.mixture.log_weights.exp()
    stds = (fisher.mixture.log_variances / 2).exp()
    expected = torch.zeros(2, 4, 8)
    for x in features[1]:
        densities = weights * torch.distributions.Normal(means, stds).log_prob(x).sum(1).exp()
        for k, posterior in enumerate(densities / densities.sum()):
            z = (x - means[k]) / stds[k]
            expected[0, k] += posterior * z / (200 * weights[k].sqrt())
            expected[1, k] += posterior * (z * z - 1) / (200 * (2 * weights[k]).sqrt())
    expected = F.normalize((expected.sign() * expected.abs().sqrt()).flatten(), dim=0)
    torch.testing.assert_close(fisher(features)[1], expected, atol=5e-3, rtol=0)


def test_words_and_vlad_match_formulas():
    features = make_blobs(600, 6, 1.5).view(3, 200, 8)
    words, vlad = Words(6).fit(features), VLAD(6, counts=False).fit(features)
    nearest = torch.cdist(features[0], words.kmeans.cluster_centers).argmin(1)
    torch.testing.assert_close(words(features)[0], nearest.bincount(minlength=6) / 200)
    for k, block in enumerate(vlad(features)[0].view(6, 8)):
        residual = (features[0, nearest == k] - vlad.kmeans.cluster_centers[k]).sum(0)
        assert F.cosine_similarity(block, residual.sign() * residual.abs().sqrt(), 0) > 0.999
    soft_words = Words(6, soft=True).fit(features)
    squared_distances = torch.cdist(features[0], soft_words.kmeans.cluster_centers).square()
    responsibilities = (squared_distances / (-2 * soft_words.temperature)).softmax(1)
    torch.testing.assert_close(soft_words(features)[0], responsibilities.mean(0), atol=5e-4, rtol=0)


@pytest.mark.parametrize("encoder_class", [Words, VLAD, Fisher])
@pytest.mark.parametrize("arguments", [{}, {"pyramid": 2}, {"position": "absolute"}], ids=str)
def test_embedding_depends_on_layout_only_with_position_or_pyramid(encoder_class, arguments):
    positions = torch.rand(1, 300, 2)
    values = (positions[..., :1] > 0.5) + 0.1 * torch.randn(1, 300, 3)
    positions = torch.cat([positions, 1 - positions])
    features = Features(values.expand(2, -1, -1), torch.ones(2, 300), lambda _: (positions, None))
    first, second = encoder_class(4, **arguments).fit(features)(features)
    assert bool((first - second).norm() > 0.2 * first.norm()) == bool(arguments)
