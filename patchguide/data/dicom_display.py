"""The DICOM display pipeline (PS3.3 C.11): from stored values to what a viewer shows.

pydicom's lookup functions are not used: they wrap indices above 255 in tables with 8-bit entries,
reject 12-bit Modality LUTs, and do not return their output range.
"""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from patchguide.errors import InputError

HOUNSFIELD_RANGE = (-1024, 3071)
XA_XRF_SOP_CLASSES = [f"1.2.840.10008.5.1.4.1.1.12.{suffix}" for suffix in (1, 2, 3)]


def render_frame(stored_values: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    """Convert one frame's stored values to display values, with black padding.

    Args:
        stored_values: (H, W), or (H, W, 3) in RGB.
        dataset: The file's attributes. Modified in place for an enhanced file.
        frame_index: The frame's index in the file.

    Returns:
        (H, W) float32, nominally in [0, 1], or (H, W, C) integers for a color image.
    """
    if stored_values.ndim == 3:
        return stored_values
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _apply_palette(stored_values, dataset)
    else:
        _copy_functional_groups(dataset, frame_index)
        values, low, high = _apply_modality_transform(stored_values, dataset)
        pixels = _apply_voi_transform(values, low, high, dataset).astype(np.float32)
        # A conforming file states one inversion in both attributes.
        is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
        if is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1":
            pixels = 1 - pixels
    _clear_padding(pixels, stored_values, dataset)
    return pixels


def _copy_functional_groups(dataset: Dataset, frame_index: int) -> None:
    """Copy an enhanced file's rescale and window attributes to the top level."""
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    frame_groups = dataset.get("PerFrameFunctionalGroupsSequence") or []
    for group in [*shared_groups, *frame_groups[frame_index : frame_index + 1]]:
        for keyword in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            dataset.update(group.get(keyword)[0] if group.get(keyword) else {})


def _apply_modality_transform(
    stored_values: np.ndarray, dataset: Dataset
) -> tuple[np.ndarray, float, float]:
    """Return the modality values, and the range that is displayed if there is no VOI transform."""
    is_signed = bool(dataset.get("PixelRepresentation"))
    # In XA and XRF, the table converts to X-ray intensity for measurement, and is not for display.
    is_xa_or_xrf = dataset.get("SOPClassUID") in XA_XRF_SOP_CLASSES
    is_xa_or_xrf |= dataset.get("Modality") in ("XA", "RF")
    if dataset.get("ModalityLUTSequence") and not is_xa_or_xrf:
        values, maximum = _apply_lut(stored_values, dataset, "ModalityLUTSequence", is_signed)
        return values, 0, maximum
    slope = _get_first_number(dataset, "RescaleSlope") or 1.0
    intercept = _get_first_number(dataset, "RescaleIntercept") or 0.0
    values = stored_values.astype(np.float64) * slope + intercept
    if dataset.get("Modality") == "CT":
        return values, *HOUNSFIELD_RANGE
    if stored_values.dtype.kind == "f":
        return values, 0, 1
    level_count = 2**dataset.BitsStored
    minimum = -level_count // 2 if is_signed else 0
    low, high = sorted(level * slope + intercept for level in (minimum, minimum + level_count - 1))
    return values, low, high


def _apply_voi_transform(
    values: np.ndarray, low: float, high: float, dataset: Dataset
) -> np.ndarray:
    """Map `values` to [0, 1] by the first VOI LUT, the first window, or else `low` and `high`."""
    if dataset.get("VOILUTSequence"):
        values, maximum = _apply_lut(np.rint(values), dataset, "VOILUTSequence", low < 0)
        return values / maximum
    center = _get_first_number(dataset, "WindowCenter")
    width = _get_first_number(dataset, "WindowWidth")
    if center is None or width is None or width <= 0:
        return (values - low) / (high - low)
    function = str(dataset.get("VOILUTFunction") or "LINEAR").upper()
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - center) / width)
    if function not in ("LINEAR", "LINEAR_EXACT"):
        raise InputError("VOILUTFunction must be LINEAR, LINEAR_EXACT or SIGMOID")
    # LINEAR is defined for integers, so it has no width below 1.
    if function == "LINEAR" and width >= 1:
        center, width = center - 0.5, width - 1
    return ((values - center) / width + 0.5).clip(0, 1) if width else values > center


def _apply_lut(
    values: np.ndarray, dataset: Dataset, keyword: str, is_signed: bool
) -> tuple[np.ndarray, int]:
    """Apply the first table of the sequence `keyword`. Also return its largest possible output."""
    item = dataset[keyword][0]
    entries = _read_entries(item.LUTDescriptor, item.LUTData, dataset)
    bit_depth = max(item.LUTDescriptor[2], int(entries.max()).bit_length())
    return _look_up_values(values, entries, item.LUTDescriptor[1], is_signed), 2**bit_depth - 1


def _apply_palette(stored_values: np.ndarray, dataset: Dataset) -> np.ndarray:
    if "RedPaletteColorLookupTableData" not in dataset:
        return apply_color_lut(stored_values, dataset)[..., :3]
    descriptor = dataset.RedPaletteColorLookupTableDescriptor
    tables = [dataset[f"{name}PaletteColorLookupTableData"] for name in ("Red", "Green", "Blue")]
    entries = np.stack([_read_entries(descriptor, table.value, dataset) for table in tables], 1)
    # 8-bit entries are often stored in 16-bit words, whatever the descriptor declares.
    entries = entries.astype(np.uint8 if entries.max() < 256 else np.uint16)
    return _look_up_values(stored_values, entries, descriptor[1], stored_values.dtype.kind == "i")


def _read_entries(descriptor: list[int], data: bytes | list[int], dataset: Dataset) -> np.ndarray:
    entry_count = descriptor[0] % 2**16 or 2**16
    if not isinstance(data, bytes):
        data = np.array(data).astype("<u2").tobytes()
    elif dataset.original_encoding[1] is False:
        data = np.frombuffer(data, ">u2").astype("<u2").tobytes()
    is_packed = len(data) <= entry_count + 1
    return np.frombuffer(data, "u1" if is_packed else "<u2", entry_count)


def _look_up_values(
    values: np.ndarray, entries: np.ndarray, first_value: int, is_signed: bool
) -> np.ndarray:
    indices = values.astype(np.int64) - int(_restore_sign(first_value, is_signed))
    return entries.take(indices, axis=0, mode="clip")


def _restore_sign(value: float, is_signed: bool) -> float:
    """Reinterpret a signed 16-bit attribute that was written or parsed as unsigned."""
    return value - 2**16 if is_signed and value >= 2**15 else value


def _clear_padding(pixels: np.ndarray, stored_values: np.ndarray, dataset: Dataset) -> None:
    """Set the `pixels` whose stored value is in the padding range (C.7.5.1.1.2) to 0, in place."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored_values.dtype.name, "")
    limits = [
        _restore_sign(value, stored_values.dtype.kind == "i")
        for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        if isinstance(value := dataset.get(prefix + name), int | float)
    ]
    if limits:
        is_padding = (stored_values >= min(limits)) & (stored_values <= max(limits))
        pixels[np.isnan(stored_values) if np.isnan(limits[0]) else is_padding] = 0


def _get_first_number(dataset: Dataset, keyword: str) -> float | None:
    if keyword not in dataset or dataset[keyword].is_empty:
        return None
    element = dataset[keyword]
    return float(element.value[0] if element.VM > 1 else element.value)
