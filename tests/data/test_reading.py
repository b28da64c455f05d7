import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageOps

from patchguide import InputError, read_image
from patchguide.data.reading import decode_image
from patchguide.ops.color import to_grayscale
from tests.data.helpers import make_random_array, read_pixels
from tests.helpers import get_shared_data_path
from tests.writers import write_dicom

PNG_MEANS = {
    **{"0g01": 0.488, "0g02": 0.5, "0g04": 0.467, "0g08": 0.498, "0g16": 0.564},
    **{"2c08": 0.75, "2c16": 0.463, "3p01": 0.635, "3p02": 0.472, "3p04": 0.555, "3p08": 0.52},
}
EXPECTED_MEANS = {
    **{f"png/bas{mode}{name}.png": mean for name, mean in PNG_MEANS.items() for mode in "ni"},
    **{"png/s01n3p01.png": 0.114, "png/s09n3p02.png": 0.529},
    **{f"tiff/16bit.{name}.tif": 0.006 for name in ("cropped", "MM.cropped", "MM.deflate")},
    **{"tiff/hopper4.tif": 0.33, "tiff/hopper4I.tif": 0.33, "tiff/hopper_lzw.tif": 0.332},
    **{"tiff/tiff_16bit_RGB.tiff": 0.126, "tiff/multipage.tiff": 0.295},
    **{f"tiff/gradient-1c-{bits}b-float.tiff": 0.5 for bits in (32, 64)},
    **{"jpeg/hopper.jpg": 0.332, "jpeg/cat.jpg": 0.548, "jpeg/pil_sample_cmyk.jpg": 0.051},
    **{"other/hopper.bmp": 0.332, "other/hopper.webp": 0.332},
    **{"other/hopper_8bit.pgm": 0.33, "other/hopper_16bit.pgm": 0.33},
    **{"dicom/MR_small.dcm": 0.443, "dicom/MR_small_jp2klossless.dcm": 0.443, "dicom/6154": 0.383},
}


@pytest.mark.parametrize("name", EXPECTED_MEANS)
def test_reference_files_have_expected_means(name):
    image = read_image(get_shared_data_path(f"formats/{name}"), frame=0)
    assert float(to_grayscale(image).mean()) == pytest.approx(EXPECTED_MEANS[name], abs=0.002)


@pytest.mark.parametrize(
    "name",
    [
        *(f"bas{mode}{name}" for name in ("4a08", "4a16", "6a08", "6a16") for mode in "ni"),
        *("tbbn0g04", "tbwn0g16", "tbrn2c08", "tbbn3p08", "tm3n3p02"),
    ],
)
def test_transparent_reference_files_match_libpng_on_black(name):
    path = get_shared_data_path(f"formats/png/{name}.png")
    array = imagecodecs.png_decode(path.read_bytes())
    assert array.shape[2] in (2, 4)
    array = array / np.iinfo(array.dtype).max
    expected = array[..., :-1] * array[..., -1:]
    np.testing.assert_allclose(np.atleast_3d(read_pixels(path)), expected, atol=0.002)


def test_signed_tiff_keeps_negative_values():
    pixels = read_pixels(get_shared_data_path("formats/tiff/int16.tif"))
    assert pixels.min() == pytest.approx(-5000 / 32767)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.tif", "L"), ("a.tif", "1")])
def test_exif_orientation_matches_pillow(orientation, name, mode, tmp_path):
    image = Image.fromarray(make_random_array(5, 7, high=2, dtype=bool)).convert(mode)
    exif = image.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / name, exif=exif)
    image.save(tmp_path / "reference.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "reference.png")).convert("L")
    assert (read_pixels(tmp_path / name) == np.asarray(expected) / 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "planar.tif", "a.ppm", "a.jp2"])
