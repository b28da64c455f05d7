"""What a descriptor passes to an encoder."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from patchguide.errors import InputError
from patchguide.ops.symmetry import Symmetry, transform_positions

FIT_PATCHES_PER_IMAGE = 200
"""How many of an image's patches a stage is fitted on, if there are enough images."""


@dataclass(frozen=True)
class Features:
    """N descriptors of dimension D for each of B images.

    Attributes:
        values: (B, N, D).
        weights: (B, N), zero for padding.
        position_source: computes the positions on demand, as `Patches.normalize_positions` does.
        variances: (D,), if the values are centered and their training variances are known.
        color_channel_count: how many leading dimensions are color rather than shape.
        symmetry: how flips and quarter turns act on the values, if as signed permutations.
        transform: the flip or quarter turn of the image that the values describe.
    """

    values: Tensor
    weights: Tensor
    position_source: Callable[[str], tuple[Tensor, Tensor | None]] | None = None
    variances: Tensor | None = None
    color_channel_count: int = 0
    symmetry: Symmetry | None = None
    transform: int = 0

    @staticmethod
    def from_tensor(features: "Features | Tensor") -> "Features":
        """Wrap a (B, N, D) tensor with unit weights. Half precision is promoted to float32."""
        if isinstance(features, Features):
            return features
        if features.ndim != 3:
            raise InputError(f"features must be (B, N, D), got {tuple(features.shape)}")
        values = features.to(torch.promote_types(features.dtype, torch.float32))
        return Features(values, torch.ones_like(values[..., 0]))

    def __len__(self) -> int:
        return len(self.values)

    def get_normalized_positions(self, mode: str) -> tuple[Tensor, Tensor]:
        """Return the (x, y) positions (B, N, 2) from about 0 to 1, and the weights (B, N)."""
        if self.position_source is None:
            raise InputError("a tensor of features has no positions: use position=none, pyramid=1")
        positions, mask = self.position_source(mode)
        if self.transform:
            positions = transform_positions(positions, 1.0, self.transform)
        return positions, self.weights if mask is None else self.weights * mask
