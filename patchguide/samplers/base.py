"""The sampler interface."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from patchguide.errors import InputError
from patchguide.ops.precision import disable_autocast
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import Features
from patchguide.structures.images import Images
from patchguide.structures.module import FittableModule
from patchguide.structures.patches import Patches

DescriptorFunction = Callable[[Images, Patches], Features]


class Sampler(FittableModule):
    """Selects patches. A subclass implements `sample`, and `learn` if it is fitted."""

    is_exhaustive = False
    """Whether it takes every position, so that a map of its patches shows nothing."""

    @disable_autocast
    @torch.no_grad()
    def fit(self, images: Any, describe: DescriptorFunction | None = None) -> Self:
        """Fit the sampler.

        Args:
            images: a labeled `Images` batch, or a list or `BatchIterable` of them.
            describe: a fitted descriptor, for samplers that score patches.
        """
        self.learn(BatchIterable.from_batches(images, Images.from_images), describe)
        return self

    @disable_autocast
    def forward(self, images: Any, describe: DescriptorFunction | None = None) -> Patches:
        """Select patches.

        Args:
            images: an `Images` batch, a (B, C, H, W) tensor or a list of (C, H, W) tensors.
            describe: a fitted descriptor, for samplers that score patches.

        Returns:
            N patches for each image.
        """
        self.check_fitted()
        return self.sample(Images.from_images(images), describe)

    def learn(self, images: BatchIterable[Images], describe: DescriptorFunction | None) -> None:
        """Set the fitted state from labeled batches."""

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        """Select the patches of one batch."""
        raise NotImplementedError

    def sample_unfitted(self, images: Images) -> Patches:
        """Return patches like those of `sample`, before `fit`. Descriptors are fitted on these."""
        return Patches.from_grid(images, (16, 32, 64), step=8)

    def estimate_patch_count(self, pixel_count: int) -> int:
        """Return about how many patches it holds at once for an image of this area."""
        return pixel_count // 20


def require_labels(images: Images) -> Tensor:
    if images.labels is None:
        raise InputError("this sampler needs labels: fit it on Images.from_images(images, labels)")
    return images.labels


def require_descriptor(describe: DescriptorFunction | None) -> DescriptorFunction:
    if describe is None:
        raise InputError("this sampler scores patches: pass a descriptor as `describe`")
    return describe
