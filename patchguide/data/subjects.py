"""Decide whether subdirectories or a column identify subjects, such as patients."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from patchguide.data.names import SUBJECT_WORDS, are_enumerated
from patchguide.data.samples import Diagnostic, Manifest, casefold_name

MIN_GROUPS_PER_CLASS = 3
"""Fewer subdirectories are more probably variants of a class than its subjects."""


def has_enough_groups(
    labels: Sequence[str | None], groups: Sequence[str | None], min_count: int
) -> bool:
    """Return whether the classes that have groups have `min_count` of them on average."""
    pairs = {(label, group) for label, group in zip(labels, groups, strict=True) if group}
    return bool(pairs) and len(pairs) >= min_count * len({label for label, _ in pairs})


def group_by_subdirectory(manifest: Manifest, subdirectories: Sequence[Sequence[str]]) -> None:
    """Group the samples by the first level of subdirectories that has enough of them to split.

    Subdirectories of one name form one group, because a patient may occur in several classes.

    Args:
        manifest: Modified in place. A diagnostic states the result.
        subdirectories: For each sample and then each test sample, the names of the directories
            between its class directory and its file.
    """
    samples = manifest.samples + (manifest.test or [])
    labels = [sample.label for sample in samples]
    depths = range(1, max(map(len, subdirectories), default=0) + 1)
    # The last name is tried before the whole path: `40X/p1` and `100X/p1` are one patient.
    for depth, start in product(depths, (-1, 0)):
        paths = ["/".join(names[:depth][start:]) for names in subdirectories]
        groups = [casefold_name(path) or None for path in paths]
        names = [group for group in set(groups) if group]
        min_count = 2 if are_enumerated(names, SUBJECT_WORDS) else MIN_GROUPS_PER_CLASS
        if has_enough_groups(labels, groups, min_count):
            break
    else:
        if len({tuple(names) for names in subdirectories if names}) > 1:
            text = "The classes have too few subdirectories to split by, so these are not groups"
            manifest.diagnostics.append(Diagnostic(text))
        return
    samples = [replace(sample, group=group) for sample, group in zip(samples, groups, strict=True)]
    train_count = len(manifest.samples)
    manifest.samples, manifest.test = samples[:train_count], samples[train_count:] or None
    manifest.diagnostics.append(
        Diagnostic(
            f"Using {len(names)} subdirectories as groups, each on one side of every random split "
            "(data.group_subdirectories=false disables this)"
        )
    )
