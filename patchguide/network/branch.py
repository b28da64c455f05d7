"""Branches, each of which maps a batch of images to one part of the embedding."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from patchguide.descriptors import Descriptor
from patchguide.encoders import Encoder
from patchguide.ops.sparse import coalesce_if_sparse
from patchguide.ops.symmetry import GROUP_ORDERS
from patchguide.samplers import Sampler
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import Features
from patchguide.structures.images import Images
from patchguide.structures.module import FittableModule
from patchguide.structures.patches import Patches
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_float

PatchFunction = Callable[[Images], Patches]


class Branch(FittableModule):
    """The branch interface. A branch without a sampler of its own uses the first branch's patches.

    Args:
        buffer_names: the buffers that `fit` fills.
        weight: multiplies the branch's embedding. `"auto"` selects it by validation.
    """

    selected_weight: float

    def __init__(self, *buffer_names: str, weight: float | str) -> None:
        super().__init__(*buffer_names)
        self.weight = weight if weight == "auto" else check_float("weight", weight)
        if weight == "auto":
            self.register_fitted_attributes("selected_weight")

    @property
    def effective_weight(self) -> float:
        return self.selected_weight if isinstance(self.weight, str) else self.weight

    def get_output_spec(self, channel_count: int) -> EmbeddingSpec:
        """Describe the embeddings of images with this many channels."""
        raise NotImplementedError

    def estimate_memory(self, pixel_count: int, shared_patch_count: int) -> int:
        """Return about how many bytes one image needs."""
        return 0

    def fit(
        self, batches: BatchIterable[Images], sample_shared_patches: PatchFunction, symmetry: str
    ) -> None:
        """Fit the branch.

        Args:
            batches: labeled, prepared batches.
            sample_shared_patches: gives the first branch's patches.
            symmetry: the largest group that `forward` will be asked for, or `auto`.
        """
        raise NotImplementedError

    def sample_patches(self, images: Images) -> Patches | None:
        """Return the branch's own patches, if it has a sampler."""
        return None

    def forward(
        self,
        images: Images,
        patches: Patches,
        orders: Sequence[int] = (1,),
        for_attribution: bool = False,
    ) -> list[Tensor]:
        """Encode a batch.

        Args:
            images: the prepared batch.
            patches: the branch's own patches, or the first branch's.
            orders: the orders of the groups to average over, from `GROUP_ORDERS`.
            for_attribution: make the gradient by `patches.weights` each patch's attribution.

        Returns:
            The unweighted embeddings (B, length) for each of `orders`.
        """
        raise NotImplementedError


class PatchBranch(Branch):
    """Samples patches, describes them and pools the descriptors.

    Args:
        sampler: selects the patches. `None` uses those of the first branch.
        descriptor: describes each patch.
        encoder: pools the descriptors.
        weight: see `Branch`.
    """

    def __init__(
        self,
        sampler: Sampler | None,
        descriptor: Descriptor,
        encoder: Encoder,
        weight: float | str = 1.0,
    ) -> None:
        super().__init__(weight=weight)
        self.sampler, self.descriptor, self.encoder = sampler, descriptor, encoder

    @property
    def tied_order(self) -> int:
        """The order of the largest group that it averages over in one pass."""
        symmetry = None if self.descriptor.pca is None else self.descriptor.pca.symmetry
        return symmetry.order if symmetry and self.encoder.can_tie(symmetry.order) else 1

    def get_output_spec(self, channel_count: int) -> EmbeddingSpec:
        return self.encoder.get_output_spec(self.descriptor.get_output_dimension(channel_count))

    def estimate_memory(self, pixel_count: int, shared_patch_count: int) -> int:
        patch_count = shared_patch_count
        if self.sampler is not None:
            patch_count = self.sampler.estimate_patch_count(pixel_count)
        return self.descriptor.estimate_memory(pixel_count, patch_count)

    @torch.no_grad()
    def fit(
        self, batches: BatchIterable[Images], sample_shared_patches: PatchFunction, symmetry: str
    ) -> None:
        if symmetry == "auto" and not self.encoder.can_tie(GROUP_ORDERS["dihedral"]):
            symmetry = "flip"
        can_tie = symmetry == "auto" or self.encoder.can_tie(GROUP_ORDERS[symmetry])
        self.encoder.fit(
            self._fit_features(batches, sample_shared_patches, symmetry if can_tie else "none")
        )

    def sample_patches(self, images: Images) -> Patches | None:
        return None if self.sampler is None else self.sampler(images, self.descriptor)

    def forward(
        self,
        images: Images,
        patches: Patches,
        orders: Sequence[int] = (1,),
        for_attribution: bool = False,
    ) -> list[Tensor]:
        if 1 < max(orders) <= self.tied_order:
            features = self.descriptor(images, patches)
            return self.encoder.encode_symmetrized(features, orders, for_attribution)
        encode = self.encoder.encode_for_attribution if for_attribution else self.encoder
        if max(orders) == 1:
            return [encode(self.descriptor(images, patches))]
        transformed = self.descriptor.forward_with_transforms(images, patches, max(orders))
        return average_over_groups(map(encode, transformed), orders)

    def _fit_features(
        self, batches: BatchIterable[Images], sample_shared_patches: PatchFunction, symmetry: str
    ) -> BatchIterable[Features]:
        """Fit the descriptor and the sampler, and return the features to fit the encoder on."""
        self.descriptor.fit(
            batches.with_description("Fitting the descriptor"),
            sample_shared_patches if self.sampler is None else self.sampler.sample_unfitted,
            symmetry,
        )
        if self.sampler is not None:
            self.sampler.fit(batches.with_description("Fitting the sampler"), self.descriptor)
        patch_count = self.encoder.get_fit_patch_count(batches.image_count)

        def extract_features(images: Images) -> Features:
            patches = self.sample_patches(images) or sample_shared_patches(images)
            return self.descriptor(images, patches.draw_subset(images, patch_count))

        return batches.map(extract_features).with_description("Fitting the encoder")


def average_over_groups(embeddings: Iterable[Tensor], orders: Sequence[int]) -> list[Tensor]:
    """Average the first `order` of the transforms' `embeddings`, for each of `orders`."""
    sums = list(accumulate(embeddings))
    return [coalesce_if_sparse(sums[order - 1] / order) for order in orders]
