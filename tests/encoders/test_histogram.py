import pytest
import torch

from patchguide import Images
from patchguide.descriptors import Pixels
from patchguide.encoders import Histogram
from patchguide.samplers import Dense
from tests import literal
from tests.helpers import make_noise_image

PATCH_SIZES = (7, 11, 21, 31)


@pytest.mark.parametrize(
    ("component_count", "bin_count", "position", "channel_count"),
    [(6, 4, "absolute", 1), (4, 2, "none", 1), (7, 3, "none", 3), (10, 6, "absolute", 1)],
)
def test_bins_match_literal_implementation(component_count, bin_count, position, channel_count):
    images = [make_noise_image(*shape, channel_count) for shape in [(50, 70), (64, 48), (41, 41)]]
    batch, sampler = Images.from_images(images), Dense(PATCH_SIZES)
    descriptor = Pixels(component_count, samples=3000).fit(batch, sampler)
    features = descriptor(batch, sampler(batch))
    encoder = Histogram(bin_count, position=position).fit(features)
    bin_indices, histograms = encoder.assign_bins(features)[0], encoder(features)
    for index, image in enumerate(images):
        expected = literal.compute_bin_indices(
            image, PATCH_SIZES, descriptor.pca, bin_count, 1.5, position != "none"
        )
        actual = bin_indices[index][features.weights[index] > 0]
        assert (actual == expected).float().mean() >= 0.999
        bins, counts = actual.unique(return_counts=True)
        row_mask = histograms.indices()[0] == index
        assert histograms.indices()[1, row_mask].tolist() == bins.tolist()
        torch.testing.assert_close(histograms.values()[row_mask], counts / counts.sum())
