"""TIFF decoder: selects the pages that form one image, and interprets their channels."""

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from patchguide.data.decoded import (
    DecodedImage,
    apply_exif_orientation,
    check_pixel_count,
    remove_alpha,
    resolve_frame_index,
)
from patchguide.data.raster import ReductionFunction, decode_pillow_image
from patchguide.errors import InputError

FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
GRAY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
ASPECT_RATIO_TOLERANCE = 0.1


def decode_tiff(
    path: str, get_reduction_factor: ReductionFunction, frame: int | None
) -> DecodedImage:
    """Decode one frame of a TIFF file. Call it inside `enable_overrides`.

    Args:
        path: The file's path.
        get_reduction_factor: As for `decode_pillow_image`.
        frame: The frame index, required for a multi-frame file.

    Returns:
        The image at its full bit depth, without alpha.
    """
    with TiffFile(path) as file:
        top_level_pages = [page.aspage() for page in file.pages]
        pages = _select_full_resolution_pages(top_level_pages)
        page = pages[0]
        check_pixel_count(page.imagewidth, page.imagelength)
        series = max(file.series, key=lambda series: series.keyframe.shape == page.shape)
        page_count = series.size // page.size if series.keyframe.shape == page.shape else 1
        channel_count = series.sizes.get("channel", 1) if "C" not in page.axes else 1
        if channel_count == 3 and page.ndim == 2 and page_count >= len(pages):
            pixels = _read_channel_pages(series, frame)
        else:
            if 1 < channel_count <= page_count and frame is None:
                raise InputError(
                    f"the file is a stack of {channel_count} channels: save 1, or 3 as RGB, or "
                    "select one with data.frame=0"
                )
            frame_index = resolve_frame_index(frame, max(len(pages), page_count, page.imagedepth))
            if frame_index >= len(pages):
                raise InputError("all frames share one TIFF header: save them as separate files")
            page = pages[frame_index]
            check_pixel_count(page.imagewidth, page.imagelength)
            if _needs_pillow(page):
                if page not in top_level_pages:
                    raise InputError("the image in the SubIFD is not gray or RGB: export it as RGB")
                page_index = top_level_pages.index(page)
                return _decode_with_pillow(path, page, page_index, get_reduction_factor)
            pixels = _read_page(page)
        orientation = page.tags.valueof("Orientation")
        return DecodedImage.from_array(apply_exif_orientation(pixels, orientation))


def _select_full_resolution_pages(top_level_pages: list[TiffPage]) -> list[TiffPage]:
    """Drop masks, thumbnails and pyramid levels. The full image may be in a thumbnail's SubIFD."""
    candidates = list(top_level_pages)
    for page in top_level_pages:
        if page.subifds and (page.is_reduced or len(top_level_pages) == 1):
            candidates += [child.aspage() for child in page.pages or ()]
    pages = [page for page in candidates if not (page.is_reduced or page.is_mask)] or candidates
    # Many writers do not flag reduced pages. Each has its own size, and the image's aspect ratio.
    largest = max(pages, key=lambda page: page.imagewidth)
    is_pyramid = len({page.imagewidth for page in pages}) == len(pages) and all(
        page is largest or _is_reduced_copy(page, largest) for page in pages
    )
    return [largest] if is_pyramid else pages


def _is_reduced_copy(page: TiffPage, largest: TiffPage) -> bool:
    x_scale, y_scale = page.imagewidth / largest.imagewidth, page.imagelength / largest.imagelength
    is_small = 2 * page.imagewidth <= largest.imagewidth + 1
    return is_small and abs(y_scale / x_scale - 1) <= ASPECT_RATIO_TOLERANCE


