import imagecodecs
import numpy as np
import pydicom
import pytest

from patchguide import InputError
from patchguide.data.cache import CachedImageDataset, DecodeOptions
from patchguide.data.config import DatasetConfig
from patchguide.data.samples import Sample
from tests.data.helpers import make_random_array, read_pixels
from tests.helpers import get_shared_data_path
from tests.writers import write_dicom

ENCODERS = {
    "JPEGLosslessSV1": lambda pixels: imagecodecs.jpeg8_encode(
        pixels, lossless=True, bitspersample=16, predictor=1
    ),
    "JPEGLSLossless": lambda pixels: imagecodecs.jpegls_encode(pixels),
    "JPEG2000Lossless": lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
    "HTJ2KLossless": lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True),
}
LEVELS = np.arange(4096)
RAMP = np.tile(np.linspace(0, 4095, 64).round().astype(np.uint16), (8, 1))
SIGNED_RAMP = RAMP.astype(np.int16) - 2048


def save_compressed(path, dataset, transfer_syntax, encoded_frame):
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(encoded_frame)])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, transfer_syntax)
    dataset.save_as(path)


def create_lut(entries, bit_depth, first_value=0, dtype="<u2"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first_value % 2**16, bit_depth])
    item.add_new("LUTData", "OW", entries.astype(dtype).tobytes())
    return [item]


