"""Decoders for photo formats: Pillow, with other libraries where it would lose bits."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

from patchguide.data.decoded import (
    TRANSPOSED_ORIENTATIONS,
    DecodedImage,
    apply_exif_orientation,
    check_pixel_count,
    remove_alpha,
    resolve_frame_index,
)
from patchguide.data.overrides import install_avif_hook
from patchguide.errors import InputError

ReductionFunction = Callable[[int, int], int]


def decode_pillow_image(
    image: Image.Image, path: str, get_reduction_factor: ReductionFunction, frame: int | None
) -> DecodedImage:
    """Decode one frame of a file that Pillow has opened. Call it inside `enable_overrides`.

    Args:
        image: The open file, not yet loaded.
        path: The file's path.
        get_reduction_factor: Maps (height, width) to the largest permitted integer downsampling
            factor. A decoder may downsample by less, or not at all.
        frame: The frame index, required for a multi-frame file.

    Returns:
        The image at its full bit depth, without alpha.
    """
    if image.format == "AVIF":
        install_avif_hook()
    width, height = image.size
    check_pixel_count(width, height)
    # Extra MPO frames are previews and depth maps. `decode_tiff` has selected a TIFF's page.
    frame_count = 1 if image.format in ("MPO", "TIFF") else getattr(image, "n_frames", 1)
    if frame_index := resolve_frame_index(frame, frame_count):
        image.seek(frame_index)
    pixels = _decode_high_bit_depth_color(image, path)
    if pixels is None:
        if (factor := get_reduction_factor(height, width)) > 1:
            image.draft(None, (width // factor, height // factor))
        pixels = convert_to_array(image)
    # Read the tag after loading: Pillow applies a TIFF's orientation on load, and removes the tag.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    full_shape = (width, height) if orientation in TRANSPOSED_ORIENTATIONS else (height, width)
    return DecodedImage(apply_exif_orientation(remove_alpha(pixels), orientation), full_shape)


def decode_heif(path: str, frame: int | None) -> DecodedImage:
    """Decode image `frame` of a HEIF file, at its full bit depth and without alpha."""
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise InputError("HEIC files need a package: pip install pillow-heif") from None

    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_pixel_count(*file.size)
    frame_index = resolve_frame_index(frame, len(file))
    image = file[frame_index] if len(file) > 1 else file
    return DecodedImage.from_array(remove_alpha(np.array(image), image.premultiplied_alpha))


def convert_to_array(image: Image.Image) -> np.ndarray:
    """Return (H, W) or (H, W, C) in gray or RGB, with any transparency as a last alpha channel."""
    if image.mode in ("P", "PA"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I"):
        pixels = np.asarray(image)
    else:
        pixels = np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
    if image.mode == "I" and image.format == "PPM":
        return pixels.astype(np.uint16)
    if "transparency" in image.info and image.mode not in ("LA", "RGBA"):
        is_visible = (np.atleast_3d(pixels) != image.info["transparency"]).any(2)
        return np.dstack([pixels, is_visible.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])
    return pixels


def _decode_high_bit_depth_color(image: Image.Image, path: str) -> np.ndarray | None:
    """Decode a multichannel image that Pillow would truncate to 8 bits. Return None for others."""
    if image.mode not in ("LA", "RGB", "RGBA") or image.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    codec, _, offset, arguments = image.tile[0]  # type: ignore[attr-defined]
    if codec == "ppm" and arguments[-1] > 255:
        values = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=offset)
        return values.reshape(image.height, image.width, 3) / np.float32(arguments[-1])
    if image.format == "JPEG2000" or ";16" in str(arguments):
        import imagecodecs

        return imagecodecs.imread(path, codec="png" if image.format == "PNG" else "jpeg2k")
    return None
