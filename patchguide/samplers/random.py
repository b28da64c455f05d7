"""Uniformly random positions and sizes."""

from torch import Tensor

from patchguide.ops.indexing import sample_uniform
from patchguide.samplers.even import Even


class Random(Even):
    """Draws patches independently, once for all images. The arguments are those of `Even`.

    >>> import torch
    >>> Random(patches=100)(torch.rand(2, 1, 96, 96)).centres.shape
    torch.Size([2, 100, 2])
    """

    def generate_unit_samples(self, count: int) -> Tensor:
        return sample_uniform(self.seed, count, 3)
