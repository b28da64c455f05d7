"""Attribution of a class score to the patches, by the gradient with respect to their weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.data.dataset import ImageDataset
from patchguide.errors import InputError
from patchguide.model.model import Model
from patchguide.network.decision import compute_log_odds
from patchguide.network.network import Network
from patchguide.ops.precision import disable_autocast
from patchguide.structures.grouping import chunk_sequence
from patchguide.structures.patches import MAX_PATCH_SIZE, Patches
from patchguide.validation import check_int

MAX_HEATMAP_SIZE = 128
KEY_RESOLUTION = 1024
"""Patches whose center and size are equal in these fractions of a pixel share a profile."""
BATCH_SIZE = 8


@dataclass(frozen=True)
class Attribution:
    """One prepared image and its N patches, those of the first branch first.

    Attributes:
        image: (C, H, W), cropped and resized.
        centres: (N, 2) as (x, y), in the pixels of `image`.
        sizes: (N,).
        target: the index of the class that is explained.
        votes: (N,), each patch's contribution to that class's log odds. `None` if the classifier
            is not differentiable.
        main_patch_count: how many of the patches are the first branch's.
    """

    image: Tensor
    centres: Tensor
    sizes: Tensor
    target: int
    votes: Tensor | None
    main_patch_count: int

    @disable_autocast
    def map(self) -> Tensor:
        """Return the heatmap (H, W) of the votes. Positive values support the class."""
        if self.votes is None:
            raise InputError("a nearest-neighbor model has no evidence map: see Model.neighbours")
        height, width = self.image.shape[1:]
        y_profiles, y_indices = self._compute_gaussian_profiles(self.centres[:, 1], height)
        x_profiles, x_indices = self._compute_gaussian_profiles(self.centres[:, 0], width)
        # Sums the weighted x profiles of the patches that share each y profile.
        order, counts = y_indices.argsort(stable=True), y_indices.bincount()
        offsets, votes = counts.cumsum(0) - counts, self.votes[order]
        rows = F.embedding_bag(
            x_indices[order], x_profiles, offsets, mode="sum", per_sample_weights=votes
        )
        heatmap = y_profiles.T @ rows
        return F.interpolate(heatmap[None, None], (height, width), mode="bilinear")[0, 0]

    def _compute_gaussian_profiles(self, centers: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Return the distinct profiles, of which a dense grid has few, and each patch's index."""
        # A wider kernel suppresses the high-frequency noise of another branch's small patches.
        sizes, main_count = self.sizes.clone(), self.main_patch_count
        sizes[main_count:].clamp_min_(sizes[:main_count].median())
        keys = torch.stack([centers + MAX_PATCH_SIZE, sizes]).mul(KEY_RESOLUTION).round().long()
        # Removing runs first leaves a grid's rows little to sort.
        runs, run_indices = (keys[0] << 32 | keys[1]).unique_consecutive(return_inverse=True)
        pairs, indices = runs.unique(return_inverse=True)
        centers = (pairs >> 32) / KEY_RESOLUTION - MAX_PATCH_SIZE
        sigmas = (pairs % 2**32)[:, None] / (4 * KEY_RESOLUTION)
        count, indices = min(length, MAX_HEATMAP_SIZE), indices[run_indices]
        positions = (torch.arange(count, device=centers.device) + 0.5) * (length / count)
        exponents = ((positions - centers[:, None]) / sigmas).square() / -2
        return exponents.clamp_min(-30).exp() / sigmas, indices


def explain(model: Model, images: Any, targets: Sequence[int] | None = None) -> list[Attribution]:
    """Attribute a class's log odds to the patches of each image.

    Args:
        model: a fitted model.
        images: N images, as the model takes them.
        targets: N class indices. By default, each image's predicted class is explained.

    Returns:
        N attributions.
    """
    dataset = ImageDataset.from_images(images)
    model.check_fitted()
    if targets is not None:
        targets = [check_int("targets", index, 0, len(model.classes) - 1) for index in targets]
        if len(targets) != len(dataset):
            raise InputError(f"targets must have {len(dataset)} entries, got {len(targets)}")
    attributions = []
    for indices in chunk_sequence(range(len(dataset)), BATCH_SIZE):
        batch = dataset.load_batch(indices)
        model.preparation.validate_intensity_range(batch, indices)
        batch_targets = None if targets is None else [targets[index] for index in indices]
        attributions += _explain_batch(model.network, batch, batch_targets)
    return attributions


@torch.inference_mode(False)
def _explain_batch(network: Network, batch: Any, targets: list[int] | None) -> list[Attribution]:
    is_differentiable = network.classifier.is_differentiable
    with torch.no_grad():
        images = network.preparation(batch)
        branch_patches = network.branches.sample_patches(images)
    # Branches that share their patches also share the weights, so their votes add up.
    leaves = {
        id(patches): replace(patches, weights=patches.weights.clone().requires_grad_())
        for patches in branch_patches
    }
    votes = None
    with torch.set_grad_enabled(is_differentiable):
        branch_patches = [leaves[id(patches)] for patches in branch_patches]
        embeddings = network.branches(images, network.symmetry, branch_patches, True)
        scores = network.classifier(embeddings)
        if targets is None:
            targets = network.decision(scores).argmax(1).tolist()
        if is_differentiable:
            log_odds = compute_log_odds(
                scores, torch.tensor(targets, device=scores.device)[:, None]
            )
            weights = [patches.weights for patches in leaves.values()]
            gradients = torch.autograd.grad(log_odds.sum(), weights, materialize_grads=True)
            votes = torch.cat(gradients, 1)
    patches = Patches.concatenate_sets(list(leaves.values()))
    return [
        Attribution(
            images.pixels[index, :, :height, :width],
            patches.centres[index, is_valid],
            patches.sizes[index, is_valid],
            targets[index],
            None if votes is None else votes[index, is_valid],
            int(is_valid[: branch_patches[0].count].sum()),
        )
        for index, ((height, width), is_valid) in enumerate(
            zip(images.shapes, patches.weights > 0, strict=True)
        )
    ]
