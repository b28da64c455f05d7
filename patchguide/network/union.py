"""The weighted concatenation of several branches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from torch import Tensor, nn

from patchguide.errors import ParameterError
from patchguide.network.branch import Branch, PatchBranch
from patchguide.ops.precision import disable_autocast
from patchguide.ops.sparse import concatenate_columns
from patchguide.ops.symmetry import GROUP_ORDERS
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.structures.specs import EmbeddingSpec

MAIN_BRANCH = "main"


class BranchUnion(nn.ModuleDict):
    """Concatenates the weighted embeddings of named branches.

    Args:
        main_branch: the first branch, which must have a sampler.
        extra_branches: the others, by name.
    """

    def __init__(self, main_branch: PatchBranch, extra_branches: Mapping[str, Branch]) -> None:
        super().__init__({MAIN_BRANCH: main_branch})
        for name, branch in extra_branches.items():
            if not isinstance(branch, Branch):
                raise ParameterError(f"extra_branches.{name} must be a Branch, got {branch!r}")
            if not str(name).isidentifier() or hasattr(self, name):
                raise ParameterError(
                    f"extra_branches cannot have the name {name!r}: choose another"
                )
            self[name] = branch

    @property
    def main_branch(self) -> PatchBranch:
        return cast(PatchBranch, self[MAIN_BRANCH])

    def iter_branches(self) -> Iterator[Branch]:
        return iter(cast(Any, self.values()))

    def get_output_spec(self, channel_count: int) -> EmbeddingSpec:
        """Describe the concatenated embeddings of images with this many channels."""
        specs = [branch.get_output_spec(channel_count) for branch in self.iter_branches()]
        if len(specs) == 1:
            return specs[0]
        lengths = [spec.length for spec in specs if spec.length is not None]
        if any(spec.is_sparse for spec in specs):
            return EmbeddingSpec(sum(lengths), is_sparse=True)
        return EmbeddingSpec(sum(lengths) if len(lengths) == len(specs) else None)

    def estimate_patch_count(self, pixel_count: int) -> int:
        """Return about how many patches the first branch takes from an image of this area."""
        assert self.main_branch.sampler is not None
        return self.main_branch.sampler.estimate_patch_count(pixel_count)

    def estimate_memory(self, pixel_count: int) -> int:
        """Return about how many bytes one image needs. The branches run one after another."""
        patch_count = self.estimate_patch_count(pixel_count)
        return max(each.estimate_memory(pixel_count, patch_count) for each in self.iter_branches())

    @property
    def requested_weights(self) -> list[float | None]:
        """Each branch's weight, or `None` if validation selects it."""
        return [None if isinstance(b.weight, str) else b.weight for b in self.iter_branches()]

    def set_selected_weights(self, weights: Sequence[float]) -> None:
        for branch, weight in zip(self.iter_branches(), weights, strict=True):
            branch.selected_weight = weight

    def fit(self, batches: BatchIterable[Images], symmetry: str) -> list[str]:
        """Fit each branch to labeled, prepared `batches`, and return the candidate symmetries.

        For `auto`, `dihedral` is a candidate only if the first branch needs one pass for it.
        """
        main_branch, *extra_branches = self.iter_branches()
        main_branch.fit(batches, self._sample_main_patches, symmetry)
        candidates = [symmetry]
        if symmetry == "auto":
            max_order = max(self.main_branch.tied_order, GROUP_ORDERS["flip"])
            candidates = [name for name, order in GROUP_ORDERS.items() if order <= max_order]
        for branch in extra_branches:
            branch.fit(batches, self._sample_main_patches, candidates[-1])
        return candidates

    def sample_patches(self, images: Images) -> list[Patches]:
        """Return each branch's patches. Those without a sampler get the first branch's object."""
        main_patches = self._sample_main_patches(images)
        extra_branches = list(self.iter_branches())[1:]
        return [main_patches] + [b.sample_patches(images) or main_patches for b in extra_branches]

    @disable_autocast
    def encode_parts(
        self,
        images: Images,
        symmetries: Sequence[str],
        patches: Sequence[Patches] | None = None,
        for_attribution: bool = False,
    ) -> dict[str, list[Tensor]]:
        """Encode a prepared batch in each branch.

        Args:
            images: the batch.
            symmetries: the groups to average over, as keys of `GROUP_ORDERS`.
            patches: each branch's patches, instead of those of `sample_patches`.
            for_attribution: see `Branch.forward`.

        Returns:
            For each of `symmetries`, each branch's unweighted embeddings (B, length).
        """
        patches = self.sample_patches(images) if patches is None else patches
        orders = [GROUP_ORDERS[name] for name in symmetries]
        results = [
            branch(images, branch_patches, orders, for_attribution)
            for branch, branch_patches in zip(self.iter_branches(), patches, strict=True)
        ]
        return {name: [each[index] for each in results] for index, name in enumerate(symmetries)}

    def concatenate_parts(self, parts: Sequence[Tensor]) -> Tensor:
        """Weight each branch's embeddings, and concatenate them."""
        weights = [branch.effective_weight for branch in self.iter_branches()]
        pairs = zip(parts, weights, strict=True)
        return concatenate_columns(
            [part if weight == 1 else part * weight for part, weight in pairs]
        )

    def forward(
        self,
        images: Images,
        symmetry: str = "none",
        patches: Sequence[Patches] | None = None,
        for_attribution: bool = False,
    ) -> Tensor:
        """Return the weighted embeddings (B, length). The arguments are those of `encode_parts`."""
        parts = self.encode_parts(images, [symmetry], patches, for_attribution)
        return self.concatenate_parts(parts[symmetry])

    def _sample_main_patches(self, images: Images) -> Patches:
        return cast(Patches, self.main_branch.sample_patches(images))
