"""Validates, decodes, audits and splits the images of a training run."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchguide.data.audit import audit_dataset, find_leaked_images
from patchguide.data.cache import CACHE_CAPACITY_BYTES, CachedImageDataset, DecodeOptions
from patchguide.data.dataset import ImageDataset
from patchguide.data.samples import Diagnostic, Manifest, Sample
from patchguide.data.splits import Split, Splitter
from patchguide.errors import InputError, prefix_parameter_errors
from patchguide.evaluation.predictions import describe_invalid_image
from patchguide.evaluation.results import DiagnosticLogger
from patchguide.evaluation.sweep_cache import SweepCache
from patchguide.evaluation.tuning import GridSearch

METADATA_BYTES_PER_SAMPLE = 1024


@dataclass(frozen=True)
class TrainingData:
    """Decoded images with their splits.

    Attributes:
        dataset: The training samples, followed by those of any separate test set.
        group_ids: The group of each readable sample, by its index in `dataset`.
        splits: The training indices and the test indices of each split.
        fingerprint: Equal for runs with the same samples and splits.
        leaked_indices: The images of a separate test set that are copies of training images.
        cache: The results of the sweep's earlier jobs.
        dataset_key: Identifies `dataset` in `cache`.
    """

    dataset: CachedImageDataset
    group_ids: dict[int, int]
    splits: list[Split]
    fingerprint: str
    leaked_indices: set[int]
    cache: SweepCache
    dataset_key: str

    def get_fit_arguments(
        self, indices: Sequence[int]
    ) -> tuple[ImageDataset, list[str | None], list[int]]:
        """Return the images, labels and groups at `indices`, as `Model.fit` takes them."""
        labels = [self.dataset.samples[index].label for index in indices]
        return self.dataset.create_subset(indices), labels, [self.group_ids[i] for i in indices]


def check_feasibility(manifest: Manifest, splitter: Splitter, search: GridSearch) -> None:
    """Raise `InputError` for each problem that can be detected without reading an image."""
    labels = [str(sample.label) for sample in manifest.samples]
    trains_on_all = manifest.test or splitter.refit
    train_size = len(labels) if trains_on_all else splitter.estimate_train_size(labels)
    for model in search.unfitted_models:
        with prefix_parameter_errors("decision."):
            model.decision.get_positive_index(sorted(set(labels)))
        model.check_memory(train_size)
    # A class may be too small because of missing files, which get their own error when decoded.
    if manifest.test is None and not any(sample.error for sample in manifest.samples):
        splitter.check_class_sizes(labels)


def load_training_data(
    manifest: Manifest,
    options: DecodeOptions,
    splitter: Splitter,
    search: GridSearch,
    seed: int,
    log: DiagnosticLogger,
    cache: SweepCache,
) -> TrainingData:
    """Decode, audit and split the samples of `manifest`.

    Args:
        manifest: The training samples, and any separate test set.
        options: How files are decoded, and whether unreadable ones are an error.
        splitter: Creates the splits if there is no separate test set.
        search: Its candidates limit the downscaling during decoding.
        seed: The seed of the splits.
        log: Called with each diagnostic.
        cache: Has the decoded images if an earlier job of the sweep read the same ones.
    """
    train_count = len(manifest.samples)
    samples = manifest.samples + (manifest.test or [])
    dataset_key = _compute_dataset_key(samples, options, search)
    dataset = cache.get_or_compute(
        dataset_key,
        lambda: CachedImageDataset(
            samples, options, search.get_min_downscale_factor, search.progress, for_training=True
        ),
        _estimate_dataset_bytes,
    )
    if dataset.errors and not options.skip_unreadable:
        advice = f"{len(dataset.errors)} unreadable; set data.skip_unreadable=true to skip them"
        raise InputError("\n".join([*dataset.errors.values(), advice]))
    for index, error in dataset.errors.items():
        if index < train_count:
            log(describe_invalid_image(error))
    group_ids = dataset.compute_group_ids()
    for diagnostic in audit_dataset(dataset, group_ids, train_count):
        log(diagnostic)

    indices = [index for index in range(train_count) if index not in dataset.errors]
    if manifest.test:
        if splitter.folds or splitter.repeats > 1:
            log(Diagnostic("split.folds and split.repeats do not apply to a separate test set"))
        splits = [(indices, list(range(train_count, len(samples))))]
    else:
        labels = [str(samples[index].label) for index in indices]
        groups = [group_ids[index] for index in indices]
        splits = [
            ([indices[i] for i in train], [indices[i] for i in test])
            for train, test in splitter.create_splits(labels, groups, seed)
        ]
    leaked_indices = find_leaked_images(dataset.find_duplicate_groups(), train_count)
    fingerprint = manifest.compute_fingerprint(splits)
    return TrainingData(dataset, group_ids, splits, fingerprint, leaked_indices, cache, dataset_key)


def _compute_dataset_key(
    samples: Sequence[Sample], options: DecodeOptions, search: GridSearch
) -> str:
    """Hash the samples, each file's size and times, and the settings that affect decoding."""
    preparations = {repr(model.preparation.get_config()) for model in search.unfitted_models}
    digest = hashlib.sha256(repr([options, sorted(preparations)]).encode())
    for sample in samples:
        stat = os.stat(sample.path) if os.path.isfile(sample.path) else None
        version = stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest.update(
            repr([sample.path, sample.label, sample.group, sample.error, version]).encode()
        )
        if sample.pixels is not None:
            digest.update(sample.pixels.numpy().tobytes())
    return digest.hexdigest()


def _estimate_dataset_bytes(dataset: CachedImageDataset) -> int:
    """Return an upper bound, which assumes three channels."""
    pixel_bytes = sum(
        3 * math.prod(each.shape) * np.dtype(each.dtype).itemsize
        for each in dataset.metadata.values()
    )
    return min(pixel_bytes, CACHE_CAPACITY_BYTES) + METADATA_BYTES_PER_SAMPLE * len(dataset)
