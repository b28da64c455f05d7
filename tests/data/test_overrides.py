"""Reading files must leave the application's Pillow and pydicom settings as they are."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
from PIL import Image, features

from patchguide import read_image
from patchguide.data.reading import decode_image
from tests.data.helpers import make_random_array
from tests.helpers import ROOT
from tests.writers import write_dicom

IMPORT_SCRIPT = """
import sys
import pydicom
from PIL import Image

def get_settings():
    settings = pydicom.config.settings
    modes = settings.reading_validation_mode, settings.writing_validation_mode
    return Image.MAX_IMAGE_PIXELS, modes

expected = get_settings()
import patchguide.data.dicom
from patchguide import read_image
assert get_settings() == expected
for path in sys.argv[1:]:
    read_image(path)
assert get_settings() == expected
"""


@pytest.fixture
def malformed_dicom_path(tmp_path):
    """A file with an overlong PatientID and an unknown character set, both containing SECRET."""
    path = tmp_path / "malformed.dcm"
    with warnings.catch_warnings(action="ignore"):
        tags = {"PatientID": "SECRET" * 20, "SpecificCharacterSet": "ISO_IR 100"}
        write_dicom(path, make_random_array(8, 8, high=4096), **tags)
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"SECRET 100"))
    return path


def test_import_and_read_keep_global_settings(malformed_dicom_path, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    command = [sys.executable, "-c", IMPORT_SCRIPT, malformed_dicom_path, tmp_path / "a.png"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "SECRET" not in result.stdout + result.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_200_megapixels_are_read_without_warning(name, tmp_path):
    options = {"compression": "group4"} if name == "a.tif" else {}
    Image.new("1", (20_000, 10_000), 1).save(tmp_path / name, **options)
    image = decode_image(str(tmp_path / name), lambda height, width: 200)
    assert (image.full_shape, image.pixels.min()) == ((10_000, 20_000), 255)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", ["png", "jpg", "gif", "webp", "avif", "tif", "bmp", "jp2"])
def test_pillow_limit_applies_only_to_the_application(extension, tmp_path, monkeypatch):
    if extension == "avif" and "avif" not in features.get_supported_modules():
        pytest.skip("needs Pillow with AVIF support")
    path = tmp_path / f"a.{extension}"
    Image.new("P" if extension == "tif" else "RGB", (64, 64)).save(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(path).shape[1:] == (64, 64)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)


@pytest.mark.parametrize("mode", [pydicom.config.WARN, pydicom.config.RAISE])
def test_dicom_tag_values_are_never_reported(mode, malformed_dicom_path, monkeypatch, caplog):
    monkeypatch.setattr(pydicom.config.settings, "reading_validation_mode", mode)
    caplog.clear()
    with warnings.catch_warnings(action="error"):
        assert decode_image(str(malformed_dicom_path)).patient == "SECRET" * 20
    assert not caplog.records
    assert pydicom.config.settings.reading_validation_mode == mode


def test_other_threads_keep_their_settings_during_a_read(
    malformed_dicom_path, tmp_path, monkeypatch, caplog
):
    path = tmp_path / "a.png"
    Image.new("L", (64, 64)).save(path)
    read_image(malformed_dicom_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    is_decoding, may_finish = threading.Event(), threading.Event()

    def block_decoder(height, width):
        is_decoding.set()
        assert may_finish.wait(timeout=30)
        return 1

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(decode_image, str(path), block_decoder)
        try:
            assert is_decoding.wait(timeout=30)
            assert Image.MAX_IMAGE_PIXELS == 100
            with pytest.raises(Image.DecompressionBombError):
                Image.open(path)
            assert pydicom.config.settings.reading_validation_mode == pydicom.config.WARN
            with pytest.warns(UserWarning, match="SECRET"):
                pydicom.dcmread(malformed_dicom_path)
            assert "SECRET" in caplog.text
        finally:
            may_finish.set()
    assert future.result().full_shape == (64, 64)
