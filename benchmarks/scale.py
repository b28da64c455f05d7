"""Large jobs on crops of the scenes: seconds and peak memory, each in its own process."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image

from benchmarks.common import (
    ROOT,
    create_argument_parser,
    load_dataset,
    measure_runtime,
    print_table,
)
from patchguide import load, read_image
from tests import literal

DEFAULT_JOBS = [(1500, 10, 256), (1500, 500, 256), (10_000, 10, 64), (100_000, 10, 64)]
"""The numbers of training images and classes, and the images' size."""
TEST_IMAGE_COUNT = 500
IRMA_IMAGE_COUNTS, IRMA_CLASS_COUNT = (9000, 1000), 57
REFERENCE_PAIR_COUNT = 200


def write_crops(root: Path, scenes: list, image_count: int, class_count: int, size: int) -> Path:
    """Crop class k from the k-th chunk of `scenes`, so that adjacent classes are similar."""
    chunk_size = len(scenes) // class_count
    for index in range(image_count):
        label = index % class_count
        scene = scenes[label * chunk_size + random.randrange(chunk_size)]
        image = Image.fromarray(scene[0].numpy())
        crop_size = round(min(image.size) * random.uniform(0.6, 0.95))
        left, top = (random.randint(0, length - crop_size) for length in image.size)
        crop = image.resize((size, size), box=(left, top, left + crop_size, top + crop_size))
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        crop.save(root / str(label) / f"{index}.jpg")
    return root


def write_mosaics(root: Path, scenes: list, image_count: int, class_count: int, size: int) -> Path:
    """Like `write_crops`, with four random tiles in each image, so that none duplicates another."""
    chunk_size, half = len(scenes) // class_count, size // 2
    for index in range(image_count):
        label, mosaic = index % class_count, Image.new("L", (size, size))
        for corner in [(0, 0), (0, half), (half, 0), (half, half)]:
            scene = scenes[label * chunk_size + random.randrange(chunk_size)][0].numpy()
            top, left = (random.randint(0, length - half) for length in scene.shape)
            mosaic.paste(Image.fromarray(scene[top : top + half, left : left + half]), corner)
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        mosaic.save(root / str(label) / f"{index}.jpg")
    return root


def benchmark_training(name: str, output_directory: Path, *overrides: str) -> list[str]:
    """Run `train.py` in a subprocess, and return its table row."""
    command = [sys.executable, ROOT / "train.py", *overrides, f"hydra.run.dir={output_directory}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        return [name, "failed", "", ""]
    seconds = json.loads((output_directory / "metrics.json").read_text())["seconds"]
    peak_gigabytes = usage.ru_maxrss * 1024 / 1e9
    print(f"{name}: {seconds}, {peak_gigabytes:.1f} GB", file=sys.stderr)
    return [name, f"{seconds['total']:.1f}", f"{seconds['predict']:.1f}", f"{peak_gigabytes:.1f}"]


@torch.no_grad()
def benchmark_hdm(run_directory: Path, test_root: Path, device: str) -> str:
    """Compare the time per pair of a saved model's HDM search with that of the dense formula."""
    model = load(run_directory / "model.safetensors").to(device)
    queries = model.encode([read_image(path) for path in sorted(test_root.glob("*/*"))])
    pair_count = len(queries) * len(model.classifier.labels)
    seconds = measure_runtime(lambda: model.classifier.neighbours(queries))[0] / pair_count
    dense = queries.index_select(0, torch.arange(REFERENCE_PAIR_COUNT, device=device)).to_dense()
    dense_seconds, _ = measure_runtime(
        lambda: [literal.compute_hdm(dense[0], other, (4,) * 8) for other in dense], 2
    )
    dense_seconds /= len(dense)
    return (
        f"HDM: {seconds * 1e6:.1f} µs per pair, dense {dense_seconds * 1e6:.0f} µs, "
        f"ratio {dense_seconds / seconds:.0f}"
    )


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument(
        "--only", nargs="+", default=["default", "svm", "loglinear", "nearest", "nearest_hdm"]
    )
    options = parser.parse_args()
    random.seed(0)
    scenes, device_override = load_dataset(options.data / "scenes")[0], f"device={options.device}"
    rows = [["", "seconds", "of which predicting", "peak GB"]]
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        for count, *arguments in DEFAULT_JOBS if "default" in options.only else ():
            train_root, test_root = (
                write_mosaics(Path(directory, f"{n}_{count}_{arguments[0]}"), scenes, n, *arguments)
                for n in (count, TEST_IMAGE_COUNT)
            )
            name = "default, {:,} images in {} classes, {} pixels".format(count, *arguments)
            overrides = [f"data.root={train_root}", f"data.test={test_root}", device_override]
            rows.append(benchmark_training(name, run_directory, *overrides))
        if classifiers := [name for name in options.only if name != "default"]:
            train_root, test_root = (
                write_crops(Path(directory, f"irma{count}"), scenes, count, IRMA_CLASS_COUNT, 128)
                for count in IRMA_IMAGE_COUNTS
            )
            overrides = [f"data.root={train_root}", f"data.test={test_root}", device_override]
            overrides.append("experiment=deselaers2006")
        for classifier in classifiers:
            name, selection = f"IRMA's size, {classifier}", f"classifier={classifier}"
            rows.append(benchmark_training(name, run_directory, *overrides, selection))
            if classifier == "nearest_hdm":
                print(benchmark_hdm(run_directory, test_root, options.device))
    print_table(rows)


if __name__ == "__main__":
    main()