def test_sixteen_bit_color_is_not_truncated(name, tmp_path):
    array, path = make_random_array(6, 9, 3), tmp_path / name
    if name == "a.ppm":
        path.write_bytes(b"P6 9 6 65535\n" + array.astype(">u2").tobytes())
    elif name == "planar.tif":
        tifffile.imwrite(path, array.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    elif name == "a.tif":
        tifffile.imwrite(path, array, photometric="rgb", compression="lzw")
    else:
        encode = imagecodecs.png_encode if name == "a.png" else imagecodecs.jpeg2k_encode
        path.write_bytes(encode(array))
    np.testing.assert_allclose(read_pixels(path), array / 65535, atol=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_transparent_image_matches_pillow_composite(name, tmp_path):
    array = make_random_array(8, 8, 4, high=256, dtype=np.uint8)
    array[:3, :, 3], array[4:, :, 3] = 0, 255
    image = Image.fromarray(array)
    image.save(tmp_path / name, lossless=True, exact=True)
    expected = Image.alpha_composite(Image.new("RGBA", (8, 8), "black"), image).convert("RGB")
    np.testing.assert_allclose(read_pixels(tmp_path / name) * 255, expected, atol=1.01)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.png", "P"), ("a.gif", "P")])
def test_transparent_color_key_is_black(name, mode, tmp_path):
    array = np.array([[50, 100, 200]], np.uint8)
    Image.fromarray(array).convert(mode).save(tmp_path / name, transparency=100, optimize=False)
    assert (read_image(tmp_path / name)[0] * 255).round().tolist() == [[50, 0, 200]]


def test_black_ink_with_a_colored_mark_is_composited_on_white(tmp_path):
    array = np.array([[(0, 0, 0, 255), (0, 0, 0, 255), (255, 0, 0, 255), (9, 99, 9, 0)]], np.uint8)
    Image.fromarray(array).save(tmp_path / "a.png")
    assert read_pixels(tmp_path / "a.png").tolist() == [[[0] * 3, [0] * 3, [1, 0, 0], [1] * 3]]


@pytest.mark.parametrize("extension", ["jpg", "tif", "dcm", "heic"])
@pytest.mark.parametrize("content", ["png", "tif", "dcm", "heic"])
def test_extension_may_name_another_format(content, extension, tmp_path):
    array, path = make_random_array(16, 16, high=256, dtype=np.uint8), tmp_path / f"a.{content}"
    if content == "dcm":
        write_dicom(path, array, bits=8)
    elif content == "tif":
        tifffile.imwrite(path, array / 255)
    elif content == "heic":
        pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(array)).save(
            path, quality=-1
        )
    else:
        Image.fromarray(array).save(path)
    pixels = read_image(path.rename(tmp_path / f"b.{extension}"))[0]
    np.testing.assert_allclose(pixels, array / 255, atol=1e-6)


def test_heic_without_its_package_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x10ftypheic\0\0\0\0")
    with pytest.raises(InputError, match="pip install pillow-heif"):
        read_image(tmp_path / "a.heic")


def test_alpha_is_the_image_when_color_is_uniform(tmp_path):
    array = np.zeros((4, 4, 4), np.uint8)
    array[1, 2, 3] = 255
    Image.fromarray(array).save(tmp_path / "a.png")
    assert (read_pixels(tmp_path / "a.png") == 1 - array[..., 3] / 255).all()


@pytest.mark.parametrize("name", ["a.tif", "imagej.tif", "a.dcm", "a.png"])
def test_multi_frame_file_requires_valid_frame_index(name, tmp_path):
    stack, path = make_random_array(5, 8, 8, high=256, dtype=np.uint8), tmp_path / name
    if name == "a.dcm":
        write_dicom(path, stack, bits=8)
    elif name == "imagej.tif":
        tifffile.imwrite(path, stack, imagej=True)
    else:
        first_frame, *other_frames = map(Image.fromarray, stack)
        first_frame.save(path, save_all=True, append_images=other_frames)
    with pytest.raises(InputError, match=f"{name}: the file is a stack of 5"):
        read_image(path)
    with pytest.raises(InputError, match="frame must be from 0 to 4"):
        read_image(path, frame=5)
    np.testing.assert_allclose(read_pixels(path, frame=2), stack[2] / 255, atol=1e-6)


def test_tiff_thumbnail_and_mpo_preview_are_not_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(make_random_array(32, 32))
        file.write(make_random_array(8, 8), subfiletype=1)
    image = Image.new("RGB", (32, 32))
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image])
    assert read_image(tmp_path / "a.tif").shape == (1, 32, 32)
    assert read_image(tmp_path / "a.jpg").shape == (3, 32, 32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("width", "height"), [(20_000, 10_001), (60_000, 60_000)])
def test_oversized_image_is_rejected_from_header(width, height, tmp_path):
    def encode_chunk(content):
        length, checksum = len(content) - 4, zlib.crc32(content)
        return struct.pack(">I", length) + content + struct.pack(">I", checksum)

    header = encode_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT"))
    with pytest.raises(InputError, match=f"{width} × {height} pixels .* 200 megapixels"):
        read_image(tmp_path / "a.png")


def test_corrupt_file_error_is_one_line_with_path(tmp_path):
    truncated_path = tmp_path / "truncated.jpg"
    Image.fromarray(make_random_array(64, 64, high=256, dtype=np.uint8)).save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    tifffile.imwrite(tmp_path / "nan.tif", np.full((4, 4), np.nan, np.float32))
    for name in ("empty.png", "empty.tif", "empty.dcm", "empty.heic"):
        (tmp_path / name).touch()
    for path in [*tmp_path.iterdir(), tmp_path / "missing.png"]:
        with pytest.raises(InputError, match=rf"{path.name}: [^\n]+$"):
            read_image(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_large_image_is_downsampled_on_decode(name, tmp_path):
    ramp = np.linspace(0, 255, 1200)[None].repeat(900, 0).astype(np.uint8)
    Image.fromarray(ramp.astype(np.uint16) * 257 if name == "a.tif" else ramp).save(tmp_path / name)
    image = decode_image(str(tmp_path / name), lambda height, width: height / 100)
    assert (image.pixels.shape, image.full_shape) == ((225, 300, 1), (900, 1200))
    first_row = torch.tensor(image.pixels[0, :, 0] / image.pixels.max()).float()
    torch.testing.assert_close(first_row, torch.linspace(0, 1, 300), atol=0.01, rtol=0)


def test_format_is_detected_from_content(tmp_path):
    array = make_random_array(4, 4)
    Image.fromarray(array).save(tmp_path / "png.tif", "png")
    assert (read_pixels(tmp_path / "png.tif") * 65535).round().tolist() == array.tolist()
    tifffile.imwrite(tmp_path / "tif.png", make_random_array(5, 8, 8))
    with pytest.raises(InputError, match="stack of 5"):
        read_image(tmp_path / "tif.png")
