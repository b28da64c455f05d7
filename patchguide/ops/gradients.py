"""Image gradients and their orientation maps."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.geometry import pool_blocks
from patchguide.ops.integral import compute_integral_image
from patchguide.ops.linalg import safe_sqrt
from patchguide.ops.precision import EPSILON

ORIENTATION_BIN_COUNT = 8
QUANTIZATION_LEVELS = 1 << 13
"""Orientation maps are rounded to this fraction of the image's largest gradient magnitude."""
MIN_GRADIENT_MAGNITUDE = 1 / 16
"""Keeps the quantization coarse enough that rounding noise in a flat image stays zero."""
ENERGY_STRIDE = 4


def compute_central_differences(gray: Tensor) -> tuple[Tensor, Tensor]:
    """Return twice the gradient along x and along y of (B, C, H, W), with a replicated edge."""
    padded = F.pad(gray, (1, 1, 1, 1), mode="replicate")
    x = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return x, padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


@dispatch_to_kernels(cpu="cpu_sift")
def compute_orientation_integral(gray: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Split each gradient between its two nearest orientation bins, and integrate the maps.

    The maps are kornia's `get_gradient_histograms` with the first bin at 180°.

    Args:
        gray: (B, 1, H, W).
        stride: the size of the blocks over which the maps are summed first.

    Returns:
        The integral image (B, H // stride + 1, W // stride + 1, 8), and the gradient magnitude
        (B,) of one of its units.
    """
    x, y = compute_central_differences(gray)
    magnitude = safe_sqrt(x * x + y * y)
    unit = magnitude.detach().amax((1, 2, 3)).clamp_min(MIN_GRADIENT_MAGNITUDE)
    unit = unit / QUANTIZATION_LEVELS
    # The offset keeps the gradient of atan2 finite at the origin.
    angle = torch.atan2(y, x + (magnitude < 1e-6)) * (ORIENTATION_BIN_COUNT / (2 * math.pi))
    half_turn = ORIENTATION_BIN_COUNT // 2
    bins = torch.arange(-half_turn, half_turn, device=gray.device)[:, None, None]
    # The circular distance from `angle` to a bin is half_turn − | |angle − bin| − half_turn |.
    bin_weights = (((angle - bins).abs() - half_turn).abs() - (half_turn - 1)).clamp_min(0)
    maps = pool_blocks(bin_weights * magnitude, stride) / unit[:, None, None, None]
    return compute_integral_image(maps), unit / 2


def pool_gradient_magnitudes(table: Tensor, step: int) -> Tensor:
    """Sum the orientation integral `table` over all bins, in blocks of `step` entries."""
    corners = table[:, ::step, ::step].sum(3, dtype=table.dtype)
    strips = corners[:, 1:] - corners[:, :-1]
    return (strips[:, :, 1:] - strips[:, :, :-1]).float()


def compute_gradient_energy_moments(gray: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation (B, 2) of the gradient energy's position, in pixels.

    Args:
        gray: (B, 1, H, W).
        extent: (B, 2), each image's width and height.
    """
    dx, dy = compute_central_differences(gray.detach())
    energy = F.avg_pool2d(dx * dx + dy * dy, ENERGY_STRIDE)[:, 0]
    y, x = ((torch.arange(n, device=gray.device) + 0.5) * ENERGY_STRIDE for n in energy.shape[1:])
    width, height = (extent[:, :, None] - ENERGY_STRIDE / 2).unbind(1)
    is_valid = (x <= width)[:, None] & (y <= height)[..., None]
    # The noise of a plain background would otherwise outweigh a small object.
    noise = energy.masked_fill(~is_valid, torch.nan).flatten(1).nanmedian(1).values[:, None, None]
    energy = ((energy - 2 * noise).clamp_min(0) + 1e-3 * noise + EPSILON) * is_valid
    means, stds = [], []
    for positions, mass in ((x, energy.sum(1)), (y, energy.sum(2))):
        mass = mass / mass.sum(1, keepdim=True)
        means.append(mass @ positions)
        stds.append((mass * (positions - means[-1][:, None]).square()).sum(1).sqrt())
    return torch.stack(means, 1), torch.stack(stds, 1)
