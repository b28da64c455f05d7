import pytest
import torch
import torch.nn.functional as F
from kornia.filters import spatial_gradient

from patchguide import Images, ImageStatistics
from patchguide.network.image_statistics import compute_block_maps
from patchguide.ops.extrema import compute_extrema, locate_extrema
from patchguide.samplers import Even
from patchguide.structures.batches import BatchIterable
from tests.helpers import make_noise_image

EXTREMA_SHAPE = (3, 2, 2, 2)
"""Scale; box mean or center-surround; maximum or minimum; brightness or gradient."""


def test_extrema_match_pooling_each_image_separately():
    images = [make_noise_image(50, 71), make_noise_image(90, 53)]
    maps = compute_block_maps(Images.from_images(images))
    all_extrema = compute_extrema(*maps).view(2, *EXTREMA_SHAPE)
    all_positions = 4 * locate_extrema(*maps).view(2, *EXTREMA_SHAPE, 2)
    laplacian = torch.tensor([[0, -0.25, 0], [-0.25, 1, -0.25], [0, -0.25, 0]])[None, None]
    for image, extrema, positions in zip(images, all_extrema, all_positions, strict=True):
        for scale, size in enumerate((4, 8, 16)):
            means = 0.5 * F.avg_pool2d(image, size, 4)[0]
            center_surround = F.conv2d(means[None], laplacian, dilation=size // 4)
            expected = [[each.max(), -each.min()] for each in (means, center_surround)]
            torch.testing.assert_close(extrema[scale, ..., 0], torch.tensor(expected))
            row, column = divmod(int(means.argmax()), means.shape[1])
            assert positions[scale, 0, 0, 0].tolist() == [4 * column + size / 2, 4 * row + size / 2]
        magnitudes = spatial_gradient(image[None], "diff", normalized=False).norm(dim=2)[0] / 2
        max_magnitude = F.avg_pool2d(magnitudes, 4).max()
        torch.testing.assert_close(extrema[0, 0, 0, 1] ** 2, max_magnitude, rtol=0.01, atol=0)


@pytest.mark.parametrize("narrow_count", [4, 15, 30])
def test_extrema_thresholds_ignore_invalid_boxes(narrow_count):
    def make_image(height):
        return 0.5 + 0.02 * torch.randn(1, height, 90)

    def compute_features(images):
        batch = Images.from_images(images)
        return branch(batch, Even(5)(batch))[0].view(-1, *EXTREMA_SHAPE)

    # The largest center-surround box needs 48 pixels.
    images = [make_image(46 if index < narrow_count else 48) for index in range(30)]
    branch = ImageStatistics(mean_color=False)
    branch.fit(BatchIterable.from_batches([images], Images.from_images), Even(5))
    assert compute_features(images).max() < 0.02
    normal, defective = make_image(48), make_image(48)
    defective[:, 16:32, 32:48] += 0.45
    normal_features, defective_features = compute_features([normal, defective])
    assert normal_features.max() < 0.02
    assert defective_features[2, 0, 0, 0] > 0.1
    # A box that fits in no training image has no normal range, and never responds.
    assert bool(defective_features[2, 1, 0, 0] > 0.1) == (narrow_count < 30)
