"""From a dataset to prepared batches on the network's device, and to their embeddings."""

from collections.abc import Sequence
from functools import cache

from torch import Tensor

from patchguide.data.dataset import ImageDataset
from patchguide.engine.augmentation import Augmentation
from patchguide.engine.batching import ShapeBatchSampler
from patchguide.engine.executor import BatchExecutor
from patchguide.engine.memory import estimate_batch_size
from patchguide.network.network import Network
from patchguide.ops.indexing import to_device_tensor
from patchguide.ops.sparse import scatter_batches
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images, ShapeGroups, stack_by_shape

MAX_PADDING_RATIO = 3
"""A batch may hold this many times the pixels that it would with square images."""


def create_batch_indices(
    network: Network, dataset: ImageDataset, order: Sequence[int]
) -> list[list[int]]:
    """Divide the images `order` into batches that suit the network and its device."""
    pixel_count = network.preparation.target_size**2
    batch_size = estimate_batch_size(network.device, network.branches.estimate_memory(pixel_count))
    get_output_shape = cache(network.preparation.get_output_shape)
    sampler = ShapeBatchSampler(
        order,
        lambda index: get_output_shape(*dataset.shapes[index]),
        batch_size,
        MAX_PADDING_RATIO * batch_size * pixel_count,
    )
    return list(sampler)


def create_batches(
    network: Network,
    executor: BatchExecutor,
    dataset: ImageDataset,
    batch_indices: Sequence[Sequence[int]],
    labels: Sequence[int] | None = None,
    augmentation: Augmentation | None = None,
) -> BatchIterable[Images]:
    """Return prepared batches. Without training `labels`, the images' scale is validated."""

    def load_batch(indices: Sequence[int]) -> tuple[Sequence[int], ShapeGroups]:
        groups = stack_by_shape(dataset.load_batch(indices))
        if labels is None:
            image_ids = [dataset.index_offset + index for index in indices]
            network.preparation.validate_intensity_range(groups, image_ids)
        return indices, groups

    def prepare_batch(loaded: tuple[Sequence[int], ShapeGroups]) -> Images:
        indices, groups = loaded
        images = network.preparation(groups)
        if augmentation is not None:
            images = augmentation.edit_batch(images, indices)
        if labels is not None:
            images.labels = to_device_tensor([labels[index] for index in indices], images.device)
        return images

    return executor.create_iterable(batch_indices, load_batch, prepare_batch)


def encode_dataset(network: Network, dataset: ImageDataset, progress: bool = False) -> Tensor:
    """Return the embeddings (N, length) of `dataset`, in its order."""
    network.check_fitted()
    batch_indices = create_batch_indices(network, dataset, range(len(dataset)))
    with BatchExecutor(network.device, progress) as executor:
        batches = create_batches(network, executor, dataset, batch_indices)
        embeddings = batches.with_description("Predicting").map(network.encode_prepared)
        return scatter_batches(embeddings, batch_indices)
