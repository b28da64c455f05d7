"""The Harris-Laplace detector, after Mikolajczyk and Schmid (2004)."""

import torch
from torch import Tensor

from patchguide.ops.filters import compute_hessian, gaussian_blur, max_pool_3x3
from patchguide.ops.gradients import compute_central_differences
from patchguide.samplers.detector import LEVEL_COUNT, SIGMAS, KeypointSampler


class HarrisLaplace(KeypointSampler):
    """Corners: maxima of det − 0.05 tr² at each scale where the Laplacian peaks over scale.

    The response is the fourth root of that measure, so that it is proportional to the contrast.
    The arguments are those of `KeypointSampler`.

    >>> HarrisLaplace(patches=20)(torch.rand(2, 1, 64, 64)).weights.shape
    torch.Size([2, 20])
    """

    def compute_response(self, levels: Tensor) -> Tensor:
        variances = levels.new_tensor(SIGMAS[: LEVEL_COUNT + 2]).square()[:, None, None]
        # The differentiation scale is one level finer than the integration scale.
        x, y = compute_central_differences(levels[:, :LEVEL_COUNT])
        products = torch.cat([x * x, y * y, x * y], 1)
        xx, yy, xy = gaussian_blur(products, SIGMAS[1 : LEVEL_COUNT + 1] * 3).chunk(3, 1)
        harris = (xx * yy).sub_(xy.square()).sub_((xx + yy).square_(), alpha=0.05)
        harris.mul_((variances[:LEVEL_COUNT] / 4).square())
        xx, yy, _ = compute_hessian(levels[:, : LEVEL_COUNT + 2])
        laplacian = xx.add_(yy).abs_().mul_(variances)
        is_peak = laplacian[:, 1:-1] >= laplacian[:, :-2].maximum(laplacian[:, 2:])
        is_peak &= harris >= max_pool_3x3(harris)
        return harris.clamp_min_(0).sqrt_().sqrt_().mul_(is_peak)
