"""Helpers shared by the tests of the data package."""

import numpy as np

from patchguide.data.config import DatasetConfig
from patchguide.data.reading import read_image

FAST_EXPERIMENT = "experiment=baseline32"


def make_random_array(*shape, high=65536, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, high, shape).astype(dtype)


def to_uint8_array(image):
    """Convert a (1, H, W) float tensor to an (H, W) uint8 array."""
    return (image[0] * 255).round().byte().numpy()


def read_pixels(path, **options):
    """Return `read_image(path)` as an (H, W) or (H, W, 3) array."""
    return read_image(path, **options).permute(1, 2, 0).squeeze(2).numpy()


def list_paths_and_labels(root, **options):
    manifest = DatasetConfig(root=str(root), **options).list_training_samples()
    return [(sample.path, sample.label) for sample in manifest.samples]
