"""Resizing and projecting square patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.geometry import crop_or_pad


@dispatch_to_kernels(cpu="cpu_pooling")
def resize_patches(pixels: Tensor, corners: Tensor, sizes: Tensor, output_size: int) -> Tensor:
    """Crop patches and resize them as `F.interpolate(mode="area")` does.

    Args:
        pixels: (B, C, H, W), whose bottom and right edges are replicated where a patch leaves it.
        corners: (B, N, 2), the integer (x, y) of each patch's top left pixel.
        sizes: (B, N) integers.
        output_size: the patches' size after resizing.

    Returns:
        (B, N, C, output_size, output_size).
    """
    # An extra row and column let the table be extrapolated linearly, which replicates the edge.
    padded = F.pad(F.pad(pixels, (0, 1, 0, 1), mode="replicate"), (1, 0, 1, 0))
    table = padded.double().cumsum(3).cumsum(2).flatten(2)
    steps = torch.arange(output_size, device=pixels.device) * sizes[..., None]
    starts = steps // output_size
    stops = (steps + sizes[..., None] + output_size - 1) // output_size
    x_lookups = _get_interval_lookups(corners[..., :1], starts, stops, pixels.shape[3])
    sums = 0.0
    for y, y_weight in _get_interval_lookups(corners[..., 1:], starts, stops, pixels.shape[2]):
        for x, x_weight in x_lookups:
            indices = (y[..., None] * padded.shape[3] + x[..., None, :]).flatten(1)
            values = table.gather(2, indices[:, None].expand(-1, table.shape[1], -1))
            weights = (y_weight[..., None] * x_weight[..., None, :])[:, None]
            sums = sums + values.unflatten(2, weights.shape[2:]) * weights
    return torch.as_tensor(sums).transpose(1, 2).to(pixels.dtype)


def _get_interval_lookups(
    origins: Tensor, starts: Tensor, stops: Tensor, length: int
) -> list[tuple[Tensor, Tensor]]:
    """Return (index, weight) pairs whose weighted cumulative sums give each interval's mean."""
    widths = (stops - starts).double()
    first, last = (origins + starts).clamp_max(length - 1), (origins + stops).clamp_max(length)
    overhang = (widths - (last - first)) / widths
    return [(first, -1 / widths), (last, 1 / widths - overhang), (last + 1, overhang)]


def create_patch_filters(basis: Tensor, size: int) -> Tensor:
    """Fold area resizing into `basis` (K, C, S, S), giving filters (K, C, size, size)."""
    identity = torch.eye(size, device=basis.device, dtype=basis.dtype)
    resizing = F.interpolate(identity[None], basis.shape[3], mode="area")[0]
    return resizing @ basis @ resizing.T


@dispatch_to_kernels(cpu="cpu_fft", cuda="fft")
def project_dense_patches(
    pixels: Tensor, axes: Tensor, mean: Tensor, sizes: tuple[int, ...], step: int
) -> Tensor:
    """Resize and project the patch at every grid position, as one filter for each size and axis.

    Args:
        pixels: (B, C, H, W).
        axes: (K, C S²), the projection of a flattened patch that is resized to S × S.
        mean: (C S²,), subtracted from each patch first.
        sizes: the patch sizes.
        step: the distance between the patches' top left corners.

    Returns:
        (B, K, sizes, rows, columns), on the grid of the smallest size. Entries of patches that
        leave the image are unspecified, except at the first row and column.
    """
    basis = reshape_axes(axes, pixels.shape[1])
    responses = []
    for size in sizes:
        shape = (max(0, length - min(sizes)) + size for length in pixels.shape[2:])
        filters = create_patch_filters(basis, size)
        responses.append(F.conv2d(crop_or_pad(pixels, *shape), filters, -(axes @ mean), step))
    return torch.stack(responses, 2)


def reshape_axes(axes: Tensor, channel_count: int) -> Tensor:
    """View `axes` (K, C S²) as (K, C, S, S)."""
    size = round((axes.shape[1] / channel_count) ** 0.5)
    return axes.view(-1, channel_count, size, size)
