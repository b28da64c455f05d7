"""Fits and applies models with the embeddings of earlier jobs that had the same encoding stages."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from patchguide.model.labels import TrainingSet
from patchguide.model.model import PREDICTION_CHUNK_SIZE, Model
from patchguide.network.preparation import Preparation
from patchguide.network.union import BranchUnion
from patchguide.ops.indexing import concatenate
from patchguide.structures.grouping import chunk_sequence
from patchguide.structures.quantized import QuantizedMatrix

if TYPE_CHECKING:
    from patchguide.evaluation.training_data import TrainingData

KEYS_AFTER_EMBEDDING = ("classifier", "decision")


class _FittedEmbedding(NamedTuple):
    preparation: Preparation
    branches: BranchUnion
    symmetry: str
    training_set: TrainingSet


def fit_model(
    model: Model, config: Mapping[str, Any], data: "TrainingData", indices: Sequence[int]
) -> Model:
    """Fit `model` like `Model.fit`, reusing the stages before the classifier if they are cached.

    Args:
        model: An unfitted model.
        config: The config that `model` was built from.
        data: The images and the cache.
        indices: The training images, as indices in `data.dataset`.

    Returns:
        `model`, fitted.
    """
    embedding_config = {name: config[name] for name in config if name not in KEYS_AFTER_EMBEDDING}
    key = data.dataset_key, tuple(indices), json.dumps(embedding_config), model.device
    network = model.network
    # Whether a classifier takes quantized embeddings depends on the fitted stages' output.
    for is_quantized in (False, True):
        if (cached := data.cache.get_value((key, is_quantized))) is None:
            continue
        spec = cached.branches.get_output_spec(cached.preparation.channel_count)
        if model.classifier.can_stream(spec, len(cached.training_set.labels)) == is_quantized:
            network.preparation, network.branches, network.symmetry, training_set = cached
            network.validate_stage_compatibility()
            return model.fit_classifier(training_set)

    training_set = model.fit_embedding(*data.get_fit_arguments(indices))
    embeddings = training_set.embeddings
    data.cache.store_value(
        (key, isinstance(embeddings, QuantizedMatrix)),
        _FittedEmbedding(network.preparation, network.branches, network.symmetry, training_set),
        sum(map(_get_size_bytes, [embeddings, *network.branches.buffers()])),
    )
    return model.fit_classifier(training_set)


def compute_logits(model: Model, data: "TrainingData", indices: Sequence[int]) -> Tensor:
    """Return `Model.calibrated` (len(indices), classes) for a model that `fit_model` returned."""
    logits = []
    for chunk in chunk_sequence(indices, PREDICTION_CHUNK_SIZE):
        # Models that share an embedding share this module, which hashes by identity.
        key = model.network.branches, tuple(chunk)
        encode = partial(model.encode, data.dataset.create_subset(chunk))
        logits.append(model.classifier(data.cache.get_or_compute(key, encode, _get_size_bytes)))
    return concatenate(logits)


def _get_size_bytes(matrix: Tensor | QuantizedMatrix) -> int:
    parts = vars(matrix).values() if isinstance(matrix, QuantizedMatrix) else [matrix]
    return sum(
        part._indices().nbytes + part._values().nbytes if part.is_sparse else part.nbytes
        for part in parts
        if isinstance(part, Tensor)
    )
