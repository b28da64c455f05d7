"""Synthetic images and datasets, and helpers that run the commands in this process."""

import csv
import json
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import patchguide

ROOT = Path(__file__).parents[1]
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


def get_shared_data_path(name):
    """Return the path of `../shared/<name>`, or skip the test if it does not exist."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs the public files in ../shared/{name}")
    return path


def make_noise_image(height, width, channel_count=1, stride=4):
    """Return smooth noise (C, H, W) in [0, 1], with one random value every `stride` pixels."""
    coarse = torch.rand(1, channel_count, height // stride + 2, width // stride + 2)
    return F.interpolate(coarse, (height, width), mode="bicubic")[0].clamp(0, 1)


def transform_image(image, transform):
    """Flip (..., H, W) in x, flip it in y and transpose it, by bits 0, 1 and 2 of `transform`."""
    image = image.flip(-1) if transform & 1 else image
    image = image.flip(-2) if transform & 2 else image
    return image.mT if transform & 4 else image


def make_striped_image(class_index, height=64, width=64):
    """Return noisy stripes (1, H, W): horizontal for class 0, vertical for 1, checkered for 2."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    phase = 6 * torch.rand(())
    waves = [(y * 0.6 + phase).sin(), (x * 0.6 + phase).sin(), (x * 0.6).sin() * (y * 0.6).sin()]
    return (0.3 + 0.25 * waves[class_index] + 0.4 * make_noise_image(height, width)).clamp(0, 1)


def make_striped_dataset(images_per_class=6, class_count=3, shapes=((64, 64),)):
    """Return striped images and their labels. Each class cycles through `shapes`."""
    labels = [index % class_count for index in range(images_per_class * class_count)]
    images = [
        make_striped_image(label, *shapes[index // class_count % len(shapes)])
        for index, label in enumerate(labels)
    ]
    return images, labels


def write_png(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = (image * 255).round().byte().permute(1, 2, 0).squeeze(2)
    Image.fromarray(pixels.numpy()).save(path)


def write_dataset(root, class_names=("level", "upright", "checked"), images_per_class=8):
    """Write striped images as `<root>/<class>/<index>.png`, and return `root`."""
    for class_index, name in enumerate(class_names):
        for index in range(images_per_class):
            write_png(root / name / f"{index}.png", make_striped_image(class_index))
    return root


class RunResult:
    """Reads the files in a run's output directory."""

    def __init__(self, directory):
        self.directory = directory
        self.model_path = directory / "model.safetensors"

    @property
    def metrics(self):
        return json.loads((self.directory / "metrics.json").read_text())

    def read_table(self, name="predictions.csv"):
        with (self.directory / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def read_column(self, name):
        return [row[name] for row in self.read_table()]

    def read_report(self):
        return (self.directory / "report.html").read_text(encoding="utf-8")


def run_command(name, output_directory, *arguments):
    """Run the `train` or `evaluate` command in this process."""
    from patchguide import cli

    key = "hydra.sweep.dir" if "-m" in arguments else "hydra.run.dir"
    with mock.patch.object(sys, "argv", [name, *map(str, arguments), f"{key}={output_directory}"]):
        getattr(cli, name)()
    return RunResult(output_directory)


def get_exit_message(name, output_directory, *arguments):
    """Run a command that must fail, and return its error message."""
    with pytest.raises(SystemExit) as exit_info:
        run_command(name, output_directory, *arguments)
    assert isinstance(exit_info.value.code, str)
    return exit_info.value.code


def make_pattern(class_index, size):
    """Return a binary pattern (1, size, size): rings, a checkerboard or diagonal stripes."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, size)] * 2, indexing="ij")
    waves = [(x.hypot(y) * 9).sin(), (x * 6).sin() * (y * 6).sin(), ((x + y) * 8).sin()]
    return (waves[class_index] > 0).float()[None]


def insert_pattern(background, pattern):
    """Return a copy of `background` with `pattern` at a random position, and its mask (H, W)."""
    height, width = pattern.shape[1:]
    top = int(torch.randint(background.shape[1] - height + 1, ()))
    left = int(torch.randint(background.shape[2] - width + 1, ()))
    image, mask = background.clone(), torch.zeros_like(background[0], dtype=torch.bool)
    image[:, top : top + height, left : left + width] = pattern
    mask[top : top + height, left : left + width] = True
    return image, mask


def make_marked_dataset(images_per_class, size=160, pattern_size=36):
    """Return images, labels and masks of three classes: each class's pattern on a noise image."""
    labels = [index % 3 for index in range(3 * images_per_class)]
    pairs = [
        insert_pattern(make_noise_image(size, size, stride=12), make_pattern(label, pattern_size))
        for label in labels
    ]
    return [image for image, _ in pairs], labels, torch.stack([mask for _, mask in pairs])


def create_small_model(position="absolute", **preparation_arguments):
    """Return the default model with fewer patches and Gaussians."""
    from patchguide.classifiers import SVM
    from patchguide.descriptors import Sift
    from patchguide.encoders import Fisher
    from patchguide.samplers import GuidedPlus

    return patchguide.Model(
        GuidedPlus(300, clusters=24),
        Sift(32, appearance=True, samples=4000),
        Fisher(16, extremes=True, position=position, samples=6000),
        SVM(),
        patchguide.Preparation(**preparation_arguments),
        mirror="auto",
    )


def compute_accuracy(model, images, labels):
    return float((model(images).argmax(1) == torch.tensor(labels)).float().mean())
