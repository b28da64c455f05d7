"""End-to-end jobs against their peers, on the same splits: mean class accuracy, and the seconds
of one split from the first file read to the last prediction."""

import contextlib
import csv
import io
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

from sklearn.metrics import balanced_accuracy_score

from benchmarks import peers
from benchmarks.common import (
    TRAIN_COUNT_BY_DATASET,
    create_argument_parser,
    list_samples,
    measure_runtime,
    print_table,
)
from patchguide import cli

EXPERIMENTS = {
    "default": "experiment=default",
    "sift_only": "extra_branches=null",
    "accurate": "experiment=accurate",
    "bai2012": "experiment=bai2012",
}
PEER_NAMES = ("vlfeat", "opencv", "opencv_random")


def run_training(*overrides: str) -> tuple[dict, set[str]]:
    """Run `train.py` with `overrides`, and return its metrics and the paths of its test images."""
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        sys.argv = ["train", *overrides, f"hydra.run.dir={directory}"]
        cli.train()
        with Path(directory, "predictions.csv").open() as file:
            test_paths = {row["path"] for row in csv.DictReader(file)}
        return json.loads(Path(directory, "metrics.json").read_text()), test_paths


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[*EXPERIMENTS, *PEER_NAMES])
    options = parser.parse_args()
    if not set(EXPERIMENTS) & set(options.only):
        parser.error(f"--only must include one of {[*EXPERIMENTS]}, whose splits the peers use")
    peer_jobs = {"vlfeat": peers.run_vlfeat_fisher, "opencv": peers.run_opencv_words}
    peer_jobs["opencv_random"] = partial(peers.run_opencv_words, use_detector=False)
    # This loads the kernels, which only a process's first job waits for.
    run_training(f"data.root={options.data / 'steel'}", "split.train=5", f"device={options.device}")
    results = {name: {dataset: [] for dataset in TRAIN_COUNT_BY_DATASET} for name in options.only}
    for dataset, train_count in TRAIN_COUNT_BY_DATASET.items():
        root = options.data / dataset
        labels = {sample.path: sample.label for sample in list_samples(root)}
        overrides = f"data.root={root}", f"split.train={train_count}", f"device={options.device}"
        for seed in range(options.splits):
            for name in (name for name in EXPERIMENTS if name in options.only):
                metrics, test_set = run_training(
                    *overrides, "data.grayscale=true", EXPERIMENTS[name], f"seed={seed}"
                )
                results[name][dataset].append(
                    (metrics["mean_class_accuracy"], metrics["seconds"]["total"])
                )
            train_paths, test_paths = [p for p in labels if p not in test_set], sorted(test_set)
            for name in (name for name in peer_jobs if name in options.only):
                train_labels = [labels[path] for path in train_paths]
                seconds, predictions = measure_runtime(
                    partial(peer_jobs[name], train_paths, train_labels, test_paths)
                )
                accuracy = balanced_accuracy_score([labels[p] for p in test_paths], predictions)
                results[name][dataset].append((accuracy, seconds))
    rows = [["", *TRAIN_COUNT_BY_DATASET, "mean accuracy", "total time"]]
    for name, runs_by_dataset in results.items():
        means = [list(map(mean, zip(*runs, strict=True))) for runs in runs_by_dataset.values()]
        rows.append([name, *(f"{accuracy:.1%} in {seconds:.2f} s" for accuracy, seconds in means)])
        rows[-1] += [f"{mean(a for a, _ in means):.1%}", f"{sum(s for _, s in means):.2f} s"]
    print_table(rows)


if __name__ == "__main__":
    main()
