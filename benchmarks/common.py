"""Argument parsing, dataset loading, timing and printing for the benchmarks."""

import argparse
import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import torch

from patchguide.data.config import DatasetConfig
from patchguide.data.reading import decode_image, to_tensor
from patchguide.data.samples import Sample
from patchguide.report.text import format_table

T = TypeVar("T")
Table = list[list[object]]
ROOT = Path(__file__).parents[1]
TRAIN_COUNT_BY_DATASET = {"scenes": 50, "objects": 50, "steel": 10}
"""The number of training images per class."""


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory of scenes, objects and steel")
    parser.add_argument("--device", default="cpu")
    return parser


def list_samples(root: Path) -> Sequence[Sample]:
    return DatasetConfig(root=str(root)).list_training_samples().samples


def load_dataset(root: Path) -> tuple[list[torch.Tensor], list[str]]:
    """Return the images (C, H, W) under `root`, and their class names."""
    samples = list_samples(root)
    images = [to_tensor(decode_image(sample.path).pixels) for sample in samples]
    return images, [str(sample.label) for sample in samples]


def measure_runtime(function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Return the minimum runtime of `repeat_count` calls in seconds, and the last result."""
    runtimes = []
    for _ in range(repeat_count):
        start_time = perf_counter()
        result = function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        runtimes.append(perf_counter() - start_time)
    return min(runtimes), result


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")
    print(format_table(rows), flush=True)
