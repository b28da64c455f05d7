"""Dense patch projections by FFT."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.patches import create_patch_filters, reshape_axes

FFT_SIZE_MULTIPLE = 16


def project_dense_patches(
    pixels: Tensor, axes: Tensor, mean: Tensor, sizes: tuple[int, ...], step: int
) -> Tensor:
    image_spectra, filter_spectra, bias, responses = transform_inputs(
        pixels, axes, mean, sizes, step
    )
    for size_index, filters in enumerate(filter_spectra):
        product = (image_spectra[:, :, None] * filters).sum(1)
        product[..., 0, 0] += bias
        maps = torch.fft.ifft2(product, norm="forward")[..., ::step, ::step]
        maps = torch.view_as_real(maps[..., : responses.shape[4], : responses.shape[5]])
        responses[:, :, :, size_index] = maps.movedim(4, 2)
    return responses.flatten(1, 2)[:, : len(axes)]


def transform_inputs(
    pixels: Tensor, axes: Tensor, mean: Tensor, sizes: tuple[int, ...], step: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the images' spectra, the filters' spectra and biases, and the empty responses."""
    grid_shape = [max(0, n - min(sizes)) // step + 1 for n in pixels.shape[2:]]
    height, width = (
        -(-max(n, *sizes) // FFT_SIZE_MULTIPLE) * FFT_SIZE_MULTIPLE for n in pixels.shape[2:]
    )
    spectra, bias = _compute_filter_spectra(axes, mean, pixels.shape[1], sizes, height, width)
    responses = pixels.new_empty(len(pixels), len(bias), 2, len(sizes), *grid_shape)
    return torch.fft.fft2(crop_or_pad(pixels, height, width)), spectra, bias, responses


@lru_cache(maxsize=16)
def _compute_filter_spectra(
    axes: Tensor, mean: Tensor, channel_count: int, sizes: tuple[int, ...], height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Return the spectra (sizes, C, pairs, height, width), and the biases (pairs,).

    Two real filters share one complex transform, which is twice as fast as two real transforms.
    """
    axes = F.pad(axes, (0, 0, 0, len(axes) % 2))
    spectra = []
    for size in sizes:
        filters = create_patch_filters(reshape_axes(axes, channel_count), size).transpose(0, 1)
        # Taking the inverse transform of the filters turns the product into a correlation.
        pairs = torch.complex(filters[:, 0::2], filters[:, 1::2])
        spectra.append(torch.fft.ifft2(pairs, (height, width)))
    return torch.stack(spectra), torch.view_as_complex(-(axes @ mean).view(-1, 2))
