"""The classifier interface."""

from collections.abc import Hashable, Sequence
from typing import Self

import torch
from torch import Tensor

from patchguide.classifiers.validation import CrossValidationResult, create_folds
from patchguide.errors import InputError
from patchguide.ops.linalg import safe_sqrt
from patchguide.ops.precision import disable_autocast
from patchguide.ops.sparse import coalesce_if_sparse, compute_row_sums, get_values, replace_values
from patchguide.stats.calibration import fit_temperature_scaling
from patchguide.structures.module import FittableModule
from patchguide.structures.quantized import QuantizedMatrix
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_bool, check_int


class Classifier(FittableModule):
    """Maps embeddings to scores whose softmax is calibrated on held-out folds.

    A subclass implements `learn` and `decide`, and declares its capabilities.

    Args:
        buffer_names: the buffers that `fit` fills.
        sqrt: take the square roots of embeddings that are distributions. Others are unchanged.
        seed: seeds the folds.
    """

    needs_labels = True
    is_differentiable = True
    keeps_neighbors = False
    """Whether it implements `neighbours`, and stores the training `labels`."""
    fits_class_biases = True

    inverse_temperature: Tensor
    class_biases: Tensor
    applies_sqrt: bool
    validation: CrossValidationResult
    """Set by `fit`, and not saved."""

    def __init__(self, *buffer_names: str, sqrt: bool = True, seed: int = 0) -> None:
        super().__init__("inverse_temperature", "class_biases", *buffer_names)
        self.register_fitted_attributes("applies_sqrt")
        self.sqrt = check_bool("sqrt", sqrt)
        self.seed = check_int("seed", seed, 0)

    @property
    def requires_sqrt(self) -> bool:
        return self.sqrt

    def validate_input_spec(self, spec: EmbeddingSpec) -> None:
        """Reject embeddings that it cannot classify, before any image is read."""

    def estimate_fit_memory(self, image_count: int) -> int:
        """Return the bytes that `fit` needs in addition to the embeddings."""
        return 0

    def can_stream(self, spec: EmbeddingSpec, image_count: int) -> bool:
        """Return whether `fit` should get this many embeddings as a `QuantizedMatrix`."""
        return False

    @disable_autocast
    @torch.no_grad()
    def fit(
        self,
        vectors: Tensor | QuantizedMatrix,
        labels: Tensor | Sequence[int],
        groups: Sequence[Hashable] | None = None,
    ) -> Self:
        """Fit and calibrate the classifier.

        Args:
            vectors: (N, D) embeddings, dense or sparse, or quantized if `can_stream`.
            labels: (N,) class indices from 0, without gaps.
            groups: N group IDs. The embeddings of one group share a validation fold.
        """
        labels = torch.as_tensor(labels, device=vectors.device).long()
        groups = groups.tolist() if isinstance(groups, Tensor) else groups
        counts = labels.bincount()
        if len(labels) != len(vectors):
            raise InputError(f"labels must have {len(vectors)} entries, got {len(labels)}")
        if len(counts) < 2 or not counts.all():
            raise InputError(
                "labels must index at least 2 classes from 0 without gaps, got the class counts "
                f"{counts.tolist()}"
            )
        folds = labels.new_tensor(create_folds(labels.tolist(), groups, self.seed))
        if isinstance(vectors, QuantizedMatrix):
            self.applies_sqrt = False
            indices, scores = self.learn_streamed(vectors, labels, folds)
        else:
            self.applies_sqrt = self.requires_sqrt and is_l1_normalized(coalesce_if_sparse(vectors))
            indices, scores = self.learn(self._transform_input(vectors), labels, folds)
        labels = labels[indices]
        calibration = fit_temperature_scaling(scores, labels, counts, self.fits_class_biases)
        self.inverse_temperature = calibration.inverse_temperature
        self.class_biases = calibration.class_biases
        scores = self._calibrate_scores(scores)
        self.validation = CrossValidationResult(scores, labels, calibration.loss)
        return self

    @disable_autocast
    def forward(self, vectors: Tensor) -> Tensor:
        """Map embeddings (B, D) to calibrated logits (B, classes)."""
        self.check_fitted()
        return self._calibrate_scores(self.decide(self._transform_input(vectors)))

    def learn(self, vectors: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
        """Fit on all rows.

        Args:
            vectors: (N, D).
            labels: (N,).
            folds: (N,). A row whose fold is −1 is never held out.

        Returns:
            The indices (M,) of some rows, and their scores (M, classes) from fits that exclude
            their fold.
        """
        raise NotImplementedError

    def learn_streamed(
        self, vectors: QuantizedMatrix, labels: Tensor, folds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like `learn`, for a classifier that `can_stream`."""
        raise NotImplementedError

    def decide(self, vectors: Tensor) -> Tensor:
        """Return the scores (B, classes) before calibration."""
        raise NotImplementedError

    def neighbours(self, vectors: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        """Return the distances and indices, each (B, count), of the nearest training embeddings."""
        raise InputError("only a nearest-neighbor classifier stores its training embeddings")

    def _transform_input(self, vectors: Tensor) -> Tensor:
        vectors = coalesce_if_sparse(vectors)
        if not self.applies_sqrt:
            return vectors
        return replace_values(vectors, safe_sqrt(get_values(vectors)))

    def _calibrate_scores(self, scores: Tensor) -> Tensor:
        return self.inverse_temperature * (scores + self.class_biases)


def is_l1_normalized(vectors: Tensor) -> bool:
    """Return whether every row of `vectors` is a distribution."""
    sums_to_one = ((compute_row_sums(vectors) - 1).abs() < 1e-3).all()
    return bool(sums_to_one) and bool(get_values(vectors).min() >= 0)
