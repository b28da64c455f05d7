"""Linear probes: logistic regression on a pretrained network's pooled output, at 224 × 224."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from benchmarks.common import measure_runtime
from benchmarks.peers import map_in_parallel
from patchguide.data.samples import Sample
from patchguide.structures.grouping import chunk_sequence

SIZE, BATCH_SIZE = 224, 8
CANDIDATES = [(Normalizer, C) for C in (10, 1, 100, 1000)]
CANDIDATES += [(StandardScaler, C) for C in (0.001, 0.01, 0.1, 1)]
"""Pairs of a scaling of the features and an inverse regularization strength."""


@cache
def load_network(name: str) -> torch.nn.Module:
    options = {"img_size": SIZE} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    network = timm.create_model(name, pretrained=True, num_classes=0, **options)
    return network.eval().to(memory_format=torch.channels_last)


def compute_features(network: torch.nn.Module, paths: Sequence[str]) -> np.ndarray:
    """Each core takes whole batches, which is faster than sharing one."""
    mean, std = (torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))

    @torch.inference_mode()
    def process_batch(batch: Sequence[str]) -> np.ndarray:
        torch.get_num_threads()
        torch.set_num_threads(1)
        images = [Image.open(path).convert("RGB").resize((SIZE, SIZE)) for path in batch]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
        return network((pixels / 255 - mean) / std).numpy()

    thread_count = torch.get_num_threads()
    features = map_in_parallel(process_batch, chunk_sequence(paths, BATCH_SIZE))
    torch.set_num_threads(thread_count)
    return np.concatenate(features)


def run_probe(name: str, splits: Sequence[Sequence[Sequence[Sample]]]) -> tuple[float, float]:
    """Return the accuracy of the candidate that tests best, and one split's seconds."""
    network = load_network(name)
    paths = sorted({sample.path for split in splits for part in split for sample in part})
    feature_seconds, features = measure_runtime(lambda: compute_features(network, paths))
    features_by_path = dict(zip(paths, features, strict=True))

    def score_split(split: Sequence[Sequence[Sample]], scaler: type, C: float) -> float:
        train, test = ([features_by_path[sample.path] for sample in part] for part in split)
        classifier = LogisticRegression(C=C, class_weight="balanced", max_iter=1000)
        model = make_pipeline(scaler(), classifier).fit(train, [s.label for s in split[0]])
        return balanced_accuracy_score([s.label for s in split[1]], model.predict(test))

    fit_seconds = measure_runtime(lambda: score_split(splits[0], *CANDIDATES[0]))[0]
    accuracies = map_in_parallel(
        lambda each: np.mean([score_split(split, *each) for split in splits]), CANDIDATES
    )
    return max(accuracies), feature_seconds + fit_seconds
