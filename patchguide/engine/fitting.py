"""Fitting the stages that map images to embeddings, and encoding the training images."""

from collections.abc import Hashable, Sequence
from itertools import chain

import torch
from torch import Tensor

from patchguide.data.dataset import ImageDataset
from patchguide.engine.augmentation import Augmentation
from patchguide.engine.executor import BatchExecutor
from patchguide.engine.loading import create_batch_indices, create_batches
from patchguide.engine.selection import select_symmetry_and_weights
from patchguide.network.network import Network
from patchguide.ops.indexing import to_device_tensor
from patchguide.ops.precision import disable_autocast
from patchguide.ops.sparse import coalesce_if_sparse, scatter_batches
from patchguide.stats.folds import create_class_balanced_order
from patchguide.structures.batches import BatchIterable
from patchguide.structures.grouping import chunk_sequence
from patchguide.structures.images import Images
from patchguide.structures.quantized import QuantizedMatrix

MAX_STATISTICS_IMAGES = 2000
MIN_SELECTION_IMAGES, MAX_SELECTION_IMAGES = 400, 1000
"""Selection uses ten images of each class, within these limits."""
MAX_CACHED_PIXELS, MAX_CACHED_IMAGES = 1 << 24, 512
"""Batches that one stage was fitted on are cached for the next, with their maps, up to these."""


@disable_autocast
@torch.no_grad()
def fit_and_encode(
    network: Network,
    dataset: ImageDataset,
    labels: Sequence[int],
    groups: Sequence[Hashable] | None,
    symmetry: str,
    transform_names: Sequence[str],
    seed: int,
    progress: bool = False,
) -> Tensor | QuantizedMatrix:
    """Fit every stage before the classifier.

    Args:
        network: modified in place.
        dataset: the training images.
        labels: the class index of each of N items: the images, and then their augmented copies.
        groups: each item's group ID. A group stays within one validation fold.
        symmetry: a key of `GROUP_ORDERS`, or `auto` to select one.
        transform_names: the transforms of the `Augmentation`.
        seed: seeds the order of the items, and the copies.
        progress: show progress bars on a terminal.

    Returns:
        The embeddings (N, length), quantized if the classifier streams this many.
    """
    order = create_class_balanced_order(labels, seed)
    augmentation = Augmentation(transform_names, len(dataset), seed)
    dataset = dataset.repeat_images(len(labels) // len(dataset))
    with BatchExecutor() as executor:
        chunks = chunk_sequence(order[:MAX_STATISTICS_IMAGES], 32)
        network.preparation.fit(executor.create_iterable(chunks, dataset.load_batch, lambda x: x))
    network.validate_stage_compatibility()
    batch_indices = create_batch_indices(network, dataset, order)
    with BatchExecutor(network.device, progress) as executor:
        batches = create_batches(network, executor, dataset, batch_indices, labels, augmentation)
        cached_count = MAX_CACHED_PIXELS // network.preparation.target_size**2
        batches = batches.cache_first(min(cached_count, MAX_CACHED_IMAGES))
        symmetries = network.branches.fit(batches, symmetry)
        batches = batches.with_description("Encoding")
        network.symmetry, encoded = symmetries[0], []
        if len(symmetries) > 1 or None in network.branches.requested_weights:
            encoded = _select_and_encode(
                network, batches, batch_indices, labels, groups, symmetries, seed
            )
        embeddings = chain(encoded, batches.skip_batches(len(encoded)).map(network.encode_prepared))
        spec = network.branches.get_output_spec(network.preparation.channel_count)
        if not network.classifier.can_stream(spec, len(labels)):
            return scatter_batches(embeddings, batch_indices)
        matrix = QuantizedMatrix(len(labels), spec.length or 0, network.device)
        for batch, indices in zip(embeddings, batch_indices, strict=True):
            matrix[to_device_tensor(indices, network.device)] = batch
        return matrix


def _select_and_encode(
    network: Network,
    batches: BatchIterable[Images],
    batch_indices: list[list[int]],
    labels: Sequence[int],
    groups: Sequence[Hashable] | None,
    symmetries: Sequence[str],
    seed: int,
) -> list[Tensor]:
    """Set the symmetry and the weights from the first batches, and return their embeddings."""
    branches = network.branches
    image_count = min(max(MIN_SELECTION_IMAGES, 10 * (max(labels) + 1)), MAX_SELECTION_IMAGES)
    results = list(
        batches.take_images(image_count).map(lambda b: branches.encode_parts(b, symmetries))
    )
    indices = list(chain.from_iterable(batch_indices[: len(results)]))
    embeddings = {
        name: [
            coalesce_if_sparse(torch.cat(parts))
            for parts in zip(*(result[name] for result in results), strict=True)
        ]
        for name in symmetries
    }
    network.symmetry, weights = select_symmetry_and_weights(
        embeddings,
        branches.requested_weights,
        [labels[index] for index in indices],
        None if groups is None else [groups[index] for index in indices],
        seed,
    )
    branches.set_selected_weights(weights)
    return [branches.concatenate_parts(result[network.symmetry]) for result in results]
