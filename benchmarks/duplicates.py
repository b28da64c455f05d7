"""Near-duplicate detection: the leak that remains, the distinct images grouped, and its cost."""

import io
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import create_argument_parser, list_samples, measure_runtime, print_table
from benchmarks.jobs import run_training
from patchguide.data.config import DatasetConfig
from patchguide.data.duplicates.digest import to_canonical_array
from patchguide.data.duplicates.search import find_duplicate_links
from patchguide.data.duplicates.signature import compute_signature
from patchguide.data.reading import read_image
from tests.data.edits import edit_image

SOURCE_COUNT = 200


def measure_leak(root: Path) -> list[str]:
    """Train on arbitrary labels, with three edited copies of each image under unrelated names."""
    generator = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        for index, sample in enumerate(generator.sample(list_samples(root), SOURCE_COUNT)):
            image = Image.open(io.BytesIO(Path(sample.path).read_bytes())).convert("RGB")
            (class_directory := Path(directory, "ab"[index % 2])).mkdir(exist_ok=True)
            for copy in [image, *(edit_image(image, generator) for _ in range(3))]:
                copy.save(class_directory / f"{generator.getrandbits(64):x}.png", compress_level=1)
        keys = f"data.root={directory}", "split.folds=4"
        runs = (run_training(*keys, f"data.group_duplicates={value}") for value in (False, True))
        return [root.name, *(f"{metrics['accuracy']:.1%}" for metrics, _ in runs)]


def measure_grouping(name: str, images: list) -> list[str]:
    arrays = [to_canonical_array(image) for image in images]
    seconds, links = measure_runtime(
        lambda: find_duplicate_links([compute_signature(array) for array in arrays]), 2
    )
    fraction = len(np.unique(links)) / len(images)
    return [name, str(len(images)), f"{fraction:.1%}", f"{1000 * seconds / len(images):.2f}"]


def main() -> None:
    data = create_argument_parser(__doc__).parse_args().data
    rows = [measure_leak(data / name) for name in ("scenes", "steel", "histology")]
    print_table([["chance is 50%", "edited copies split", "grouped"], *rows])
    scenes = [read_image(sample.path) for sample in list_samples(data / "scenes")]
    generator = np.random.default_rng(0)
    datasets = {
        "solar cells": [
            read_image(s.path) for s in DatasetConfig(name="elpv").list_training_samples().samples
        ],
        "digits": [sample.pixels for sample in DatasetConfig().list_training_samples().samples],
        "mvtec/bottle": [read_image(path) for path in (data / "mvtec/bottle").glob("t*/*/*")],
        "scenes": scenes,
        # Mosaics of four different scenes are distinct images of the same size.
        "mosaics of scenes": [
            _create_mosaic([scenes[i] for i in generator.integers(len(scenes), size=4)], generator)
            for _ in range(15_000)
        ],
    }
    rows = [measure_grouping(name, images) for name, images in datasets.items()]
    print_table([["", "images", "grouped", "ms an image"], *rows])


def _create_mosaic(images: list, generator: np.random.Generator) -> object:
    mosaic = images[0].new_empty(1, 256, 256).byte()
    for index, image in enumerate(images):
        y, x = (generator.integers(size - 127) for size in image.shape[1:])
        tile = (255 * image[:1, y : y + 128, x : x + 128]).round()
        mosaic[:, index // 2 * 128 :, index % 2 * 128 :][:, :128, :128] = tile
    return mosaic


if __name__ == "__main__":
    main()
