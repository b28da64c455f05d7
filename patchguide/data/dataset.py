"""One `Dataset` type for images from a tensor, a list, another dataset, a loader or files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    default_convert,
)

from patchguide.data.decoded import remove_alpha
from patchguide.data.raster import convert_to_array
from patchguide.data.torchvision_loader import replace_default_loader
from patchguide.errors import InputError
from patchguide.structures.images import get_image_shape, validate_batch


@dataclass(frozen=True)
class ImageDataset(Dataset[Tensor]):
    """Images that are loaded on demand, and whose shapes are known in advance to plan batches.

    Attributes:
        load_image: returns image i as (C, H, W).
        shapes: each image's height and width.
        stack: all images (N, C, H, W), if they came as one tensor.
        labels: each image's label, if the source has labels.
        class_names: the names that integer `labels` index, if the source has them.
        index_offset: the index of image 0 in the caller's input, for error messages.
        digests: each image's digest, if its duplicates are already among the caller's groups.
    """

    load_image: Callable[[int], Tensor]
    shapes: Sequence[tuple[int, int]]
    stack: Tensor | None = None
    labels: Sequence[Any] = ()
    class_names: Sequence[str] = ()
    index_offset: int = 0
    digests: Sequence[bytes] = ()

    @staticmethod
    def from_images(images: Any) -> "ImageDataset":
        """Wrap a (N, C, H, W) tensor, a list of (C, H, W), a `Dataset` or a `DataLoader`."""
        if isinstance(images, ImageDataset):
            return images
        if isinstance(images, DataLoader):
            return _wrap_loader(images)
        if isinstance(images, Dataset):
            images = replace_default_loader(images)
            items: Any = list(images) if isinstance(images, IterableDataset) else images
            return _wrap_items(items, range(len(items)), images)
        if isinstance(images, Tensor):
            shape = get_image_shape(validate_batch(images)[0])
            return ImageDataset(images.__getitem__, [shape] * len(images), images)
        if not len(images):
            raise InputError("images is empty")
        return ImageDataset(images.__getitem__, [get_image_shape(image) for image in images])

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: int) -> Tensor:
        return self.load_image(index)

    def load_batch(self, indices: Sequence[int]) -> Tensor | list[Tensor]:
        """Return the images `indices`, without a copy if they are a range of `stack`."""
        if self.stack is None:
            return [self.load_image(index) for index in indices]
        start, stop = indices[0], indices[0] + len(indices)
        is_range = list(indices) == list(range(start, stop))
        return self.stack[start:stop] if is_range else self.stack[list(indices)]

    def repeat_images(self, count: int) -> "ImageDataset":
        """Return the images `count` times in succession."""
        if count == 1:
            return self
        return ImageDataset(lambda index: self[index % len(self)], [*self.shapes] * count)

    def iter_chunks(self, chunk_size: int) -> Iterator["ImageDataset"]:
        """Yield consecutive datasets of at most `chunk_size` images."""
        for start in range(0, len(self), chunk_size):
            yield self._slice_images(start, start + chunk_size)

    def _slice_images(self, start: int, stop: int) -> "ImageDataset":
        stack = None if self.stack is None else self.stack[start:stop]
        return ImageDataset(
            lambda index: self.load_image(start + index),
            self.shapes[start:stop],
            stack,
            index_offset=self.index_offset + start,
        )


def to_image_tensor(image: Any) -> Tensor:
    """Convert a Pillow image, or an array (H, W), (H, W, C) or (C, H, W), to (C, H, W)."""
    if isinstance(image, Image.Image):
        # A derived image has no format. It keeps the file's EXIF tag, which may no longer apply.
        pixels = convert_to_array(ImageOps.exif_transpose(image) if image.format else image)
        image = remove_alpha(pixels).astype(pixels.dtype.newbyteorder("="), copy=False)
    if not isinstance(image, Tensor):
        image = torch.from_numpy(np.array(image))
        if image.ndim == 3 and image.shape[2] in (1, 3):
            image = image.permute(2, 0, 1)
    return image[None] if image.ndim == 2 else image


def _wrap_loader(loader: DataLoader[Any]) -> ImageDataset:
    """Read a loader's batches on demand if it collates by default, and otherwise keep them.

    A random sampler's images are put in the dataset's order, once each, so that `labels` and
    `groups` line up with them. Fitting shuffles by its own seed.
    """
    has_default_collate = loader.collate_fn in (default_collate, default_convert)
    dataset = replace_default_loader(loader.dataset, has_default_collate)
    batches: Iterable[Any] = loader
    if not isinstance(dataset, IterableDataset):
        is_batched = loader.batch_sampler is not None
        batch_indices = list(loader.batch_sampler or ([index] for index in loader.sampler))
        indices = [int(index) for batch in batch_indices for index in batch]
        if isinstance(loader.sampler, RandomSampler | WeightedRandomSampler):
            sampler: Any = loader.sampler
            is_weighted = isinstance(sampler, WeightedRandomSampler)
            indices = list(range(len(sampler.weights if is_weighted else sampler.data_source)))
        elif isinstance(loader.sampler, SubsetRandomSampler):
            indices = sorted(map(int, loader.sampler.indices))
        if has_default_collate:
            return _wrap_items(dataset, indices, dataset)
        batch_size = len(batch_indices[0]) if is_batched and batch_indices else None
        options: dict[str, Any] = {
            "num_workers": loader.num_workers,
            "collate_fn": loader.collate_fn,
        }
        batches = DataLoader(dataset, batch_size, sampler=indices, **options)
    items: list[Any] = []
    for batch in batches:
        if loader.batch_sampler is None:
            items.append(batch)
        elif isinstance(batch, Tensor) or _is_single_image(batch[0]):
            items.extend(batch)
        else:
            items.extend(zip(*batch[:2], strict=True))
    return _wrap_items(items, range(len(items)), dataset)


def _is_single_image(item: Any) -> bool:
    """Tell an image or an (image, label) pair from a batch of images."""
    if isinstance(item, tuple | list):
        return len(item) == 2 and np.ndim(item[1]) == 0
    return np.ndim(item) < 4


def _wrap_items(items: Any, indices: Sequence[int], source: Any) -> ImageDataset:
    """Find the shapes and labels of `items[indices]` in one pass, without keeping the images."""

    def load_item(index: int) -> tuple[Tensor, Sequence[Any]]:
        item = items[indices[index]]
        if isinstance(item, tuple | list):
            return to_image_tensor(item[0]), item[1:2]
        return to_image_tensor(item), ()

    if not len(indices):
        raise InputError("images is empty")
    shapes: list[tuple[int, int]] = []
    labels: list[Any] = []
    for image, label in map(load_item, range(len(indices))):
        shapes.append(get_image_shape(image))
        labels.extend(label)
    source = getattr(source, "dataset", source)
    names = () if getattr(source, "target_transform", None) else getattr(source, "classes", ())
    names = names if len(set(names)) == len(names) else ()
    return ImageDataset(lambda index: load_item(index)[0], shapes, None, labels, names)
