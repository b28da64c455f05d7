"""List samples from a directory with one subdirectory per class."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from patchguide.data.adjacent_tables import find_label_tables
from patchguide.data.layouts import (
    LAYOUT_ADVICE,
    Layout,
    Source,
    detect_layout,
    find_anomaly_layout,
    list_class_sources,
)
from patchguide.data.masks import remove_masks
from patchguide.data.samples import Diagnostic, Manifest, Sample
from patchguide.data.subjects import group_by_subdirectory
from patchguide.data.tree import Directory, read_tree
from patchguide.errors import InputError

ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


class DirectoryOptions(NamedTuple):
    """The `data` config keys of the same names."""

    detect_layout: bool = True
    skip_masks: bool = True
    group_subdirectories: bool = True


def scan_directory(
    root: Path, options: DirectoryOptions, class_names: Collection[str] | None, key: str
) -> Manifest:
    """List the images under `root`, recursively.

    Args:
        root: A directory of class directories, or of a train and a test directory of them.
        options: The inferences to make.
        class_names: The known classes, or None if `root` is the training set.
        key: The config key of `root`, for messages.

    Returns:
        The samples, each labeled with its class directory's name. An image outside any class
        directory is unlabeled. `test` is set if `root` has a predefined split.

    Raises:
        InputError: The layout is ambiguous, or a manifest holds the labels of a training set.
    """
    tree = read_tree(str(root))
    mask_paths = remove_masks(tree) if options.skip_masks else []
    layout = Layout(list_class_sources(tree))
    if options.detect_layout:
        layout = detect_layout(tree, class_names or ())
    samples, subdirectories = _list_samples(layout.sources)
    test_samples, test_subdirectories = _list_samples(layout.test_sources or [])
    manifest = Manifest(samples, test_samples or None, layout.diagnostics)
    if options.detect_layout:
        _check_label_tables(tree, manifest, class_names, key)
    if options.group_subdirectories:
        group_by_subdirectory(manifest, subdirectories + test_subdirectories)
    if len({sample.label for sample in samples} - {None}) < 2:
        manifest.advice = _describe_content(tree, samples, key)
    for paths, description in (
        (mask_paths, "masks of other images (data.skip_masks=false keeps them)"),
        (tree.list_skipped_paths(), "hidden, empty or non-image entries"),
    ):
        if names := [path.removeprefix(os.path.join(tree.path, "")) for path in paths]:
            manifest.diagnostics.append(Diagnostic(f"Skipped {len(names)} {description}", names))
    return manifest


def _list_samples(sources: Sequence[Source]) -> tuple[list[Sample], list[list[str]]]:
    """Return the samples, and the directory names that may identify each one's subject."""
    entries = []
    for source in sources:
        for directory in source.directory.iter_directories():
            names = directory.path.removeprefix(source.directory.path).split(os.sep)[1:]
            names = [source.subject, *names] if source.subject else names
            label = source.label
            for path in directory.image_paths:
                entries.append((Sample(path.removeprefix(f".{os.sep}"), label), names))
    entries.sort(key=lambda entry: entry[0].path.split(os.sep))
    return [sample for sample, _ in entries], [names if s.label else [] for s, names in entries]


def _check_label_tables(
    tree: Directory, manifest: Manifest, class_names: Collection[str] | None, key: str
) -> None:
    """Reject, or for prediction remove, directory labels that an adjacent manifest replaces."""
    samples = manifest.samples if class_names is None else manifest.test or manifest.samples
    if class_names and any(sample.label in class_names for sample in samples):
        return
    if not (table_paths := find_label_tables(tree, samples)):
        return
    if class_names is None:
        command = f"{key}={table_paths[0]}"
        if test_paths := [
            path
            for path in find_label_tables(tree, manifest.test or [])
            if path not in table_paths and "submission" not in os.path.basename(path).lower()
        ]:
            command += f", and data.test={test_paths[0]} for its test set"
        raise InputError(
            f"{tree.path}: the labels appear to be in {os.path.basename(table_paths[0])}, not in "
            f"directory names. Set {command}; {LAYOUT_ADVICE}"
        )
    samples[:] = [Sample(sample.path) for sample in samples]
    text = f"The images are unlabeled. To score them, set {key} to the manifest that lists them"
    manifest.diagnostics.append(Diagnostic(text, table_paths))


def _describe_content(tree: Directory, samples: Sequence[Sample], key: str) -> str:
    """Return a sentence on what `tree` contains instead of class directories, or nothing."""
    if anomaly := find_anomaly_layout(tree):
        return (
            f". This is MVTec's layout, which trains on {anomaly.normal_class} only: "
            f"experiment=anomaly takes it as it is, and {key}={anomaly.test.path} classifies its "
            "defect types"
        )
    if archives := [p for p in tree.list_skipped_paths() if p.lower().endswith(ARCHIVE_EXTENSIONS)]:
        return f". Extract the archive {archives[0]}, and set {key} to the directory"
    if unlabeled_count := sum(sample.label is None for sample in samples):
        return (
            f". {unlabeled_count} images are outside any class directory: move them into one "
            f"directory per class, or set {key} to a CSV manifest with the columns path and label"
        )
    return ""
