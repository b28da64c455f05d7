"""Selects the test images that a report shows, and computes their attributions or neighbors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from patchguide.data.cache import CachedImageDataset
from patchguide.evaluation.predictions import Prediction
from patchguide.model.attribution import Attribution, explain
from patchguide.model.model import Model
from patchguide.structures.grouping import group_indices

MAX_MISCLASSIFIED_EXAMPLES = 12
MAX_OTHER_EXAMPLES = 6
NEIGHBOR_COUNT = 3

TrainingImageLoader = Callable[[int], Tensor | None]
"""Maps an index in the training set to its (C, H, W) image, or to None if that is unavailable."""


@dataclass(frozen=True)
class Example:
    """A prediction, with the image and the model that are needed to explain it."""

    prediction: Prediction
    load_image: Callable[[], Tensor]
    model: Model
    load_training_image: TrainingImageLoader

    @property
    def predicted_label(self) -> str:
        return str(self.model.classes[self.prediction.predicted_index])

    @property
    def is_misclassified(self) -> bool:
        label = self.prediction.sample.label
        return label != self.predicted_label and label in self.model.class_names


@dataclass(frozen=True)
class Explanation:
    """The attribution of an example and, if its classifier keeps them, its nearest neighbors.

    Attributes:
        neighbor_labels: The classes of the nearest training images, nearest first.
        neighbor_images: Those images (C, H, W), preprocessed; empty if any is unavailable.
    """

    example: Example
    attribution: Attribution
    neighbor_labels: Sequence[str] = ()
    neighbor_images: Sequence[Tensor] = ()


def create_examples(
    predictions: Mapping[int, Prediction],
    dataset: CachedImageDataset,
    model: Model,
    load_training_image: TrainingImageLoader,
) -> dict[int, Example]:
    """Return an example for each prediction without an error. Keys are indices in `dataset`."""

    def create_loader(index: int) -> Callable[[], Tensor]:
        return lambda: dataset[index]

    return {
        index: Example(prediction, create_loader(index), model, load_training_image)
        for index, prediction in predictions.items()
        if not prediction.error
    }


def select_examples(examples: Iterable[Example]) -> list[Example]:
    """Return the most confident misclassifications, then one other example of several classes."""
    misclassified_by_path: dict[str, Example] = {}
    others_by_class: dict[int, Example] = {}
    for example in sorted(examples, key=lambda example: -example.prediction.confidence):
        if example.is_misclassified:
            misclassified_by_path.setdefault(example.prediction.sample.path, example)
        else:
            others_by_class.setdefault(example.prediction.predicted_index, example)
    return [
        *list(misclassified_by_path.values())[:MAX_MISCLASSIFIED_EXAMPLES],
        *list(others_by_class.values())[:MAX_OTHER_EXAMPLES],
    ]


@torch.no_grad()
def explain_examples(examples: Sequence[Example]) -> list[Explanation]:
    """Return an explanation of each example's predicted class, in the order of `examples`."""
    explanations = {}
    for model, indices in group_indices(example.model for example in examples).items():
        images = [examples[index].load_image() for index in indices]
        targets = [examples[index].prediction.predicted_index for index in indices]
        attributions = explain(model, images, targets)
        neighbors: list[list[int]] = [[] for _ in indices]
        if model.classifier.keeps_neighbors:
            neighbors = model.neighbours(images, NEIGHBOR_COUNT)[1].tolist()
        for index, attribution, row in zip(indices, attributions, neighbors, strict=True):
            example = examples[index]
            explanations[index] = Explanation(example, attribution, *_load_neighbors(example, row))
    return [explanations[index] for index in range(len(examples))]


def _load_neighbors(example: Example, indices: list[int]) -> tuple[list[str], list[Tensor]]:
    """Return the labels and the preprocessed images of the training samples at `indices`."""
    model = example.model
    labels = [str(model.classes[model.classifier.get_buffer("labels")[i]]) for i in indices]
    images = [image for image in map(example.load_training_image, indices) if image is not None]
    if len(images) < len(indices):
        return labels, []
    return labels, [model.preparation([image]).pixels[0] for image in images]
