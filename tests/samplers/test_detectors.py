import pytest
import torch
import torch.nn.functional as F

from patchguide.samplers import DoG, Even, HarrisLaplace


@pytest.mark.parametrize("sigma", [2.5, 5.0, 10.0])
@pytest.mark.parametrize("detector_class", [DoG, HarrisLaplace])
def test_blob_is_detected_at_its_position_and_scale(detector_class, sigma):
    y, x = torch.meshgrid(torch.arange(128) + 0.5, torch.arange(150) + 0.5, indexing="ij")
    image = (((x - 90) ** 2 + (y - 54) ** 2) / (-2 * sigma**2)).exp()
    patches = detector_class(5, magnification=10)(image[None, None])
    assert (patches.centres[0, 0] - torch.tensor([90, 54])).norm() < 0.6 * sigma
    assert float(patches.sizes[0, 0]) / 10 == pytest.approx(sigma, rel=0.3)


def test_harris_detects_corners_and_not_edges():
    image = torch.zeros(1, 1, 160, 160)
    image[..., 30:130, 30:130] = 1
    patches = HarrisLaplace(20, threshold=0.01, magnification=1)(F.avg_pool2d(image, 5, 1, 2))
    is_valid = patches.weights[0] > 0
    corners = torch.tensor([[30.0, 30], [30, 130], [130, 30], [130, 130]])
    distances = torch.cdist(patches.centres[0, is_valid], corners)
    assert (distances.amin(0) < 8).all()
    assert (distances.amin(1) < 3 * patches.sizes[0, is_valid]).all()


@pytest.mark.parametrize("detector_class", [DoG, HarrisLaplace])
def test_detector_without_keypoints_falls_back_to_even(detector_class):
    image = torch.full((1, 1, 40, 40), 0.3)
    assert torch.equal(detector_class(30)(image).centres, Even(30)(image).centres)
