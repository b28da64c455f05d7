"""Validation and encoding of training labels."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from patchguide.data.dataset import ImageDataset
from patchguide.errors import InputError
from patchguide.structures.quantized import QuantizedMatrix


class TrainingSet(NamedTuple):
    """What the classifier is fitted on. `labels` index `classes`, and there is a row an image."""

    embeddings: Tensor | QuantizedMatrix
    labels: list[int]
    groups: Sequence[Hashable] | None
    classes: list[Any]
    digests: Sequence[bytes]


def to_python_scalars(values: Any) -> list[Any]:
    """Convert to Python scalars, because tensors hash by identity."""
    try:
        return [value.item() if hasattr(value, "item") else value for value in values]
    except (RuntimeError, ValueError):
        raise InputError("labels and groups must have one value for each image") from None


def encode_labels(dataset: ImageDataset, labels: Any) -> tuple[list[Any], list[int]]:
    """Return the sorted classes and each image's class index, from `labels` or the dataset's."""
    names = dataset.class_names if labels is None else ()
    labels = to_python_scalars(dataset.labels if labels is None else labels)
    if len(labels) != len(dataset):
        raise InputError(f"labels must have {len(dataset)} entries, got {len(labels)}")
    for index, label in enumerate(labels):
        if label is None or label != label:
            raise InputError(f"labels must not be missing, got {label} at index {index}")
    try:
        classes = sorted(set(labels))
    except TypeError:
        raise InputError("labels must be all strings or all numbers") from None
    if len(classes) < 2:
        raise InputError(f"labels must contain at least 2 classes, got {len(classes)}")
    index_by_class = {label: index for index, label in enumerate(classes)}
    if set(classes) <= set(range(len(names))):
        classes = [names[int(label)] for label in classes]
    return classes, [index_by_class[label] for label in labels]
