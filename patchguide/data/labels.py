"""Reconcile the spellings of class names, and recognize values that are not classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

from patchguide.data.samples import Diagnostic, Manifest, Sample
from patchguide.errors import InputError, format_list

MISSING_VALUE_PATTERN = re.compile(
    r"|#(?i:N/A|NA|NV|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!)|N/A|n/a|NaN|nan|<NA>|NULL|\\N"
)
"""What spreadsheets, pandas and databases export for a missing value. `NA` is a valid class."""


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty, or a marker such as `#N/A`."""
    return bool(MISSING_VALUE_PATTERN.fullmatch(cell))


@lru_cache(maxsize=4096)
def get_spelling_key(label: str) -> str:
    """Return a key that is equal for the spellings of one class.

    >>> [get_spelling_key(label) for label in ("No_Crack\\u200b", "1.0", "007")]
    ['no crack', '1', '007']
    """
    text = unicodedata.normalize("NFKC", label)
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", " ", text).strip().casefold()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def merge_label_spellings(manifest: Manifest, class_names: Collection[str] = ()) -> None:
    """Give each class one spelling: that of the model, or else the most frequent in training.

    Args:
        manifest: Modified in place. A diagnostic lists the replaced spellings.
        class_names: The model's classes, if there is a model.

    Raises:
        InputError: Training labels are one letter in both cases, which may be two classes.
    """
    counts = Counter(sample.label for sample in manifest.samples if sample.label)
    labels = sorted(counts, key=lambda label: (-counts[label], len(label), label))
    test_labels = sorted({sample.label for sample in manifest.test or [] if sample.label})
    spelling_by_key: dict[str, str] = {}
    replacements = {}
    for label in [*class_names, *labels, *test_labels]:
        spelling = spelling_by_key.setdefault(get_spelling_key(label), label)
        if spelling == label or label in class_names:
            continue
        if not class_names and label in counts and len(label) == 1 and label.swapcase() == spelling:
            raise InputError(
                f"the labels {spelling} and {label} differ only in case: use one spelling, or set "
                "data.merge_spellings=false if they are two classes"
            )
        replacements[label] = spelling
    if not replacements:
        return

    def replace_label(sample: Sample) -> Sample:
        label = replacements.get(sample.label or "")
        return replace(sample, label=label) if label else sample

    manifest.samples = list(map(replace_label, manifest.samples))
    manifest.test = manifest.test and list(map(replace_label, manifest.test))
    pairs = format_list(f"{label!r} as {spelling!r}" for label, spelling in replacements.items())
    manifest.diagnostics.append(
        Diagnostic(f"Reading the label {pairs} (data.merge_spellings=false keeps them apart)")
    )


def describe_combined_labels(class_names: Collection[str]) -> Iterator[Diagnostic]:
    """Report the classes, such as `rust scab`, whose names consist of other classes' names."""
    known_names = set(class_names)
    combined_names = [
        name
        for name in class_names
        if any(
            len(parts := set(re.split(separator, name))) > 1 and parts <= known_names
            for separator in (r"\s*[|;,+&/]\s*", r"\s+")
        )
    ]
    if combined_names:
        yield Diagnostic(
            "An image has one class, so a label that combines other labels is trained as a "
            f"separate class: {format_list(combined_names)}"
        )
