"""The equations are those of Bai et al."""

import math

import pytest
import torch

from patchguide import Images
from patchguide.samplers import Even, Guided, GuidedPlus
from patchguide.samplers.guided import compute_cluster_moments, compute_modified_entropy
from tests.helpers import make_noise_image, make_striped_image


@pytest.mark.parametrize(("gamma", "theta"), [(1.0, None), (8.0, 0.2)])
def test_modified_entropy_matches_equation_1(gamma, theta):
    counts, labels = torch.randint(0, 4, (12, 7)).float(), torch.arange(12) % 3
    counts[labels > 0, 0] = 0
    entropies = compute_modified_entropy(counts, labels, gamma, theta)
    for cluster in range(7):
        image_entropy = class_entropy = 0.0
        for label in range(3):
            image_counts = counts[labels == label, cluster].tolist()
            total = sum(image_counts)
            image_entropy -= sum(n / total * math.log(n / total) for n in image_counts if n)
            if fraction := total / float(counts[:, cluster].sum()):
                class_entropy -= fraction * math.log(fraction)
        expected = image_entropy / 3 - gamma * max(class_entropy - (theta or math.log(3) / 2), 0)
        assert float(entropies[cluster]) == pytest.approx(expected, abs=1e-4)


def test_cluster_moments_match_equations_2_and_3():
    points, cluster_indices = torch.randn(60, 4), torch.randint(0, 3, (60,))
    means, covariances = compute_cluster_moments(points, cluster_indices, 3)
    for index in range(3):
        cluster = points[cluster_indices == index]
        mean = sum(cluster) / len(cluster)
        torch.testing.assert_close(means[index], mean)
        scatter = sum((x - mean).outer(x - mean) for x in cluster)
        torch.testing.assert_close(covariances[index], scatter / (len(cluster) - 1))


@pytest.mark.parametrize(("grid_size", "dimension"), [(3, 5), (8, 6)])
def test_saliency_and_patch_counts_match_equations_4_to_6(grid_size, dimension, monkeypatch):
    moments = []

    def record_moments(*arguments):
        # The caller modifies its copy in place.
        moments.append(compute_cluster_moments(*arguments))
        return compute_cluster_moments(*arguments)

    monkeypatch.setattr("patchguide.samplers.guided.compute_cluster_moments", record_moments)
    pixels = [make_noise_image(64 + 8 * (index % 3), 96) for index in range(12)]
    images = Images.from_images(pixels, [0, 1] * 6)
    sampler = Guided(137, grid=grid_size, components=dimension, clusters=6, neighbours=3, alpha=0.3)
    sampler.fit(images)
    means, covariances = moments[0]
    precisions = [
        (matrix + (0.05 * matrix.diag().mean() + 1e-6) * torch.eye(dimension)).inverse()
        for matrix in covariances
    ]
    cells, contrast = sampler.compute_cell_descriptors(images)
    saliencies = []
    for x in sampler.pca(cells[1]):
        distances = [
            math.sqrt((x - mean) @ precision @ (x - mean))
            for mean, precision in zip(means, precisions, strict=True)
        ]
        nearest = sorted(range(6), key=distances.__getitem__)[:3]
        terms = [math.exp(-0.3 * distances[i]) * math.exp(sampler.entropies[i]) for i in nearest]
        saliencies.append(sum(terms) / 3)
    expected = torch.tensor(saliencies)
    actual = sampler.compute_log_saliency(cells, contrast)[1].exp()
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
    x, y = (sampler(images).centres[1] / images.extent[1] * grid_size).long().T
    counts = (y * grid_size + x).bincount(minlength=grid_size**2)
    assert counts.sum() == 137
    assert ((counts - 137 * expected / expected.sum()).abs() < 1.001).all()


def test_guided_plus_saliency_is_uniform_unless_a_region_is_discriminative():
    images = torch.stack([make_noise_image(128, 128, stride=8) for _ in range(90)])
    labels = [index % 3 for index in range(90)]

    def fit_mean_saliency():
        sampler = GuidedPlus(clusters=24).fit(Images.from_images(images, labels))
        return sampler.saliency(images).mean(0)

    saliency = fit_mean_saliency()
    assert saliency.max() < 1.3 * saliency.mean()
    for image, label in zip(images, labels, strict=True):
        image[:, :52, 76:] += 1.5 * (make_striped_image(label, 52, 52) - 0.5)
    saliency = fit_mean_saliency()
    assert saliency[:3, 7:].mean() > 2 * saliency[4:7, 3:6].mean()


def test_guided_plus_with_zero_strength_equals_even():
    images = Images.from_images(torch.rand(6, 1, 70, 90), [0, 1] * 3)
    sampler = GuidedPlus(100, strength=0, clusters=5).fit(images)
    expected = Even(100, sampler.sizes)(images).centres
    torch.testing.assert_close(sampler(images).centres, expected, atol=1e-3, rtol=0)
