"""DICOM decoder. The output matches a viewer's default rendering."""

import os
import re
from dataclasses import replace

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.filereader import read_partial
from pydicom.pixels import pixel_array

from patchguide.data.decoded import DecodedImage, check_pixel_count, resolve_frame_index
from patchguide.data.dicom_display import render_frame
from patchguide.data.overrides import enable_overrides, install_pydicom_hooks
from patchguide.errors import InputError

PIXEL_DATA_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
HTJ2K_SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
DCT_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
PLACEHOLDER_PATTERN = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|deidentified|removed|redacted|unknown|none|null|na|no|patient"
    r"|name|id|x)*"
)
"""What anonymizers write for every patient, in lowercase and without punctuation."""


def decode_dicom(path: str, frame: int | None) -> DecodedImage:
    """Decode one frame of a DICOM file. Call it inside `enable_overrides`.

    Args:
        path: The file's path.
        frame: The frame index, required for a multi-frame file.

    Returns:
        The image and its patient identifier. Grayscale pixels are float32, nominally in [0, 1].
    """
    install_pydicom_hooks()
    dataset = pydicom.dcmread(path, defer_size="64 KB", force=True)
    if "Rows" not in dataset:
        raise InputError("the file is not a DICOM file with pixel data")
    check_pixel_count(dataset.Columns, dataset.Rows)
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    frame_index = resolve_frame_index(frame, frame_count)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    stored_values = _decode_frame(dataset, frame_index, frame_count)
    image = DecodedImage.from_array(render_frame(stored_values, dataset, frame_index))
    if patient_id := _get_identifier(dataset, "PatientID"):
        return replace(image, patient=patient_id)
    study = _get_identifier(dataset, "StudyInstanceUID")
    return replace(image, patient=study, patient_name=_get_identifier(dataset, "PatientName"))


def is_non_image_object(path: str) -> bool:
    """Return whether `path` is a DICOM object without pixels, such as a report or a DICOMDIR.

    An unreadable or truncated image is not one, so that decoding reports its error.
    """
    has_pixel_data = False

    def stop_at_pixel_data(tag: int, *_: object) -> bool:
        nonlocal has_pixel_data
        has_pixel_data = tag in PIXEL_DATA_TAGS
        return has_pixel_data

    install_pydicom_hooks()
    try:
        with enable_overrides(), open(path, "rb") as file:
            dataset = read_partial(file, stop_at_pixel_data, defer_size=1024, force=True)
            if has_pixel_data:
                return False
            last_element = dataset.get_item(max(dataset.keys()), keep_deferred=True)
            sop_class = dataset.get("SOPClassUID") or dataset.file_meta.MediaStorageSOPClassUID
            if sop_class.keyword and "Image" not in sop_class.keyword:
                return True
            is_truncated = isinstance(last_element, pydicom.dataelem.RawDataElement) and (
                last_element.value_tell + last_element.length != os.path.getsize(path)
            )
            return "Rows" not in dataset and not is_truncated
    # pydicom raises arbitrary exception types for a corrupt file.
    except Exception:
        return False


def _decode_frame(dataset: pydicom.Dataset, frame_index: int, frame_count: int) -> np.ndarray:
    """Return the stored values. imagecodecs decodes the syntaxes that pydicom's plugins cannot."""
    syntax = dataset.file_meta.TransferSyntaxUID
    is_12_bit_jpeg = syntax in DCT_JPEG_SYNTAXES and dataset.BitsStored > 8
    if not is_12_bit_jpeg and syntax not in HTJ2K_SYNTAXES:
        return pixel_array(dataset, index=frame_index if frame_count > 1 else None)
    import imagecodecs

    data = get_frame(dataset.PixelData, frame_index, number_of_frames=frame_count)
    values = imagecodecs.jpeg8_decode(data) if is_12_bit_jpeg else imagecodecs.jpeg2k_decode(data)
    if not is_12_bit_jpeg and dataset.PhotometricInterpretation == "YBR_FULL":
        return pydicom.pixels.convert_color_space(values, "YBR_FULL", "RGB")
    if dataset.PixelRepresentation and values.dtype.kind == "u":
        # The codestream holds two's complement values of BitsStored bits.
        shift = max(0, 8 * values.itemsize - dataset.BitsStored)
        return (values << shift).view(f"i{values.itemsize}") >> shift
    return values


def _get_identifier(dataset: pydicom.Dataset, keyword: str) -> str | None:
    """Return the value of `keyword`, or None if it is missing or a placeholder."""
    value = str(dataset.get(keyword) or "")
    return None if PLACEHOLDER_PATTERN.fullmatch(re.sub(r"[\W_]", "", value.lower())) else value
