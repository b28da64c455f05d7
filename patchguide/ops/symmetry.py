"""Flips and quarter turns, and their action on vectors as signed permutations.

Transform t flips x if bit 0 is set, then flips y if bit 1 is, then transposes if bit 2 is. So the
first `GROUP_ORDERS[name]` transforms form a group, which the single-bit transforms generate.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels

GROUP_ORDERS = {"none": 1, "flip": 2, "dihedral": 8}


class Symmetry(NamedTuple):
    """The generators of a group. Generator g maps x (..., D) to `signs[g] * x[..., indices[g]]`.

    There is one generator for `flip`, and there are three for `dihedral`. Each is its own inverse.
    """

    indices: Tensor
    signs: Tensor

    @staticmethod
    def create_trivial(dimension: int, device: torch.device) -> "Symmetry":
        """Return the group of only the identity, which has no generator."""
        signs = torch.empty(0, dimension, device=device)
        return Symmetry(signs.long(), signs)

    @property
    def order(self) -> int:
        return 2 ** self.indices.shape[0]

    def apply_generator(self, vectors: Tensor, generator: int) -> Tensor:
        return vectors.index_select(-1, self.indices[generator]) * self.signs[generator]

    def prepend_invariants(self, count: int) -> "Symmetry":
        """Act on vectors with `count` more leading dimensions, which every transform preserves."""
        shape = self.indices.shape[0], count
        invariants = torch.arange(count, device=self.indices.device).expand(shape)
        return Symmetry(invariants, self.signs.new_ones(shape)).concatenate_with(self)

    def drop_invariants(self, count: int) -> "Symmetry":
        return Symmetry(self.indices[:, count:] - count, self.signs[:, count:])

    def append_position(self) -> "Symmetry":
        """Act on vectors that end with x and y, measured from the image's center."""
        generators = torch.arange(self.indices.shape[0], device=self.indices.device)[:, None]
        axes = torch.arange(2, device=self.indices.device)
        signs = 1 - 2 * (generators == axes).to(self.signs)
        return self.concatenate_with(Symmetry(axes ^ (generators // 2), signs))

    def expand_to_statistics(self) -> "Symmetry":
        """Act on [1, x, x²]."""
        squares = Symmetry(self.indices, self.signs.abs())
        return self.concatenate_with(squares).prepend_invariants(1)

    def concatenate_with(self, other: "Symmetry") -> "Symmetry":
        indices = torch.cat([self.indices, other.indices + self.indices.shape[1]], 1)
        return Symmetry(indices, torch.cat([self.signs, other.signs], 1))

    def expand_orbits(self, representatives: Tensor) -> Tensor:
        """Map (R, D) to (order × R, D), where row t × R + r is transform t of row r."""
        for generator in range(self.indices.shape[0]):
            transformed = self.apply_generator(representatives, generator)
            representatives = torch.cat([representatives, transformed])
        return representatives

    def average_orbits(self, statistics: Tensor, order: int) -> Tensor:
        """Average per-cluster statistics over the first `order` transforms of their points.

        Args:
            statistics: (..., K, D), of clusters that are laid out by `expand_orbits`.
            order: 1, 2 or 8, and at most the group's.
        """
        for generator in range(order.bit_length() - 1):
            rows = self.permute_clusters(statistics.shape[-2], generator)
            columns, signs = self.indices[generator], self.signs[generator]
            statistics = average_with_permutation(statistics, rows, columns, signs)
        return statistics

    def permute_clusters(self, cluster_count: int, generator: int) -> Tensor:
        """Return the cluster (K,) to which `generator` maps each row of `expand_orbits`."""
        clusters = torch.arange(cluster_count, device=self.indices.device).view(self.order, -1)
        transforms = torch.arange(self.order, device=self.indices.device)
        # A transposition exchanges the two flips.
        bits = 4 if generator == 2 else 1 + (generator ^ (transforms // 4))
        return clusters[transforms ^ bits].flatten()


@dispatch_to_kernels(cpu="cpu_statistics")
def average_with_permutation(
    statistics: Tensor, rows: Tensor, columns: Tensor, signs: Tensor
) -> Tensor:
    """Average (..., K, D) with its permutation by `rows` (K,), `columns` and `signs` (D,)."""
    return statistics.lerp(statistics.index_select(-2, rows).index_select(-1, columns) * signs, 0.5)


def transform_grid(grid: Tensor, transform: int) -> Tensor:
    """Apply `transform` to the last two dimensions (..., H, W)."""
    grid = grid.flip([dim for dim, bit in ((-1, 1), (-2, 2)) if transform & bit])
    return grid.mT if transform & 4 else grid


def transform_positions(positions: Tensor, extent: Tensor | float, transform: int) -> Tensor:
    """Apply `transform` to (x, y) `positions` (..., 2) in an image of this `extent`."""
    original, flipped = positions.unbind(-1), (extent - positions).unbind(-1)
    x, y = (flipped[axis] if transform >> axis & 1 else original[axis] for axis in (0, 1))
    return torch.stack([y, x] if transform & 4 else [x, y], -1)


def get_patch_permutation(
    channel_count: int, size: int, transform: int, device: torch.device
) -> Tensor:
    """Return the indices that apply `transform` to a flattened (C, size, size) patch."""
    indices = torch.arange(channel_count * size**2, device=device)
    return transform_grid(indices.view(channel_count, size, size), transform).flatten()
