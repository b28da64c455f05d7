"""The difference-of-Gaussians detector, after Lowe (2004)."""

from torch import Tensor

from patchguide.ops.filters import compute_hessian, max_pool_3x3
from patchguide.samplers.detector import KeypointSampler

EDGE_RATIO = 10


class DoG(KeypointSampler):
    """Blobs: extrema of the difference of Gaussians over position and scale, excluding edges.

    The arguments are those of `KeypointSampler`.

    >>> import torch
    >>> DoG(patches=20)(torch.rand(2, 1, 64, 64)).weights.shape
    torch.Size([2, 20])
    """

    def compute_response(self, levels: Tensor) -> Tensor:
        differences = levels[:, 1:] - levels[:, :-1]
        magnitudes = differences.abs()
        maxima, responses = max_pool_3x3(magnitudes), magnitudes[:, 1:-1]
        maxima = maxima[:, :-2].maximum(maxima[:, 1:-1]).maximum(maxima[:, 2:])
        xx, yy, xy = compute_hessian(differences[:, 1:-1])
        bound = (xx * yy).sub_(xy.square_()).mul_((EDGE_RATIO + 1) ** 2 / EDGE_RATIO)
        # `sign` replaces comparisons, which are several times slower on a CPU.
        is_blob = bound.sub_(xx.add_(yy).square_()).sign_().relu_()
        return (responses - maxima).sign_().add_(1).mul_(is_blob).mul_(responses)
