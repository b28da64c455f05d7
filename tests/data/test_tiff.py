import numpy as np
import pytest
import tifffile

from patchguide import InputError
from tests.data.helpers import make_random_array, read_pixels


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}]
)
def test_three_channel_pages_are_one_image_per_slice(options, tmp_path):
    stack, path = make_random_array(2, 3, 8, 9), tmp_path / "a.tif"
    expected = stack[1].transpose(1, 2, 0) / 65535
    tifffile.imwrite(path, stack[1], photometric="minisblack", metadata={"axes": "CYX"}, **options)
    np.testing.assert_allclose(read_pixels(path), expected, atol=1e-6)
    tifffile.imwrite(path, stack, photometric="minisblack", metadata={"axes": "ZCYX"}, **options)
    np.testing.assert_allclose(read_pixels(path, frame=1), expected, atol=1e-6)
    with pytest.raises(InputError, match="stack of 2"):
        read_pixels(path)


@pytest.mark.parametrize("channel_count", [2, 4])
def test_other_channel_counts_need_a_frame_index(channel_count, tmp_path):
    stack, path = make_random_array(channel_count, 8, 9), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match=f"stack of {channel_count} channels"):
        read_pixels(path)
    np.testing.assert_allclose(read_pixels(path, frame=1), stack[1] / 65535, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_fourth_channel_with_content_is_rejected(dtype, tmp_path):
    array = make_random_array(32, 32, 4, high=256, dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="rgb")
    with pytest.raises(InputError, match="has 4 channels"):
        read_pixels(tmp_path / "a.tif")


@pytest.mark.parametrize("options", [{}, {"subfiletype": 1}, {"subfiletype": 1, "subifds": 1}])
def test_leading_thumbnail_is_ignored(options, tmp_path):
    array = make_random_array(32, 48)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(make_random_array(8, 12, 3, high=256, dtype=np.uint8), metadata=None, **options)
        file.write(array, metadata=None)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), array / 65535, atol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_missing_photometric_tag_is_min_is_black(dtype, tmp_path):
    array, path = make_random_array(8, 8, high=2, dtype=dtype), tmp_path / "a.tif"
    tifffile.imwrite(path, array, photometric="minisblack", byteorder="<")
    # Renumber the entry from tag 262 to tag 263, Threshholding.
    path.write_bytes(path.read_bytes().replace(b"\x06\x01\x03\x00", b"\x07\x01\x03\x00", 1))
    np.testing.assert_allclose(read_pixels(path), array / (1 if dtype is bool else 255), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        (np.int16, -9999, "-9999"),
        (np.float32, np.nan, "nan"),
        (np.float32, np.finfo(np.float32).min, "-3.40282e+38"),
    ],
)
def test_no_data_pixels_take_the_smallest_valid_value(dtype, value, text, tmp_path):
    array = np.array([[value, 100, 300]], dtype)
    tifffile.imwrite(tmp_path / "a.tif", array, extratags=[(42113, "s", 0, text)])
    pixels = read_pixels(tmp_path / "a.tif") * (32767 if dtype is np.int16 else 1)
    assert pixels.round().tolist() == [[100, 100, 300]]
