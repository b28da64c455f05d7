"""Dense patch projections by FFT, one image at a time so that its maps stay in cache."""

import torch
from numpy import ndarray, uintp
from torch import Tensor

from patchguide.ops.kernels.fft import transform_inputs
from patchguide.ops.kernels.jit import compile_kernel, to_array


def project_dense_patches(
    pixels: Tensor, axes: Tensor, mean: Tensor, sizes: tuple[int, ...], step: int
) -> Tensor:
    image_spectra, filter_spectra, bias, responses = transform_inputs(
        pixels, axes, mean, sizes, step
    )
    product = filter_spectra.new_empty(filter_spectra.shape[2:])
    images, filters, outputs, biases, products = map(
        to_array, (image_spectra, filter_spectra, responses, bias, product)
    )
    for image, output in zip(images, outputs, strict=True):
        for size_index, size_filters in enumerate(filters):
            _multiply_spectra(image, size_filters, biases, products)
            maps = to_array(torch.fft.ifft2(product, norm="forward"))
            _split_complex_maps(maps, step, size_index, output)
    return responses.flatten(1, 2)[:, : len(axes)]


@compile_kernel
def _multiply_spectra(image: ndarray, filters: ndarray, bias: ndarray, product: ndarray) -> None:
    for pair in range(len(product)):
        for y in range(uintp(product.shape[1])):
            for x in range(uintp(product.shape[2])):
                product[pair, y, x] = image[0, y, x] * filters[0, pair, y, x]
            for channel in range(1, len(image)):
                for x in range(uintp(product.shape[2])):
                    product[pair, y, x] += image[channel, y, x] * filters[channel, pair, y, x]
        product[pair, 0, 0] += bias[pair]


@compile_kernel
def _split_complex_maps(maps: ndarray, step: int, size_index: int, output: ndarray) -> None:
    for pair in range(len(maps)):
        for y in range(uintp(output.shape[3])):
            real, imaginary = output[pair, 0, size_index, y], output[pair, 1, size_index, y]
            # A constant step lets the loop vectorize.
            for x in range(uintp(len(real) if step == 1 else 0)):
                real[x], imaginary[x] = maps[pair, y, x].real, maps[pair, y, x].imag
            for x in range(uintp(0 if step == 1 else len(real))):
                value = maps[pair, y * uintp(step), x * uintp(step)]
                real[x], imaginary[x] = value.real, value.imag
