"""Functions that write an 8-bit grayscale array in each tested file format."""

import numpy as np
import pydicom
import tifffile
from PIL import ExifTags, Image


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, **tags):
    """Write `pixels` with the given tags, and return the pydicom dataset."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bits)
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def write_rotated_jpeg(path, pixels):
    """Write rotated pixels with the EXIF orientation that restores them."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(path, quality=98, exif=exif)


def to_twelve_bits(pixels):
    return (pixels * (4095 / 255)).round().astype(np.uint16)


FORMAT_WRITERS = {
    "8.png": lambda path, pixels: Image.fromarray(pixels).save(path),
    "16.png": lambda path, pixels: Image.fromarray(pixels.astype(np.uint16) * 257).save(path),
    "12.tif": lambda path, pixels: tifffile.imwrite(path, to_twelve_bits(pixels)),
    "float.tif": lambda path, pixels: tifffile.imwrite(path, pixels * np.float32(7.5) - 1000),
    "inverted.dcm": lambda path, pixels: write_dicom(
        path, 4095 - to_twelve_bits(pixels), "MONOCHROME1"
    ),
    "rotated.jpg": write_rotated_jpeg,
}
