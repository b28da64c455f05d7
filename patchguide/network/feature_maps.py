"""The branch of a backbone: each feature map is pooled by its own encoder."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from patchguide.descriptors import Backbone
from patchguide.encoders import Encoder
from patchguide.errors import InputError
from patchguide.network.branch import PatchBranch, PatchFunction, average_over_groups
from patchguide.ops.linalg import safe_sqrt
from patchguide.ops.precision import EPSILON
from patchguide.samplers import Sampler
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import Features
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.structures.specs import EmbeddingSpec

MAX_SCALING_IMAGES = 100


class FeatureMapBranch(PatchBranch):
    """Concatenates each pooled map and the network's own output, scaled to equal variances.

    Args:
        sampler, weight: see `PatchBranch`.
        descriptor: the backbone.
        encoder: pools the first map. Each later map gets a copy.
    """

    descriptor: Backbone
    part_scales: Tensor

    def __init__(
        self, sampler: Sampler, descriptor: Backbone, encoder: Encoder, weight: float | str = 1.0
    ) -> None:
        super().__init__(sampler, descriptor, encoder, weight)
        self.register_fitted_buffers("part_scales")
        self._copy_encoder()

    def get_output_spec(self, channel_count: int) -> EmbeddingSpec:
        spec = self.encoder.get_output_spec(self.descriptor.components)
        if spec.is_sparse:
            raise InputError("a backbone needs a dense encoder: fisher, vlad, words or mean")
        output_dimension = self.descriptor.network.output_dimension
        return EmbeddingSpec(
            spec.length and self.descriptor.levels * spec.length + output_dimension
        )

    @torch.no_grad()
    def fit(
        self, batches: BatchIterable[Images], sample_shared_patches: PatchFunction, symmetry: str
    ) -> None:
        self._copy_encoder()
        features = self._fit_features(batches, sample_shared_patches, "none")
        for level, encoder in enumerate([self.encoder, *self.later_encoders]):
            encoder.fit(features.map(partial(self._select_level, level)))
        subset = batches.take_images(MAX_SCALING_IMAGES)
        results = subset.map(lambda b: self._encode_parts(b, sample_shared_patches(b), False))
        variances = torch.stack(
            [torch.cat(part).var(0, correction=0).sum() for part in zip(*results, strict=True)]
        )
        self.part_scales = (len(variances) * variances + EPSILON).rsqrt().clamp_max(100)

    def forward(
        self,
        images: Images,
        patches: Patches,
        orders: Sequence[int] = (1,),
        for_attribution: bool = False,
    ) -> list[Tensor]:
        self.check_fitted()

        def encode_transformed(transform: int) -> Tensor:
            inputs = images.apply_transform(transform), patches.apply_transform(images, transform)
            parts = self._encode_parts(*inputs, for_attribution)
            return torch.cat([part * self.part_scales[i] for i, part in enumerate(parts)], 1)

        return average_over_groups(map(encode_transformed, range(max(orders))), orders)

    def _copy_encoder(self) -> None:
        copies = (deepcopy(self.encoder) for _ in range(self.descriptor.levels - 1))
        self.later_encoders: Any = nn.ModuleList(copies)

    def _select_level(self, level: int, features: Features) -> Features:
        return self.descriptor.split_levels(features)[level]

    def _encode_parts(
        self, images: Images, patches: Patches, for_attribution: bool
    ) -> list[Tensor]:
        levels = self.descriptor.split_levels(self.descriptor(images, patches))
        parts = [
            encoder.encode_for_attribution(features) if for_attribution else encoder(features)
            for encoder, features in zip([self.encoder, *self.later_encoders], levels, strict=True)
        ]
        if self.encoder.get_output_spec(self.descriptor.components).is_distribution:
            parts = [safe_sqrt(part) for part in parts]
        return [*parts, F.normalize(self.descriptor.compute_outputs(images)[1])]
