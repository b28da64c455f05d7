"""Checks for dataset problems that bias a score: leaks, conflicting labels and mixed scales."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from patchguide.data.cache import CachedImageDataset
from patchguide.data.samples import Diagnostic
from patchguide.errors import format_list
from patchguide.structures.grouping import group_indices

MAX_PEAK_RATIO = 8
"""A larger ratio between median peak intensities indicates different bit depths."""


def audit_dataset(
    dataset: CachedImageDataset, group_ids: Mapping[int, int], train_count: int
) -> list[Diagnostic]:
    """Run every check on a dataset.

    Args:
        dataset: The training samples, followed by the predefined test set, if any.
        group_ids: The result of `dataset.compute_group_ids()`.
        train_count: The number of samples before the predefined test set.

    Returns:
        One diagnostic for each kind of problem detected.
    """
    duplicate_groups = dataset.find_duplicate_groups()
    return [
        *_check_label_conflicts(dataset, duplicate_groups),
        *_check_leaks(dataset, duplicate_groups, group_ids, train_count),
        *_check_unreadable_classes(dataset, train_count),
        *_check_intensity_scales(dataset),
    ]


def find_leaked_images(duplicate_groups: Sequence[list[int]], train_count: int) -> set[int]:
    """Return the samples from `train_count` on that are copies of an earlier sample."""
    groups = (group for group in duplicate_groups if group[0] < train_count)
    return {index for group in groups for index in group if index >= train_count}


def _check_label_conflicts(
    dataset: CachedImageDataset, duplicate_groups: Sequence[list[int]]
) -> Iterator[Diagnostic]:
    conflicts = []
    for group in duplicate_groups:
        index_by_label = {label: i for i in group if (label := dataset.samples[i].label)}
        if len(index_by_label) > 1:
            conflicts.append(list(index_by_label.values()))
    if conflicts:
        text = f"{len(conflicts)} images have duplicates with conflicting labels"
        yield Diagnostic(text, _format_duplicates(dataset, conflicts))


def _check_leaks(
    dataset: CachedImageDataset,
    duplicate_groups: Sequence[list[int]],
    group_ids: Mapping[int, int],
    train_count: int,
) -> Iterator[Diagnostic]:
    leaked_groups = [group for group in duplicate_groups if group[0] < train_count <= group[-1]]
    leaked_indices = find_leaked_images(duplicate_groups, train_count)
    if leaked_groups:
        yield Diagnostic(
            f"{len(leaked_indices)} test images are also training images, or edited copies of them",
            _format_duplicates(dataset, leaked_groups),
        )
    elif duplicate_groups and train_count == len(dataset):
        yield Diagnostic(
            f"{len(duplicate_groups)} images have identical or edited copies, kept on one side of "
            "every split (data.group_duplicates=false separates the edited ones)",
            _format_duplicates(dataset, duplicate_groups),
        )
    train_group_ids = {group_id for i, group_id in group_ids.items() if i < train_count}
    related_paths = [
        dataset.samples[i].path
        for i in dataset.metadata
        if i >= train_count and i not in leaked_indices and group_ids[i] in train_group_ids
    ]
    if related_paths:
        yield Diagnostic(
            f"{len(related_paths)} test images share a group or patient with training images, "
            "which inflates the score",
            related_paths,
        )


def _check_unreadable_classes(
    dataset: CachedImageDataset, train_count: int
) -> Iterator[Diagnostic]:
    labels = [str(sample.label) for sample in dataset.samples[:train_count]]
    readable_labels = {labels[i] for i in dataset.metadata if i < train_count}
    if missing_classes := sorted(set(labels) - readable_labels):
        names = format_list(missing_classes)
        yield Diagnostic(f"Classes with no readable image are omitted from the model: {names}")


def _check_intensity_scales(dataset: CachedImageDataset) -> Iterator[Diagnostic]:
    # uint8 has only one scale, so its classes are pooled: a dark class is not a lower bit depth.
    indices, metadata = list(dataset.metadata), list(dataset.metadata.values())
    subsets = group_indices(
        (item.dtype, None if item.dtype == "uint8" else dataset.samples[index].label)
        for index, item in dataset.metadata.items()
    )
    median_peaks = sorted(
        (statistics.median(metadata[i].peak for i in subset), indices[subset[0]])
        for subset in subsets.values()
    )
    if not median_peaks:
        return
    (min_peak, min_index), (max_peak, max_index) = median_peaks[0], median_peaks[-1]
    if max_peak > MAX_PEAK_RATIO * min_peak:
        yield Diagnostic(
            f"The images are on different scales, with peak intensities of {min_peak:.3g} and "
            f"{max_peak:.3g}, so the model may learn their bit depth",
            [dataset.samples[min_index].path, dataset.samples[max_index].path],
        )


def _format_duplicates(dataset: CachedImageDataset, groups: Sequence[list[int]]) -> list[str]:
    samples = dataset.samples
    return [f"{samples[group[0]].path} = {samples[group[-1]].path}" for group in groups]
