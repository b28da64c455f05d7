"""The decoders' result type, and the checks and conversions that they share."""

from dataclasses import dataclass

import numpy as np

from patchguide.errors import InputError

MAX_PIXEL_COUNT = 200_000_000
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap height and width."""
COLOR_TOLERANCE = 0.02
"""Colors that differ by at most this fraction of the full scale count as equal."""


@dataclass(frozen=True)
class DecodedImage:
    """A decoder's output.

    Attributes:
        pixels: (H, W, 1 or 3) in the file's dtype, with the EXIF orientation applied.
        full_shape: (H, W) before any downsampling.
        patient: The DICOM PatientID, or else the StudyInstanceUID, or None.
        patient_name: The DICOM PatientName, if there is no PatientID.
    """

    pixels: np.ndarray
    full_shape: tuple[int, int]
    patient: str | None = None
    patient_name: str | None = None

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> "DecodedImage":
        """Wrap a full-resolution (H, W) or (H, W, C) array."""
        return cls(np.atleast_3d(pixels), (pixels.shape[0], pixels.shape[1]))


def check_pixel_count(width: int, height: int) -> None:
    """Raise `InputError` if `width * height` exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise InputError(
            f"{width} × {height} pixels exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        )


def resolve_frame_index(frame: int | None, frame_count: int) -> int:
    """Select the frame to decode.

    Args:
        frame: The requested frame index. A single-frame file ignores it.
        frame_count: The number of frames or pages in the file.

    Returns:
        The frame index.

    Raises:
        InputError: The file has several frames, and `frame` is None or out of range.
    """
    if frame_count <= 1:
        return 0
    if frame is None:
        raise InputError(
            f"the file is a stack of {frame_count} pages or frames: save them as separate files, "
            "or select one with data.frame=0"
        )
    if frame >= frame_count:
        raise InputError(f"frame must be from 0 to {frame_count - 1} for this file, got {frame}")
    return frame


def remove_alpha(pixels: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """Composite an image on black, or on white if it is dark ink that black would hide.

    The color of a fully transparent pixel never affects the result. A constant alpha is dropped.

    Args:
        pixels: (H, W) or (H, W, C). With 2 or 4 channels, the last is alpha.
        is_premultiplied: Whether the color is already multiplied by alpha.

    Returns:
        (H, W, 1 or 3), in the dtype of `pixels`.
    """
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.shape[2] not in (2, 4):
        return pixels
    color, alpha = pixels[..., :-1], pixels[..., -1:]
    max_alpha = float(alpha.max())
    if alpha.min() == max_alpha:
        return color
    visible_colors = color[alpha[..., 0] > 0]
    full_scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else max_alpha
    peak = float(visible_colors.max())
    if peak - float(visible_colors.min()) <= COLOR_TOLERANCE * full_scale:
        color, is_dark_ink = color[..., :1], peak <= full_scale / 2
    else:
        is_dark_ink = (visible_colors <= COLOR_TOLERANCE * peak).all(1).mean() > 0.5
    # GIS software stores a mask of 0 and 1, or 0 and 255, in a channel of any dtype.
    coverage = alpha / np.float32(max_alpha if max_alpha in (1, 255) else full_scale)
    result = color * (coverage > 0 if is_premultiplied else coverage)
    if is_dark_ink:
        result = result + (1 - coverage) * full_scale
    if pixels.dtype.kind in "iu":
        result = np.rint(np.minimum(result, full_scale))
    return result.astype(pixels.dtype)


def apply_exif_orientation(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Transpose and flip an image into its display orientation.

    Args:
        pixels: (H, W, C), as stored.
        orientation: The EXIF Orientation value. Anything but 2 to 8 has no effect.

    Returns:
        A view of `pixels`, (H, W, C) or (W, H, C).
    """
    if orientation in TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
