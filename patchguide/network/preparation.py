"""Preprocessing: cropping, resizing, and scaling values to the range 0 to 1."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.errors import InputError, ParameterError
from patchguide.network.intensity import IntensityRange, compute_intensity_statistics
from patchguide.ops.color import EQUAL_WEIGHTS, to_float, to_grayscale
from patchguide.ops.precision import disable_autocast
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images, ShapeGroups, stack_by_shape, validate_batch
from patchguide.structures.module import FittableModule
from patchguide.validation import check_bool, check_choice, check_float, check_int

MIN_AUTO_SIZE, MAX_AUTO_SIZE = 64, 256
RESIZE_TOLERANCE = 1.15
"""With `size="auto"`, an image within this factor of the target size is not resized."""
MIN_EDGE_LENGTH = 16
MAX_ASPECT_RATIO = 16
MIN_CHROMA = 0.006
RawImages = Tensor | Sequence[Tensor] | ShapeGroups


class Preparation(FittableModule):
    """Crops and resizes images, and maps the training images' range of values to [0, 1].

    Args:
        size: the target size in pixels. `"auto"` is the training images' median, within 64 to 256.
        scale: what `size` measures: the square root of the `area`, the `longest` edge, the
            `height`, or both edges (`square`).
        crop: the region to keep, as (left, top, right, bottom) in fractions of the image.
        grayscale: discard color. Otherwise it is kept if any training image has it.
        stretch: `False` leaves 8-bit images on their scale of 0 to 255, as pretrained networks
            expect. Other images are always scaled by the training images' range.

    >>> images = [torch.rand(3, 300, 400), torch.rand(1, 50, 50)]
    >>> Preparation(size=128, scale="longest").fit([images])(images).shapes
    [(96, 128), (128, 128)]
    """

    intensity_range: Sequence[Any]
    """The fields of an `IntensityRange`."""
    channel_count: int
    target_size: int
    gray_weights: Sequence[float]
    """The channel weights of `Images.grey` in a color batch."""
    device_marker: Tensor

    def __init__(
        self,
        size: int | str = "auto",
        scale: str = "area",
        crop: Sequence[float] | None = None,
        grayscale: bool = False,
        stretch: bool = True,
    ) -> None:
        super().__init__()
        self.register_fitted_attributes(
            "intensity_range", "channel_count", "target_size", "gray_weights"
        )
        self.register_buffer("device_marker", torch.empty(0), persistent=False)
        self.size = size if size == "auto" else check_int("size", size, 8, 4096)
        self.scale = check_choice("scale", scale, ["area", "longest", "height", "square"])
        self.crop = None if crop is None else _check_crop(crop)
        self.grayscale = check_bool("grayscale", grayscale)
        self.stretch = check_bool("stretch", stretch)

    @property
    def is_uint8(self) -> bool:
        """Whether every training image was uint8."""
        return IntensityRange(*self.intensity_range).is_uint8

    @property
    def max_target_size(self) -> int:
        """An upper bound on `target_size` that is known before `fit`."""
        return MAX_AUTO_SIZE if isinstance(self.size, str) else self.size

    def fit(self, images: Any) -> "Preparation":
        """Fit to a batch as `forward` takes it, or to a list or `BatchIterable` of batches."""

        def measure_stacks(batch: RawImages) -> list[tuple[Tensor, list[float], bool]]:
            return [
                (
                    compute_intensity_statistics(stack, not self.grayscale),
                    [self._get_reference_size(*stack.shape[2:])] * len(stack),
                    stack.dtype == torch.uint8,
                )
                for stack in map(self._crop_stack, stack_by_shape(batch).stacks)
            ]

        results = BatchIterable.from_batches(images, measure_stacks)
        parts, sizes, is_uint8 = zip(*(row for rows in results for row in rows), strict=True)
        intensities = torch.cat(parts)
        intensity_range = IntensityRange.from_statistics(intensities, all(is_uint8))
        if intensity_range.is_uint8 and not self.stretch:
            intensity_range = intensity_range._replace(low=0.0, high=1.0)
        self.intensity_range = list(intensity_range)
        min_chroma = MIN_CHROMA * (intensity_range.high - intensity_range.low)
        self.channel_count = 3 if intensities[:, 3].max() > min_chroma else 1
        # Channels may be stains or bands, and luma would all but ignore the third.
        self.gray_weights = list(EQUAL_WEIGHTS)
        median_size = round(statistics.median(size for part in sizes for size in part))
        auto_size = min(max(median_size, MIN_AUTO_SIZE), MAX_AUTO_SIZE)
        self.target_size = auto_size if isinstance(self.size, str) else self.size
        return self

    @disable_autocast
    def forward(self, images: RawImages) -> Images:
        """Prepare a (B, C, H, W) tensor or a list of (C, H, W), of any dtype and on any device."""
        self.check_fitted()
        if isinstance(images, Tensor):
            batch = Images(self._prepare_stack(validate_batch(images)))
        else:
            stacks, indices = stack_by_shape(images)
            batch = Images.from_groups(ShapeGroups([*map(self._prepare_stack, stacks)], indices))
        batch.gray_weights = self.gray_weights
        return batch

    def find_out_of_range_images(self, images: RawImages) -> dict[int, str]:
        """Map the index of each image on another scale than the training images to the reason."""
        intensity_range, errors = IntensityRange(*self.intensity_range), {}
        for stack, indices in zip(*stack_by_shape(images), strict=True):
            if intensity_range.is_uint8 and stack.dtype == torch.uint8:
                continue
            rows = compute_intensity_statistics(self._crop_stack(stack)).tolist()
            for index, row in zip(indices, rows, strict=True):
                if error := intensity_range.describe_mismatch(*row[:3]):
                    errors[index] = error
        return errors

    def validate_intensity_range(self, images: RawImages, image_ids: Sequence[int]) -> None:
        """Raise an error for the first out-of-range image, named by its entry in `image_ids`."""
        if errors := self.find_out_of_range_images(images):
            raise InputError(f"image {image_ids[min(errors)]}: {errors[min(errors)]}")

    def get_downscale_factor(self, height: int, width: int) -> float:
        """Return the factor by which an image of this shape is reduced to the target size."""
        return self._get_reference_size(*self._get_cropped_shape(height, width)) / self.target_size

    def get_min_downscale_factor(self, height: int, width: int) -> float:
        """Return a lower bound on `get_downscale_factor` that is known before `fit`."""
        size = self._get_reference_size(*self._get_cropped_shape(height, width))
        return size / self.max_target_size

    def get_output_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width to which an image of this shape is cropped and resized."""
        size = self.target_size
        if self.scale == "square":
            return size, size
        factor = self.get_downscale_factor(height, width)
        if self.size == "auto" and 1 / RESIZE_TOLERANCE <= factor <= RESIZE_TOLERANCE:
            factor = 1
        height, width = (
            min(max(round(length / factor), min(size, MIN_EDGE_LENGTH)), size * MAX_ASPECT_RATIO)
            for length in self._get_cropped_shape(height, width)
        )
        return height, width

    def _get_reference_size(self, height: int, width: int) -> float:
        if self.scale == "area":
            return math.sqrt(height * width)
        sizes = {"longest": max(height, width), "height": height, "square": min(height, width)}
        return sizes[self.scale]

    def _get_crop_slices(self, height: int, width: int) -> tuple[slice, slice]:
        x0, y0, x1, y1 = self.crop or (0, 0, 1, 1)
        return (
            slice(math.floor(y0 * height), math.ceil(y1 * height)),
            slice(math.floor(x0 * width), math.ceil(x1 * width)),
        )

    def _get_cropped_shape(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self._get_crop_slices(height, width)
        return rows.stop - rows.start, columns.stop - columns.start

    def _crop_stack(self, stack: Tensor) -> Tensor:
        return stack[(..., *self._get_crop_slices(*stack.shape[2:]))] if self.crop else stack

    def _prepare_stack(self, stack: Tensor) -> Tensor:
        shape, (low, high) = self.get_output_shape(*stack.shape[2:]), self.intensity_range[:2]
        device = self.device_marker.device
        if stack.dtype == torch.float64:
            stack = stack.float()
        pixels = to_float(self._crop_stack(stack).to(device, non_blocking=device.type == "cuda"))
        if self.channel_count == 1:
            pixels = to_grayscale(pixels)
        if pixels.shape[2:] != shape:
            pixels = F.interpolate(pixels, shape, mode="bilinear", antialias=True)
        if (low, high) != (0, 1):
            pixels = (pixels - low) / (high - low or 1)
        return pixels.expand(-1, self.channel_count, -1, -1).contiguous()


def _check_crop(crop: Any) -> tuple[float, ...]:
    rule = "crop must be [left,top,right,bottom] in fractions of the image, such as [0.1,0,0.9,1]"
    if isinstance(crop, str) or not isinstance(crop, Sequence) or len(crop) != 4:
        raise ParameterError(f"{rule}, got {crop!r}")
    x0, y0, x1, y1 = (check_float(f"crop[{index}]", edge) for index, edge in enumerate(crop))
    if not (x0 < x1 <= 1 and y0 < y1 <= 1):
        raise ParameterError(f"{rule}, got {list(crop)}")
    return x0, y0, x1, y1
