"""Per-image predictions. An invalid image gets an error message and does not affect the others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from patchguide.data.cache import CachedImageDataset
from patchguide.data.samples import Diagnostic, Sample
from patchguide.model.model import Model
from patchguide.network.decision import compute_decision_confidence
from patchguide.network.preparation import Preparation
from patchguide.structures.grouping import chunk_sequence

RANGE_CHECK_BATCH_SIZE = 32


@dataclass(frozen=True, slots=True)
class Prediction:
    """The model's output for one test image.

    Attributes:
        sample: The image's path and label.
        split_index: The train/test split in which the image was tested.
        group_id: Shared by images that are not independent, such as those of one patient.
        probabilities: (class_count,) calibrated probabilities, or None if `error` is set.
        predicted_index: The predicted class, after any alarm threshold.
        decision_confidence: What `Decision.review` is compared with; 0 if `error` is set.
        error: Why the image has no prediction; empty if it has one.
        is_duplicate: Whether the image is a copy of a training image, and so is not scored.
    """

    sample: Sample
    split_index: int
    group_id: int = -1
    probabilities: np.ndarray | None = None
    predicted_index: int = -1
    decision_confidence: float = 0.0
    error: str = ""
    is_duplicate: bool = False

    @property
    def confidence(self) -> float:
        """The probability of the predicted class."""
        assert self.probabilities is not None
        return float(self.probabilities[self.predicted_index])


@torch.no_grad()
def predict_samples(
    model: Model,
    dataset: CachedImageDataset,
    indices: Sequence[int],
    group_ids: Mapping[int, int],
    split_index: int = 0,
    leaked_indices: Collection[int] = (),
    compute_logits: Callable[[Sequence[int]], Tensor] | None = None,
) -> dict[int, Prediction]:
    """Predict a subset of `dataset`.

    Args:
        model: A fitted model.
        dataset: The decoded images.
        indices: The samples to predict.
        group_ids: The group of each readable sample, by index.
        split_index: Stored in each prediction.
        leaked_indices: Edited copies of training images. The model recognizes exact ones.
        compute_logits: Replaces `model.calibrated`, and takes indices in `dataset`.

    Returns:
        A prediction for each index, in the order of `indices`.
    """
    errors = _find_invalid_images(model.preparation, dataset, indices)
    predictions = {
        index: Prediction(dataset.samples[index], split_index, error=error)
        for index, error in errors.items()
    }
    if valid_indices := [index for index in indices if index not in errors]:
        if compute_logits:
            scores = compute_logits(valid_indices)
        else:
            scores = model.calibrated(dataset.create_subset(valid_indices))
        thresholded_scores = model.decision(scores)
        outputs = zip(
            scores.softmax(1).cpu().numpy(),
            thresholded_scores.argmax(1).tolist(),
            compute_decision_confidence(thresholded_scores).tolist(),
            strict=True,
        )
        for index, output in zip(valid_indices, outputs, strict=True):
            predictions[index] = Prediction(
                dataset.samples[index], split_index, group_ids[index], *output
            )
        digests = [dataset.metadata[index].digest for index in valid_indices]
        for index, is_known in zip(
            valid_indices, model.match_training_digests(digests), strict=True
        ):
            if is_known or index in leaked_indices:
                predictions[index] = replace(predictions[index], is_duplicate=True)
    return {index: predictions[index] for index in indices}


def describe_invalid_image(error: str) -> Diagnostic:
    """Wrap `error`, which contains a path, so that a private report can omit it."""
    return Diagnostic("Invalid image", [error])


def _find_invalid_images(
    preparation: Preparation, dataset: CachedImageDataset, indices: Sequence[int]
) -> dict[int, str]:
    """Return an error message for each image that is unreadable or on another intensity scale."""
    errors = {index: dataset.errors[index] for index in indices if index in dataset.errors}
    # A uint8 image is always in range for a uint8 model, so it need not be loaded here.
    unchecked_indices = [
        index
        for index in indices
        if index not in errors
        and not (preparation.is_uint8 and dataset.metadata[index].dtype == "uint8")
    ]
    for chunk in chunk_sequence(unchecked_indices, RANGE_CHECK_BATCH_SIZE):
        messages = preparation.find_out_of_range_images([dataset[index] for index in chunk])
        for offset, message in messages.items():
            errors[chunk[offset]] = f"{dataset.samples[chunk[offset]].path}: {message}"
    return errors
