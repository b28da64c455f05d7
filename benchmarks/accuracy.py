"""Mean class accuracy on eight small sets, for each experiment and its peers on the same splits.

A time is the first split's, from the first file read to the last prediction, summed over the sets.
"""

import csv
import hashlib
import json
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import torch
from sklearn.metrics import balanced_accuracy_score

from benchmarks import peers, probes
from benchmarks.commands import run_python
from benchmarks.common import create_argument_parser, list_samples, measure_runtime, print_table
from benchmarks.jobs import run_training
from patchguide.data.cache import CachedImageDataset, DecodeOptions
from patchguide.data.named_datasets import list_elpv_samples
from patchguide.data.samples import Sample
from patchguide.data.splits import Splitter
from patchguide.descriptors.timm_network import TimmNetwork

TRAIN_COUNTS = {
    "histology": 20,
    "cells": 50,
    "satellite": 30,
    "ultrasound": 50,
    "steel": 10,
    "solar cells": 300,
    "scenes": 30,
    "objects": 40,
}
"""The number of training images per class."""
SOLAR_CELLS_PER_CLASS = 500
DINOV2, RESNET18 = "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"
JOBS_SCRIPT = """
import json, runpy, sys
jobs, directory = sys.argv[1:]
for index, keys in enumerate(json.loads(jobs)):
    sys.argv = ["train.py", *keys, f"hydra.run.dir={directory}/{index}/run"]
    runpy.run_path("train.py", run_name="__main__")
"""

Split = tuple[Sequence[Sample], Sequence[Sample]]
Method = Callable[[Sequence[Split]], tuple[float, float]]
"""Returns the mean accuracy over the splits, and the seconds of the first."""


def create_splits(data: Path, name: str, seeds: Sequence[int]) -> list[Split]:
    """Split a set as `train.py` does, with near duplicates on one side."""
    if name == "solar cells":
        shuffled = list_elpv_samples(None).samples
        random.Random(0).shuffle(shuffled)
        classes = [[s for s in shuffled if s.label == c] for c in ("defective", "functional")]
        samples = [sample for each in classes for sample in each[:SOLAR_CELLS_PER_CLASS]]
    else:
        samples = list_samples(data / name)
    dataset = CachedImageDataset(samples, DecodeOptions(), lambda *_: 1, for_training=True)
    labels, groups = [s.label for s in samples], list(dataset.compute_group_ids().values())
    splitter = Splitter(train=TRAIN_COUNTS[name])
    splits = (splitter.create_splits(labels, groups, seed)[0] for seed in seeds)
    return [tuple([samples[i] for i in indices] for indices in split) for split in splits]


@contextmanager
def memoize_backbone() -> Iterator[Callable[[], None]]:
    """Record the backbone's outputs, and yield a function that starts their reuse."""
    forward, outputs = TimmNetwork.forward, {}

    def forward_memoized(network: TimmNetwork, pixels: torch.Tensor) -> tuple:
        keys = [
            hashlib.sha1(image[:, ::2, ::2].cpu().numpy().tobytes()).digest() for image in pixels
        ]
        if missing := [i for i, key in enumerate(keys) if key not in outputs or is_first_split]:
            maps, pooled = forward(network, pixels[missing])
            for index, *rows in zip(missing, *maps, pooled, strict=True):
                outputs[keys[index]] = rows
        *maps, pooled = map(torch.stack, zip(*(outputs[key] for key in keys), strict=True))
        return maps, pooled

    is_first_split = [True]
    with patch.object(TimmNetwork, "forward", forward_memoized):
        yield is_first_split.clear


def write_manifests(split: Split, directory: Path) -> list[str]:
    """Write the training and test images as two tables, and return the keys that name them."""
    keys = []
    for key, samples in zip(("data.root", "data.test"), split, strict=True):
        directory.mkdir(exist_ok=True)
        with (path := directory / f"{key}.csv").open("w", newline="") as file:
            rows = [(Path(sample.path).resolve(), sample.label) for sample in samples]
            csv.writer(file).writerows([("path", "label"), *rows])
        keys.append(f"{key}={path}")
    return keys


def run_experiment(
    splits: Sequence[Split], overrides: Sequence[str], checkout: Path | None = None
) -> tuple[float, float]:
    """Run `train.py` on each split: in this process, or else the one in `checkout`."""
    with tempfile.TemporaryDirectory() as directory, memoize_backbone() as start_reusing:
        directories, results = [Path(directory, str(seed)) for seed in range(len(splits))], []
        jobs = [
            [*overrides, *write_manifests(split, path), f"seed={path.name}", "report.private=true"]
            for split, path in zip(splits, directories, strict=True)
        ]
        if checkout:
            run_python(checkout.resolve(), "-c", JOBS_SCRIPT, json.dumps(jobs), directory)
            results = [json.loads((path / "run/metrics.json").read_text()) for path in directories]
        for keys in () if checkout else jobs:
            results.append(run_training(*keys)[0])
            start_reusing()
    return mean(each["mean_class_accuracy"] for each in results), results[0]["seconds"]["total"]


def run_vlfeat(splits: Sequence[Split]) -> tuple[float, float]:
    results = []
    for train, test in splits:
        arguments = [s.path for s in train], [s.label for s in train], [s.path for s in test]
        seconds, predictions = measure_runtime(partial(peers.run_vlfeat_fisher, *arguments))
        results.append((balanced_accuracy_score([s.label for s in test], predictions), seconds))
    return mean(accuracy for accuracy, _ in results), results[0][1]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--sets", nargs="+", default=list(TRAIN_COUNTS))
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--baseline", type=Path, help="the directory of another commit's files")
    options = parser.parse_args()

    def create_method(*overrides: str, checkout: Path | None = None) -> Method:
        keys = [*overrides, f"device={options.device}"]
        return partial(run_experiment, overrides=keys, checkout=checkout)

    methods: dict[str, Method] = {
        "default": create_method(),
        "accurate": create_method("experiment=accurate"),
        "vlfeat": run_vlfeat,
        "pretrained": create_method("experiment=pretrained"),
        "dinov2_probe": partial(probes.run_probe, DINOV2),
        "pretrained_resnet18": create_method("experiment=pretrained", f"backbone={RESNET18}"),
        "resnet18_probe": partial(probes.run_probe, RESNET18),
    }
    if options.baseline:
        methods["baseline"] = create_method(checkout=options.baseline)
    results: dict[str, list] = {name: [] for name in options.only or methods}
    # This loads the kernels, which only a process's first job waits for.
    run_training(f"data.root={options.data / 'steel'}", "split.train=5")
    for dataset in options.sets:
        splits = create_splits(options.data, dataset, range(options.splits))
        for name, rows in results.items():
            rows.append(methods[name](splits))
            print(f"{dataset}, {name}: {rows[-1][0]:.2%} in {rows[-1][1]:.2f} s", flush=True)
    table = [["", *options.sets, "mean", "seconds"]]
    for name, rows in results.items():
        accuracies, seconds = zip(*rows, strict=True)
        percentages = [f"{100 * each:.1f}" for each in (*accuracies, mean(accuracies))]
        table.append([name, *percentages, f"{sum(seconds):.1f}"])
    print_table(table)


if __name__ == "__main__":
    main()
