"""The range of the training images' values, and the detection of images on another scale."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from patchguide.errors import InputError
from patchguide.ops.color import to_float

MAX_RANGE_FACTOR = 4
"""Values this many times the training range outside it are taken to be on another scale."""


class IntensityRange(NamedTuple):
    """Statistics of the training images, on the scale of `to_float`."""

    low: float
    high: float
    """`low` and `high` are mapped to 0 and 1."""
    observed_min: float
    observed_max: float
    min_peak: float
    """The largest magnitude in the dimmest training image."""
    is_uint8: bool

    @staticmethod
    def from_statistics(statistics: Tensor, is_uint8: bool) -> "IntensityRange":
        """Summarize the training images' `compute_intensity_statistics`."""
        minima, maxima = statistics[:, 0], statistics[:, 1]
        if not (maxima - minima).isfinite().all():
            raise InputError("a training image contains NaN or infinite values")
        # A few images with a hot pixel must not set the scale of a high-bit-depth set.
        tail = 0 if is_uint8 else 0.1
        return IntensityRange(
            float(minima.quantile(tail, interpolation="lower")),
            float(maxima.quantile(1 - tail, interpolation="higher")),
            float(minima.min()),
            float(maxima.max()),
            float(maxima.maximum(-minima).where(maxima > minima, torch.inf).min()),
            is_uint8,
        )

    def describe_mismatch(self, minimum: float, maximum: float, mean: float) -> str | None:
        """Return why an image with these values cannot be used, if it cannot."""
        if not math.isfinite(maximum - minimum):
            return "it contains NaN or infinite values"
        span = self.high - self.low or 1
        # Dark 8-bit images are common, so those must be as dark as 12 bits stored in 16.
        min_peak = max(self.high, -self.low) / (12 if self.is_uint8 else 3)
        is_too_dim = max(maximum, -minimum) < min(min_peak, self.min_peak / 2.5)
        is_outside = not (self.is_uint8 and 0 <= minimum <= maximum <= 1) and (
            minimum < self.observed_min - MAX_RANGE_FACTOR * span
            or maximum > self.observed_max + MAX_RANGE_FACTOR * span
            or abs(mean - (self.low + self.high) / 2) > span
        )
        if minimum == maximum or not (is_outside or is_too_dim):
            return None
        return (
            f"its values range from {minimum:.3g} to {maximum:.3g} and the training images' from "
            f"{self.low:.3g} to {self.high:.3g}, with integers divided by their dtype's maximum: "
            "save it with the same bit depth and scale"
        )


def compute_intensity_statistics(pixels: Tensor, measure_chroma: bool = False) -> Tensor:
    """Return (B, 4) on the host: the minimum, maximum, mean and largest chroma of (B, C, H, W)."""
    pixels = pixels.detach() if pixels.dtype == torch.uint8 else to_float(pixels.detach())
    minima, maxima = pixels.amin((1, 2, 3)), pixels.amax((1, 2, 3))
    chroma = torch.zeros_like(minima)
    if measure_chroma and pixels.shape[1] == 3:
        chroma = (pixels.amax(1) - pixels.amin(1)).amax((1, 2))
    means = to_float(pixels[..., ::4, ::4]).mean((1, 2, 3))
    return torch.stack([to_float(minima), to_float(maxima), means, to_float(chroma)], 1).cpu()
