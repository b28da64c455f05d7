"""Read image files into tensors, at their full bit depth."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from patchguide.data.decoded import DecodedImage
from patchguide.data.overrides import enable_overrides, install_pillow_hook
from patchguide.data.raster import ReductionFunction, decode_heif, decode_pillow_image
from patchguide.errors import InputError
from patchguide.ops.color import to_float

RASTER_EXTENSIONS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".gif", ".avif", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".heic", ".heif"),
}
DICOM_EXTENSIONS = (".dcm", ".dic", ".dicom", ".ima")
SIDECAR_EXTENSIONS = (".txt", ".xml", ".json", ".csv")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
NO_DATA_THRESHOLD = 1e30
"""GIS software marks missing pixels with the largest float32."""
DECODE_OVERSAMPLING = 2
"""The minimum ratio of the decoded size to the model's input size, which limits aliasing."""


def is_image_file(path: str) -> bool:
    """Return whether `path` has an image extension, or is a DICOM file that holds an image."""
    extension = _get_extension(path)
    if extension in RASTER_EXTENSIONS:
        return True
    if extension not in DICOM_EXTENSIONS:
        # Scanners name DICOM files by a counter or a dotted UID, with no extension.
        has_numeric_name = not extension[1:].isalpha() or os.path.splitext(path)[0][-1:].isdigit()
        if not has_numeric_name or extension in SIDECAR_EXTENSIONS or not os.path.isfile(path):
            return False
        # A file without read permission is listed, so that decoding reports the error.
        if os.access(path, os.R_OK) and _detect_format(path) != "DICOM":
            return False
    from patchguide.data.dicom import is_non_image_object

    return not is_non_image_object(path)


def read_image(path: str | os.PathLike[str], frame: int | None = None) -> Tensor:
    """Read an image file in any supported format, with its EXIF orientation applied.

    Args:
        path: The file's path.
        frame: The index of the page or frame to read, required if the file has several.

    Returns:
        A (C, H, W) float tensor with 1 or 3 channels. Integers are divided by their dtype's
        maximum, and floats keep their stored values.

    Raises:
        InputError: The file is missing, corrupt, unsupported or above 200 megapixels.
    """
    return to_float(to_tensor(decode_image(os.fspath(path), frame=frame).pixels))


def to_tensor(pixels: np.ndarray) -> Tensor:
    """Copy an (H, W, C) array to a contiguous (C, H, W) tensor of the same dtype."""
    return torch.from_numpy(
        np.array(pixels.transpose(2, 0, 1), pixels.dtype.newbyteorder("="), order="C")
    )


def decode_image(
    path: str,
    get_downscale_factor: Callable[[int, int], float] | None = None,
    frame: int | None = None,
) -> DecodedImage:
    """Decode an image file, optionally at a reduced resolution. Thread-safe.

    Args:
        path: The file's path.
        get_downscale_factor: Maps (height, width) to the factor by which the model will downscale
            the image. If given, the image is downsampled by an integer factor of at most that
            value divided by `DECODE_OVERSAMPLING`.
        frame: The index of the page or frame to read, required if the file has several.

    Returns:
        The image, with (H, W, 1 or 3) pixels.

    Raises:
        InputError: The file is unreadable. The message is one line that starts with `path`.
    """

    def get_reduction_factor(height: int, width: int) -> int:
        if get_downscale_factor is None:
            return 1
        # The EXIF orientation may swap the axes, so the factor must suit both orders.
        factor = min(get_downscale_factor(height, width), get_downscale_factor(width, height))
        return int(factor / DECODE_OVERSAMPLING)

    install_pillow_hook()
    try:
        with enable_overrides():
            image = _decode_by_content(path, get_reduction_factor, frame)
        _check_pixel_values(image.pixels)
    # The decoding libraries raise arbitrary exception types for a corrupt file.
    except Exception as error:
        raise InputError(f"{path}: {_format_decode_error(error)}") from None
    height, width = image.pixels.shape[:2]
    factor = min(get_reduction_factor(height, width), height, width)
    return replace(image, pixels=_downsample_pixels(image.pixels, factor)) if factor > 1 else image


def _decode_by_content(
    path: str, get_reduction_factor: ReductionFunction, frame: int | None
) -> DecodedImage:
    """Select the decoder by the file's content. The extension only decides what is tried first."""
    file_format = None if _get_extension(path) in RASTER_EXTENSIONS else _detect_format(path)
    if file_format is None:
        try:
            with Image.open(path) as image:
                if image.format != "TIFF":
                    return decode_pillow_image(image, path, get_reduction_factor, frame)
        except UnidentifiedImageError:
            pass
        file_format = _detect_format(path)
    if file_format == "DICOM":
        from patchguide.data.dicom import decode_dicom

        return decode_dicom(path, frame)
    if file_format == "TIFF":
        from patchguide.data.tiff import decode_tiff

        return decode_tiff(path, get_reduction_factor, frame)
    if file_format == "HEIF":
        return decode_heif(path, frame)
    raise InputError("the file is empty, corrupt or not an image")


def _detect_format(path: str) -> str | None:
    """Return DICOM, TIFF or HEIF by the file's signature, or None for any other format."""
    with open(path, "rb") as file:
        header = file.read(132)
    # DICOM is first because its preamble may be a TIFF header. Without a preamble, a file starts
    # with a tag of group 2 or 8, which is too weak a signature without the extension.
    starts_with_tag = header[:2] in (b"\2\0", b"\x08\0")
    if header[128:] == b"DICM" or (starts_with_tag and _get_extension(path) in DICOM_EXTENSIONS):
        return "DICOM"
    if header[:4] in TIFF_SIGNATURES:
        return "TIFF"
    return "HEIF" if header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS else None


def _check_pixel_values(pixels: np.ndarray) -> None:
    kind = pixels.dtype.kind
    if kind == "c" or (kind == "f" and not (np.abs(pixels) < NO_DATA_THRESHOLD).all()):
        raise InputError("the image contains NaN, infinite, no-data or complex values")


def _downsample_pixels(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Average over blocks. uint8 is preserved; other dtypes become floats as in `read_image`."""
    planes = pixels.transpose(2, 0, 1)
    if pixels.dtype != np.uint8:
        planes = to_float(to_tensor(pixels)).numpy()
    return np.stack([np.asarray(Image.fromarray(plane).reduce(factor)) for plane in planes], 2)


def _get_extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _format_decode_error(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    detail = getattr(error, "strerror", None) or str(error).strip().split("\n")[0]
    return f"cannot read this image ({detail})"