RAMP_FILES = {
    "voi": (RAMP, {"VOILUTSequence": create_lut(LEVELS, 12)}),
    "voi_8_bit": (RAMP, {"VOILUTSequence": create_lut(LEVELS // 16, 8)}),
    "voi_packed": (RAMP, {"VOILUTSequence": create_lut(LEVELS // 16, 8, dtype="u1")}),
    "voi_descending": (4095 - RAMP, {"VOILUTSequence": create_lut(LEVELS[::-1], 12)}),
    "voi_signed": (SIGNED_RAMP, {"VOILUTSequence": create_lut(LEVELS, 12, -2048)}),
    "modality_lut": (RAMP, {"ModalityLUTSequence": create_lut(LEVELS * 16, 16)}),
    "modality_lut_12_bit": (4095 - RAMP, {"ModalityLUTSequence": create_lut(LEVELS[::-1], 12)}),
    "xa": (RAMP, {"Modality": "XA", "ModalityLUTSequence": create_lut(LEVELS**2 // 4096, 12)}),
    "slope": (RAMP, {"RescaleSlope": 10, "RescaleIntercept": 5}),
    "negative_slope": (4095 - RAMP, {"RescaleSlope": -1, "RescaleIntercept": 0}),
    "inverse": (4095 - RAMP, {"PresentationLUTShape": "INVERSE"}),
    "one_inversion": (
        4095 - RAMP,
        {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    ),
    "signed_monochrome1": (-1 - SIGNED_RAMP, {"photometric": "MONOCHROME1"}),
}


@pytest.mark.parametrize("name", RAMP_FILES)
def test_equivalent_encodings_display_the_same_ramp(name, tmp_path):
    stored_values, tags = RAMP_FILES[name]
    write_dicom(tmp_path / "a.dcm", stored_values, **tags)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.dcm"), RAMP / 4095, atol=0.005)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_window_matches_pydicom(function, tmp_path):
    tags = {"WindowCenter": 1000, "WindowWidth": 300, "VOILUTFunction": function}
    dataset = write_dicom(tmp_path / "a.dcm", RAMP, **tags)
    expected = pydicom.pixels.apply_windowing(RAMP, dataset) / 4095
    np.testing.assert_allclose(read_pixels(tmp_path / "a.dcm"), expected, atol=1e-6)


def test_padding_range_is_black(tmp_path):
    tags = {"PixelPaddingValue": 500, "PixelPaddingRangeLimit": 0}
    write_dicom(tmp_path / "a.dcm", RAMP, "MONOCHROME1", **tags)
    expected = np.where(RAMP <= 500, 0, 1 - RAMP / 4095)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.dcm"), expected, atol=1e-6)


@pytest.mark.parametrize(("bit_depth", "dtype"), [(8, "u1"), (8, "<u2"), (16, "<u2")])
def test_palette_spans_the_full_scale(bit_depth, dtype, tmp_path):
    palette, tags = make_random_array(4096, 3, high=2**bit_depth), {}
    for name, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [4096, 0, bit_depth]
        tags[f"{name}PaletteColorLookupTableData"] = entries.astype(dtype).tobytes()
    write_dicom(tmp_path / "a.dcm", RAMP, "PALETTE COLOR", **tags)
    expected = palette[RAMP] / (2**bit_depth - 1)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.dcm"), expected, atol=1e-6)


def test_12_bit_jpeg_is_decoded(tmp_path):
    path, frame = tmp_path / "a.dcm", imagecodecs.jpeg8_encode(RAMP, 100, bitspersample=12)
    save_compressed(path, write_dicom(path, RAMP), "JPEGExtended12Bit", frame)
    np.testing.assert_allclose(read_pixels(path), RAMP / 4095, atol=0.002)


def test_non_image_objects_are_skipped_but_truncated_images_are_listed(tmp_path):
    for name in ("crack", "good"):
        (tmp_path / name).mkdir()
    write_dicom(tmp_path / "crack/a.dcm", RAMP)
    directory = tmp_path / "good"
    dataset = write_dicom(directory / "image.dcm", RAMP)
    content = (directory / "image.dcm").read_bytes()
    (directory / "truncated.dcm").write_bytes(content[: content.rindex(b"1.2.") + 5])
    del dataset[0x00280000:]
    dataset.save_as(directory / "no_pixels.dcm")
    dataset.SOPClassUID = pydicom.uid.BasicTextSRStorage
    dataset.save_as(directory / "00001")
    manifest = DatasetConfig(root=str(tmp_path)).list_training_samples()
    expected = [str(directory / name) for name in ("image.dcm", "truncated.dcm")]
    assert [sample.path for sample in manifest.samples[1:]] == expected
    assert any("Skipped 2" in diagnostic.text for diagnostic in manifest.diagnostics)


@pytest.mark.parametrize(
    ("patient_id", "names", "expected"),
    [
        ("", ["Site^Export"] * 4, 3),
        ("ANONYMOUS", ["Anonymized^^", "Anonymized^^", "Anonymized^^", "XXX"], 3),
        ("", ["Ames", "Ames", "Ames", "Bell"], 2),
        ("ANON7", ["Ames", "Ames", "Ames", "Bell"], 1),
    ],
)
def test_placeholder_patients_are_grouped_by_study(patient_id, names, expected, tmp_path):
    samples = [Sample(str(tmp_path / f"{index}.dcm")) for index in range(4)]
    images = make_random_array(4, 32, 32, high=4096)
    for sample, pixels, name, study in zip(samples, images, names, "1123", strict=True):
        tags = {"PatientID": patient_id, "PatientName": name, "StudyInstanceUID": f"1.{study}"}
        write_dicom(sample.path, pixels, **tags)
    dataset = CachedImageDataset(samples, DecodeOptions(), lambda height, width: 1)
    assert len(set(dataset.compute_group_ids().values())) == expected


def test_ct_without_window_maps_hounsfield_range():
    units = read_pixels(get_shared_data_path("formats/dicom/CT_small.dcm")) * 4095 - 1024
    assert (round(units.min()), round(units.max()), units.argmax()) == (-896, 1167, 64 * 128 + 61)


def test_rle_and_jpeg_color_files_agree():
    rle = read_pixels(get_shared_data_path("formats/dicom/SC_rgb_rle_2frame.dcm"), frame=0)
    jpeg = read_pixels(get_shared_data_path("formats/dicom/SC_rgb_jpeg_dcmtk.dcm"))
    assert rle[0, 0].tolist() == [1, 0, 0]
    assert abs(jpeg - rle).max() < 8 / 255


def test_rescale_window_and_inversion_are_applied(tmp_path):
    stored_values, path = make_random_array(8, 8, high=4096), tmp_path / "1.2.840"
    rescale = {"RescaleSlope": 0.5, "RescaleIntercept": -100}
    window = {"WindowCenter": [1000, 5], "WindowWidth": [2001, 10]}
    write_dicom(path, stored_values, "MONOCHROME1", **rescale, **window)
    expected = 1 - ((stored_values * 0.5 - 100 - 999.5) / 2000 + 0.5).clip(0, 1)
    np.testing.assert_allclose(read_pixels(path), expected, atol=1e-5)


@pytest.mark.parametrize("transfer_syntax", ENCODERS)
def test_lossless_compression_round_trips(transfer_syntax, tmp_path):
    stored_values, path = make_random_array(32, 32, high=4096), tmp_path / "a.dcm"
    dataset = write_dicom(path, stored_values, bits=16)
    save_compressed(path, dataset, transfer_syntax, ENCODERS[transfer_syntax](stored_values))
    np.testing.assert_allclose(read_pixels(path), stored_values / 65535, atol=1e-6)


def test_enhanced_rescale_is_applied_and_empty_window_is_ignored(tmp_path):
    stored_values, path = make_random_array(8, 8, high=4096), tmp_path / "a.dcm"
    rescale, shared_group = pydicom.Dataset(), pydicom.Dataset()
    rescale.update({"RescaleSlope": 1, "RescaleIntercept": -1024})
    shared_group.PixelValueTransformationSequence = [rescale]
    write_dicom(
        path,
        stored_values,
        Modality="CT",
        SharedFunctionalGroupsSequence=[shared_group],
        WindowCenter=None,
        WindowWidth=400,
    )
    np.testing.assert_allclose(read_pixels(path), stored_values / 4095, atol=1e-6)


def test_oversized_dicom_is_rejected_from_header(tmp_path):
    write_dicom(tmp_path / "a.dcm", make_random_array(2, 2), bits=16, Rows=15_000, Columns=15_000)
    with pytest.raises(InputError, match="200 megapixels"):
        read_pixels(tmp_path / "a.dcm")
