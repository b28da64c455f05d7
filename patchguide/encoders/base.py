"""The encoder interface."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from patchguide.ops.precision import disable_autocast
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import Features
from patchguide.structures.module import FittableModule
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_choice

POSITION_MODES = ("none", "absolute", "relative")


class Encoder(FittableModule):
    """Pools descriptors. A subclass implements `encode`, and `learn` if it is fitted.

    Args:
        buffer_names: the buffers that `fit` fills.
        position: `none`, or how patch positions are measured: `absolute` or `relative`.
    """

    def __init__(self, *buffer_names: str, position: str = "none") -> None:
        super().__init__(*buffer_names)
        self.position = check_choice("position", position, POSITION_MODES)

    @disable_autocast
    @torch.no_grad()
    def fit(self, features: Any) -> Self:
        """Fit to `Features` or a (B, N, D) tensor, or to a list or `BatchIterable` of them."""
        self.learn(BatchIterable.from_batches(features, Features.from_tensor))
        return self

    @disable_autocast
    def forward(self, features: Features | Tensor) -> Tensor:
        """Map `Features` or a (B, N, D) tensor to embeddings (B, length)."""
        self.check_fitted()
        return self.encode(Features.from_tensor(features))

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        """Describe the embeddings of descriptors of this `dimension`, or reject it."""
        return EmbeddingSpec(length=None)

    def get_fit_patch_count(self, image_count: int) -> int | None:
        """Return how many patches of each image `fit` uses, or `None` for all."""
        return None

    def learn(self, features: BatchIterable[Features]) -> None:
        """Set the fitted state."""

    def encode(self, features: Features) -> Tensor:
        """Return the embeddings (B, length) of one batch."""
        raise NotImplementedError

    def encode_for_attribution(self, features: Features) -> Tensor:
        """Like `encode`, with a gradient by `features.weights` that is each patch's attribution."""
        return self.encode(features)

    def can_tie(self, order: int) -> bool:
        """Return whether it can be fitted so that one pass serves a group of this `order`."""
        return False

    def encode_symmetrized(
        self, features: Features, orders: Sequence[int], for_attribution: bool
    ) -> list[Tensor]:
        """If `can_tie`, return the embeddings averaged over the groups of each of `orders`."""
        raise NotImplementedError

    def _add_position_dimensions(self, dimension: int) -> int:
        return dimension if self.position == "none" else dimension + 2
