"""The normalization of Fisher vectors and VLAD."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.precision import EPSILON

ROOT_SOFTENING, BALANCE_SOFTENING = 1e-3, 0.05
"""Both steps are softened near zero, where they would amplify rounding errors."""


@dispatch_to_kernels(cpu="cpu_statistics")
def normalize_blocks(blocks: Tensor, balance: bool, detach_norms: bool) -> Tensor:
    """Apply the signed square root, intra-normalization and L2 normalization.

    Args:
        blocks: (B, R, K, T).
        balance: whether to bring the K blocks to similar norms.
        detach_norms: whether the normalizing factors are constants to autograd.

    Returns:
        (B, R, K × T), with rows of unit norm.
    """
    magnitudes = (blocks.detach() if detach_norms else blocks).abs()
    scale = (magnitudes + ROOT_SOFTENING * magnitudes.mean((2, 3), keepdim=True) + EPSILON).rsqrt()
    squares = torch.linalg.vector_norm(magnitudes * scale, dim=3, keepdim=True).square()
    block_scale = torch.ones_like(squares)
    if balance:
        block_scale = (squares + BALANCE_SOFTENING * squares.mean(2, True) + EPSILON).rsqrt()
    totals = (squares * block_scale.square()).sum(2, keepdim=True)
    return (blocks * scale * (block_scale * (totals + EPSILON).rsqrt())).flatten(2)
