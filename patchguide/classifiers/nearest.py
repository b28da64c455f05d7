"""Nearest-neighbor classification (Deselaers et al., section 3.1)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.classifiers.base import Classifier, is_l1_normalized
from patchguide.classifiers.validation import TRAIN_ONLY_FOLD
from patchguide.errors import ParameterError
from patchguide.ops.indexing import sample_uniform
from patchguide.ops.precision import disable_autocast
from patchguide.ops.sparse import compute_row_sums, iter_row_chunks
from patchguide.stats.divergences import HistogramDistortionDistance, JeffreyDivergence
from patchguide.stats.neighbors import (
    BOUND_TOLERANCE,
    EuclideanDistance,
    PairwiseDistance,
    search_neighbors,
)
from patchguide.stats.vector_store import VectorStore
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_choice, check_int_sequence

MAX_CALIBRATION_IMAGES = 500
QUERY_BATCH_SIZE = 1024
CANDIDATE_CLASS_COUNT = 3


class Nearest(Classifier):
    """Predicts the class of the exact nearest training embedding (Equation 1).

    For the confidence, each other class is scored by its image with the lowest distance bound.

    Args:
        distance: `jeffrey`, `hdm` or `euclidean`.
        sqrt: see `Classifier`. It affects only `euclidean`.
        grid: the shape of the histograms, for `hdm`. A model takes it from its encoder.
        seed: seeds the folds.

    >>> histograms = torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    >>> Nearest().fit(histograms, [0, 1])(torch.tensor([[0.3, 0.7]])).argmax(1)
    tensor([1])
    """

    is_differentiable = False
    keeps_neighbors = True
    fits_class_biases = False

    labels: Tensor
    squared_norms: Tensor

    def __init__(
        self,
        distance: str = "jeffrey",
        sqrt: bool = True,
        grid: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__("labels", "squared_norms", sqrt=sqrt, seed=seed)
        self.distance = check_choice("distance", distance, ["jeffrey", "hdm", "euclidean"])
        self.grid = None if grid is None else check_int_sequence("grid", grid)
        self.references = VectorStore()

    @property
    def requires_sqrt(self) -> bool:
        return self.sqrt and self.distance == "euclidean"

    def validate_input_spec(self, spec: EmbeddingSpec) -> None:
        if self.distance != "euclidean" and not spec.is_distribution:
            raise ParameterError(
                f"distance={self.distance} compares frequencies, and these embeddings are not: "
                "use distance=euclidean, or the encoder histogram or words with no extra_branches"
            )
        if self.distance == "hdm" and not spec.grid:
            raise ParameterError(
                "distance=hdm needs adjacent bins, which only encoder=histogram has: use that, or "
                "distance=jeffrey"
            )
        self.grid = spec.grid

    def learn(self, vectors: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
        length = vectors.shape[1]
        self.validate_input_spec(EmbeddingSpec(length, is_l1_normalized(vectors), self.grid))
        if self.grid and math.prod(self.grid) != length:
            raise ParameterError(f"grid must have {length} bins, got {self.grid}")
        vectors = self._to_storage_layout(vectors)
        self.references.store_vectors(vectors)
        self.labels, self.squared_norms = labels, compute_row_sums(vectors, 2)
        self.class_biases = self.squared_norms.new_zeros(int(labels.max()) + 1)
        indices = (folds != TRAIN_ONLY_FOLD).nonzero()[:, 0]
        if not len(indices):
            return indices, self.squared_norms.new_empty(0, len(self.class_biases))
        subset = sample_uniform(self.seed, len(indices)).argsort()[:MAX_CALIBRATION_IMAGES]
        indices = indices[subset.sort().values.to(indices.device)]
        queries = vectors
        if len(indices) < len(vectors):
            queries = self._to_storage_layout(vectors.index_select(0, indices))
        return indices, self._compute_scores(queries, folds[indices, None] == folds)

    def decide(self, vectors: Tensor) -> Tensor:
        batches = iter_row_chunks(self._to_storage_layout(vectors), QUERY_BATCH_SIZE)
        return torch.cat([self._compute_scores(batch) for batch in batches])

    @disable_autocast
    @torch.no_grad()
    def neighbours(self, vectors: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        self.check_fitted()
        count, results = min(count, len(self.labels)), []
        queries = self._to_storage_layout(self._transform_input(vectors))
        for batch in iter_row_chunks(queries, QUERY_BATCH_SIZE):
            distance = self._create_distance(batch)
            bounds = distance.compute_lower_bounds()
            candidates = bounds.topk(count, largest=False).indices
            distances = search_neighbors(distance, bounds, candidates, count)
            results.append(distances.topk(count, largest=False))
        return torch.cat([r.values for r in results]), torch.cat([r.indices for r in results])

    def _to_storage_layout(self, vectors: Tensor) -> Tensor:
        if vectors.is_sparse:
            return vectors.coalesce()
        return vectors if self.distance == "euclidean" else vectors.to_sparse()

    def _create_distance(self, queries: Tensor) -> PairwiseDistance:
        if self.distance == "euclidean":
            return EuclideanDistance(self.references, self.squared_norms, queries)
        if self.distance == "hdm" and self.grid:
            return HistogramDistortionDistance(self.references, queries, self.grid)
        return JeffreyDivergence(self.references, queries)

    @torch.no_grad()
    def _compute_scores(self, queries: Tensor, exclusion_mask: Tensor | None = None) -> Tensor:
        distance = self._create_distance(queries)
        bounds = distance.compute_lower_bounds()
        if exclusion_mask is not None:
            bounds = bounds.masked_fill(exclusion_mask, torch.inf)
        candidate_count = min(CANDIDATE_CLASS_COUNT, len(self.class_biases))
        classes = self._compute_class_minima(bounds).topk(candidate_count, largest=False).indices
        candidates = [
            bounds.masked_fill(self.labels != column[:, None], torch.inf).argmin(1)
            for column in classes.T
        ]
        distances = search_neighbors(distance, bounds, torch.stack(candidates, 1), 1)
        minima = self._compute_class_minima(distances)
        # A class that was not evaluated must rank below the winner, even if the candidates tie.
        limit = minima.gather(1, classes).amax(1, keepdim=True)
        return -minima.minimum(limit * (1 + BOUND_TOLERANCE) + BOUND_TOLERANCE**2)

    def _compute_class_minima(self, distances: Tensor) -> Tensor:
        minima = distances.new_full((len(distances), len(self.class_biases)), torch.inf)
        return minima.scatter_reduce_(1, self.labels.expand_as(distances), distances, "amin")
