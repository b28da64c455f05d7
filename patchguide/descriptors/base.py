"""The descriptor interface."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from patchguide.ops.indexing import concatenate
from patchguide.ops.linalg import compute_weighted_mean
from patchguide.ops.precision import disable_autocast
from patchguide.stats.pca import PCA, Moments
from patchguide.stats.symmetric_pca import is_isotropic
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import FIT_PATCHES_PER_IMAGE, Features
from patchguide.structures.images import Images
from patchguide.structures.module import FittableModule
from patchguide.structures.patches import Patches
from patchguide.validation import check_int

PATCH_CHUNK_SIZE = 4096
"""For each image. A dense sampler's descriptors would not fit in memory before the PCA."""


class Descriptor(FittableModule):
    """Maps patches to vectors. A subclass implements `measure` and `measured_dimensions`.

    Args:
        components: the dimension after a PCA, or `None` for no PCA.
        samples: about how many patches the PCA is fitted on, or `None` for all.
        skip: the number of leading principal components to drop.
    """

    def __init__(self, components: int | None, samples: int | None, skip: int = 0) -> None:
        super().__init__()
        self.components = None if components is None else check_int("components", components)
        self.samples = None if samples is None else check_int("samples", samples)
        self.pca = PCA(self.components, skip) if self.components else None

    @property
    def measured_dimensions(self) -> int:
        """The dimension of the result of `measure`, on grayscale images."""
        raise NotImplementedError

    def measure(self, images: Images, patches: Patches) -> Tensor:
        """Return the descriptors (B, N, D) before the PCA."""
        raise NotImplementedError

    def measure_with_invariants(self, images: Images, patches: Patches) -> list[Tensor]:
        """Return any features (B, N, M) that bypass the PCA, and last the result of `measure`.

        Those features must not change under flips and quarter turns.
        """
        return [self.measure(images, patches)]

    def get_permutation(self, images: Images, patches: Patches, transform: int) -> Tensor | None:
        """Return the indices that apply `transform` to the result of `measure`, if any do."""
        return None

    def get_output_dimension(self, channel_count: int = 1) -> int:
        """Return the dimension of a descriptor, in images with this many channels."""
        return self.components or self.measured_dimensions

    def get_color_dimension(self, channel_count: int = 1) -> int:
        """Return how many leading dimensions are color rather than shape."""
        return 0

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        """Return about how many bytes one image needs, including the encoder's intermediates."""
        return 32 * pixel_count + 16 * patch_count * self.get_output_dimension()

    @disable_autocast
    @torch.no_grad()
    def fit(self, images: Any, sample: Callable[[Images], Patches], symmetry: str = "none") -> Self:
        """Fit the PCA, if there is one.

        Args:
            images: a batch, or a list or `BatchIterable` of batches.
            sample: a sampler, or any function from a batch to its patches.
            symmetry: a group that is to act on the components as signed permutations, if the
                descriptor has permutations. `auto` is `dihedral` if the images prefer no axis, and
                otherwise `flip`.
        """
        if self.pca is None:
            return self
        batches = BatchIterable.from_batches(images, Images.from_images)
        patch_count = None
        if self.samples:
            batches = batches.take_images(math.ceil(self.samples / FIT_PATCHES_PER_IMAGE))
            patch_count = math.ceil(self.samples / batches.image_count)

        def summarize_batch(batch: Images) -> tuple[Moments, Tensor, list[Tensor | None]]:
            moments, means = [], []
            patches = sample(batch).draw_subset(batch, patch_count)
            for chunk in patches.split_chunks(PATCH_CHUNK_SIZE):
                values = self.measure(batch, chunk)
                moments.append(Moments.from_rows(values, chunk.weights))
                means.append(compute_weighted_mean(values, chunk.weights))
            generators = [
                self.get_permutation(batch, patches, transform) for transform in (1, 2, 4)
            ]
            return Moments.merge_all(moments), means[0], generators

        parts, image_means, generators = zip(*batches.map(summarize_batch), strict=True)
        moments, permutations = Moments.merge_all(parts), None
        if symmetry != "none" and generators[0][0] is not None:
            permutations = torch.stack(generators[0])
            if symmetry == "auto":
                statistics = torch.cat(image_means), moments.covariance.trace()
                symmetry = "dihedral" if is_isotropic(*statistics, permutations[2]) else "flip"
            permutations = permutations if symmetry == "dihedral" else permutations[:1]
        self.pca.fit([moments], permutations)
        return self

    @disable_autocast
    def forward(self, images: Any, patches: Patches) -> Features:
        """Describe patches.

        Args:
            images: an `Images` batch, a (B, C, H, W) tensor or a list of (C, H, W) tensors.
            patches: N patches of each image.

        Returns:
            Features whose `values` are (B, N, D).
        """
        return self.forward_with_transforms(Images.from_images(images), patches, 1)[0]

    def forward_with_transforms(
        self, images: Images, patches: Patches, count: int
    ) -> list[Features]:
        """Return the features of the same patches under each of the first `count` transforms."""
        permutations = [None, *(self.get_permutation(images, patches, t) for t in range(1, count))]
        if count == 1 or permutations[1] is not None:
            variants = self.compute_descriptors(images, patches, permutations)
        else:
            inputs = [
                (images.apply_transform(t), patches.apply_transform(images, t))
                for t in range(count)
            ]
            variants = [self.compute_descriptors(*each, [None])[0] for each in inputs]
        features = self._create_features(variants[0], images, patches)
        return [replace(features, values=each, transform=t) for t, each in enumerate(variants)]

    def compute_descriptors(
        self, images: Images, patches: Patches, permutations: list[Tensor | None]
    ) -> list[Tensor]:
        """Measure once, and return the descriptors (B, N, D) for each of `permutations`."""
        variants: list[list[Tensor]] = [[] for _ in permutations]
        for chunk in patches.split_chunks(PATCH_CHUNK_SIZE):
            *invariants, values = self.measure_with_invariants(images, chunk)
            for parts, permutation in zip(variants, permutations, strict=True):
                if self.pca is not None:
                    projected = self.pca(values, permutation)
                else:
                    projected = values if permutation is None else values[..., permutation]
                parts.append(concatenate([*invariants, projected], 2))
        return [concatenate(parts, 1) for parts in variants]

    def _create_features(self, values: Tensor, images: Images, patches: Patches) -> Features:
        variances, symmetry = None, None
        if self.pca is not None:
            invariant_count = values.shape[2] - self.pca.component_count
            variances = None if invariant_count else self.pca.explained_variance
            symmetry = self.pca.symmetry and self.pca.symmetry.prepend_invariants(invariant_count)
        return Features(
            values,
            patches.weights,
            partial(patches.normalize_positions, images),
            variances,
            self.get_color_dimension(images.pixels.shape[1]),
            symmetry,
        )