def _read_channel_pages(series: TiffPageSeries, frame: int | None) -> np.ndarray:
    """Read one frame of an ImageJ or OME stack with a page for each of 3 channels, as (H, W, 3)."""
    page_indices = np.arange(series.size // series.keyframe.size).reshape(series.shape[:-2])
    page_indices = np.moveaxis(page_indices, series.axes.index("C"), -1).reshape(-1, 3)
    selected_indices = page_indices[resolve_frame_index(frame, len(page_indices))].tolist()
    if series.is_truncated:
        return np.dstack(list(series.asarray().reshape(-1, *series.shape[-2:])[selected_indices]))
    return np.dstack([series.asarray(key=index) for index in selected_indices])


def _get_photometric(page: TiffPage) -> int:
    """Return the photometric interpretation. As in libtiff, only a fax defaults to min-is-white."""
    is_missing = "PhotometricInterpretation" not in page.tags and not page.photometric
    is_fax = page.compression in FAX_COMPRESSIONS
    return PHOTOMETRIC.MINISBLACK if is_missing and not is_fax else page.photometric


def _needs_pillow(page: TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.PALETTE:
        return page.bitspersample <= 8
    # tifffile converts a JPEG-compressed page to RGB, and unlike Pillow can read a SubIFD.
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return not page.is_subifd
    return page.photometric not in GRAY_OR_RGB or page.bitspersample < 8


def _decode_with_pillow(
    path: str, page: TiffPage, page_index: int, get_reduction_factor: ReductionFunction
) -> DecodedImage:
    with Image.open(path) as file:
        file.seek(page_index)
        image = decode_pillow_image(file, path, get_reduction_factor, None)
    # Pillow's default is min-is-white, like that of tifffile.
    is_inverted = _get_photometric(page) != page.photometric
    return DecodedImage(~image.pixels, image.full_shape) if is_inverted else image


def _read_page(page: TiffPage) -> np.ndarray:
    """Read a page as (H, W, 1 or 3)."""
    pixels, photometric = page.asarray(), _get_photometric(page)
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return page.colormap.T[pixels]
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels)
    channel_count = pixels.shape[2]
    has_alpha = channel_count in (2, 4) and _is_alpha(pixels[..., -1], any(page.extrasamples))
    if channel_count not in (1, 3) and not has_alpha:
        raise InputError(
            f"the image has {channel_count} channels, and the last is not a transparency mask: "
            "save 1, or 3 as RGB"
        )
    color = pixels[..., :-1] if has_alpha else pixels
    if no_data_text := page.tags.valueof("GDAL_NODATA"):
        _fill_no_data(color, float(no_data_text.replace(",", ".")))
    if photometric == PHOTOMETRIC.MINISWHITE:
        color[:] = (2**page.bitspersample - 1 if pixels.dtype.kind == "u" else 0) - color
    return remove_alpha(pixels, EXTRASAMPLE.ASSOCALPHA in page.extrasamples)


def _is_alpha(channel: np.ndarray, is_declared: bool) -> bool:
    """Return whether `channel` is constant, or is declared as alpha and mostly opaque where not 0.

    The declaration is not sufficient, because libraries write it for any fourth channel.
    """
    peak = channel.max()
    if channel.min() == peak:
        return True
    is_mostly_opaque = 2 * np.count_nonzero(channel == peak) >= np.count_nonzero(channel)
    return bool(is_declared and float(peak) in (1, 255, 65535) and is_mostly_opaque)


def _fill_no_data(pixels: np.ndarray, no_data_value: float) -> None:
    """Replace missing samples in place by the smallest valid one, which preserves the range."""
    if pixels.dtype.kind == "f":
        # The tag is decimal text, often rounded to six digits.
        is_missing = np.isclose(pixels, np.float64(no_data_value), 1e-5, 0, equal_nan=True)
    else:
        is_missing = pixels == no_data_value
    if pixels.dtype == np.uint8:
        # In 8 bits, a saturated color has the same value in some of its channels.
        is_missing &= is_missing.all(2, keepdims=True)
    if is_missing.all():
        raise InputError(f"every pixel has the GDAL_NODATA value {no_data_value:g}")
    pixels[is_missing] = pixels[~is_missing].min()
