"""Makes torchvision's file datasets, such as `ImageFolder`, read files as `read_image` does.

Their default loader clips 16-bit images, ignores EXIF orientation and shows transparent pixels.
"""

import copy
import os
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset

from patchguide.data.reading import decode_image, to_tensor
from patchguide.errors import InputError

TORCHVISION_MODULE = "torchvision.datasets.folder"
"""Compared by name, because importing torchvision takes about a second."""


def replace_default_loader(dataset: Any, accepts_tensors: bool = True) -> Any:
    """Replace torchvision's default loader in `dataset` and in the datasets that it wraps.

    Args:
        dataset: Any dataset. It is not modified.
        accepts_tensors: False if the consumer of the items may expect Pillow images.

    Returns:
        A shallow copy with the new loader, or `dataset` itself if there is nothing to replace.
    """
    if not isinstance(dataset, Dataset):
        return dataset
    accepts_tensors = accepts_tensors and _returns_images_unchanged(dataset)
    replacements: dict[str, Any] = {}
    for name, value in vars(dataset).items():
        if name == "loader" and getattr(value, "__module__", None) == TORCHVISION_MODULE:
            replacements[name] = _load_tensor if accepts_tensors else _load_pillow_image
        elif isinstance(value, Dataset):
            if (child := replace_default_loader(value, accepts_tensors)) is not value:
                replacements[name] = child
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Dataset):
            children = [replace_default_loader(child, accepts_tensors) for child in value]
            if any(new is not old for new, old in zip(children, value, strict=True)):
                replacements[name] = children
    if replacements:
        dataset = copy.copy(dataset)
        vars(dataset).update(replacements)
    return dataset


def _returns_images_unchanged(dataset: Dataset[Any]) -> bool:
    get_item = type(dataset).__getitem__
    if get_item.__module__ == TORCHVISION_MODULE:
        return getattr(dataset, "transform", None) is None
    return get_item in (Subset.__getitem__, ConcatDataset.__getitem__)


def _load_tensor(path: str) -> Tensor:
    return to_tensor(decode_image(os.fspath(path)).pixels)


def _load_pillow_image(path: str) -> Image.Image:
    pixels = decode_image(os.fspath(path)).pixels
    if pixels.dtype != np.uint8:
        raise InputError(
            f"{path}: the dataset's transform takes 8-bit Pillow images, got {pixels.dtype.name} "
            "pixels: pass loader=patchguide.read_image, with transforms that take tensors"
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
