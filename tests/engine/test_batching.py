import pytest
import torch

from patchguide.engine.batching import ShapeBatchSampler


@pytest.mark.parametrize("batch_size", [1, 5, 64, 512])
def test_batches_contain_each_image_once_with_bounded_padding(batch_size):
    shapes = torch.tensor([[16, 256], [256, 16], [64, 64], [500, 500]])[torch.randint(4, (700,))]
    order, max_pixel_count = torch.randperm(700).tolist(), batch_size * 64 * 64
    batches = list(
        ShapeBatchSampler(order, lambda i: tuple(shapes[i].tolist()), batch_size, max_pixel_count)
    )
    assert sorted(index for batch in batches for index in batch) == sorted(order)
    for batch in batches:
        assert len(batch) <= batch_size
        assert len(batch) == 1 or len(batch) * shapes[batch].amax(0).prod() <= max_pixel_count
