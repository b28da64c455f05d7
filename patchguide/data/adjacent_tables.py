"""Detect a manifest that holds the labels of the images in a directory."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from patchguide.data.columns import LABEL_NAMES, USUAL_NAMES, find_usual_columns, read_one_hot
from patchguide.data.names import are_enumerated, is_placeholder_name
from patchguide.data.samples import Sample, casefold_name
from patchguide.data.table_reader import TABLE_EXTENSIONS, Table, read_table
from patchguide.data.tree import Directory, get_stem
from patchguide.errors import InputError

MAX_TABLES_PER_DIRECTORY = 12
"""More files than this are annotations of single images."""
MAX_TABLE_COUNT = 24
MIN_AGREEMENT = 0.9
PROBE_ROW_COUNT = 200


def find_label_tables(tree: Directory, samples: Sequence[Sample]) -> list[str]:
    """Find the manifests in `tree` that label `samples` otherwise than their directories do.

    Args:
        tree: The directory to search.
        samples: Its images, labeled by directory.

    Returns:
        The manifests' paths, with those that list the most images first.
    """
    paths = []
    for directory in tree.iter_directories():
        candidates = [p for p in directory.skipped_paths if p.lower().endswith(TABLE_EXTENSIONS)]
        if len(candidates) > MAX_TABLES_PER_DIRECTORY:
            stems = set(map(get_stem, directory.image_paths))
            candidates = [
                path
                for path in candidates
                if not path.lower().endswith(".txt") and get_stem(path) not in stems
            ]
        paths += candidates
    if not (paths and samples):
        return []
    labels_by_name: dict[str, set[str | None]] = {}
    for sample in samples:
        name = casefold_name(os.path.basename(sample.path))
        for key in (name, os.path.splitext(name)[0]):
            labels_by_name.setdefault(key, set()).add(sample.label)
    class_names = list({sample.label for sample in samples if sample.label})
    has_classes = not (
        len(class_names) < 2
        or are_enumerated(class_names)
        or all(map(is_placeholder_name, class_names))
    )
    counts = {}
    for path in sorted(paths, key=lambda path: path.count(os.sep))[:MAX_TABLE_COUNT]:
        try:
            table = read_table(Path(path), USUAL_NAMES)
            count = _count_relabeled_rows(table, labels_by_name, has_classes)
        except (InputError, OSError):
            continue
        # A manifest of a few images, such as a list of errors, does not label the dataset.
        if count > (len(samples) / 4 if has_classes else 0):
            counts[path] = count
    return sorted(counts, key=lambda path: -counts[path])


def _count_relabeled_rows(
    table: Table, labels_by_name: dict[str, set[str | None]], has_classes: bool
) -> int:
    """Count the rows that name an image, or return 0 if the directories are the classes."""

    def get_labels(cell: str) -> set[str | None]:
        return labels_by_name.get(casefold_name(cell.replace("\\", "/").rpartition("/")[2]), set())

    if len(table.header) < 2:
        return 0
    probes = table.rows[:: len(table.rows) // PROBE_ROW_COUNT + 1]
    path_index = max(
        range(len(table.header)),
        key=lambda index: len({row[index] for row in probes if get_labels(row[index])}),
    )
    directory_labels = [get_labels(row[path_index]) for row in table.rows]
    row_count = sum(map(bool, directory_labels))
    if not has_classes:
        return row_count
    columns = [table.get_column(name) for name in find_usual_columns(table, LABEL_NAMES)]
    one_hot_labels = [] if columns else read_one_hot(table)[1]
    if one_hot_labels and all(one_hot_labels):
        columns = [one_hot_labels]
    if not columns or any(_agrees_with_directories(c, directory_labels) for c in columns):
        return 0
    return row_count


def _agrees_with_directories(
    cells: Sequence[str], directory_labels: Sequence[set[str | None]]
) -> bool:
    """Return whether each label is in one directory, as with equal classes or their subclasses."""
    counts = Counter(
        (cell, next(iter(labels)))
        for cell, labels in zip(cells, directory_labels, strict=True)
        if len(labels) == 1
    )
    max_counts: Counter[str] = Counter()
    for (cell, _), count in counts.items():
        max_counts[cell] = max(max_counts[cell], count)
    return max_counts.total() >= MIN_AGREEMENT * counts.total()
