"""The base class of the keypoint detectors: a scale space and its strongest maxima."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.filters import gaussian_blur
from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.indexing import batched_gather
from patchguide.samplers.base import DescriptorFunction
from patchguide.samplers.budget import Budgeted
from patchguide.structures.grouping import group_indices
from patchguide.structures.images import Images, restore_order
from patchguide.structures.patches import Patches
from patchguide.validation import check_float

FIRST_SIGMA = 1.6
LEVEL_COUNT = 3
OCTAVE_COUNT = 4
SIGMAS = tuple(FIRST_SIGMA * 2 ** (level / LEVEL_COUNT) for level in range(-1, LEVEL_COUNT + 2))
"""The blur of each level of an octave, in that octave's pixels."""
PADDING_MULTIPLE = 32
FALLBACK_SIZES = (32, 48, 64)


class KeypointSampler(Budgeted):
    """Takes the keypoints with the strongest response, or an even cover if there are none.

    Args:
        patches: the maximum number of keypoints.
        threshold: the minimum response.
        magnification: a patch's size as a multiple of its keypoint's σ.
        seed: seeds the even cover.
    """

    def __init__(
        self,
        patches: int = 500,
        threshold: float = 0.002,
        magnification: float = 16.0,
        seed: int = 0,
    ) -> None:
        super().__init__(patches=patches, sizes=FALLBACK_SIZES, seed=seed)
        self.threshold = check_float("threshold", threshold)
        self.magnification = check_float("magnification", magnification, 1, 32)

    def compute_response(self, levels: Tensor) -> Tensor:
        """Return the response (B, 3, H, W) at `SIGMAS[1:4]`, which is zero except at keypoints.

        `levels` (B, 6, H, W) is one octave, blurred by `SIGMAS`.
        """
        raise NotImplementedError

    def estimate_patch_count(self, pixel_count: int) -> int:
        return self.patches + pixel_count // 20

    @torch.no_grad()
    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        # Padding that depends only on the image keeps its result independent of the batch.
        groups = group_indices(
            tuple(-(-size // PADDING_MULTIPLE) * PADDING_MULTIPLE for size in shape)
            for shape in images.shapes
        )
        parts = [
            self._detect_keypoints(crop_or_pad(images.grey[rows], *shape), images.extent[rows])
            for shape, rows in groups.items()
        ]
        keypoints = restore_order(parts, groups.values())
        is_valid, fallback = keypoints[..., 3] > self.threshold, self.sample_unfitted(images)
        is_empty = ~is_valid[:, :1]
        sizes = (keypoints[..., 2] * self.magnification).round()
        return Patches(
            fallback.centres.where(is_empty[..., None], keypoints[..., :2] * is_valid[..., None]),
            fallback.sizes.where(is_empty | ~is_valid, sizes),
            (is_valid | is_empty).float(),
        )

    def _detect_keypoints(self, gray: Tensor, extent: Tensor) -> Tensor:
        """Return (B, patches, 4): x, y, σ and response, in descending order of response."""
        parts = [gray.new_zeros(len(gray), self.patches, 4)]
        blur = 0.5
        for octave in range(OCTAVE_COUNT):
            levels = gaussian_blur(gray, [math.sqrt(sigma**2 - blur**2) for sigma in SIGMAS])
            response = self.compute_response(levels)
            parts.append(self._select_top_keypoints(response, 2**octave, extent))
            # Averaging 2 × 2 pixels adds a quarter to the variance.
            gray, blur = F.avg_pool2d(levels[:, 2:3], 2), math.sqrt(SIGMAS[2] ** 2 + 0.25) / 2
        keypoints = torch.cat(parts, 1)
        return batched_gather(keypoints, keypoints[..., 3].topk(self.patches).indices)

    def _select_top_keypoints(self, response: Tensor, stride: int, extent: Tensor) -> Tensor:
        _, _, height, width = response.shape
        y, x = ((torch.arange(n, device=extent.device) + 0.5) * stride for n in (height, width))
        is_inside = (y < extent[:, 1:])[:, None, :, None] & (x < extent[:, :1])[:, None, None]
        response = (response * is_inside).flatten(1)
        maxima, indices = response.topk(min(self.patches, response.shape[1]))
        sigmas = response.new_tensor(SIGMAS[1:])[indices // (height * width)] * stride
        return torch.stack([x[indices % width], y[indices // width % height], sigmas, maxima], 2)
