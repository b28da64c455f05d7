"""The base class of `pmi` and `context`, which score candidate patches by their visual words."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.ops.indexing import batched_bincount, sample_uniform
from patchguide.ops.precision import EPSILON
from patchguide.samplers.base import DescriptorFunction, require_descriptor, require_labels
from patchguide.samplers.budget import Budgeted
from patchguide.stats.kmeans import KMeans
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int

KMEANS_PATCH_COUNT = 30_000
KMEANS_IMAGE_COUNT = 200
KMEANS_ITERATIONS = 6
MAX_FIT_IMAGES = 1000


class Resampler(Budgeted):
    """Covers the image with candidates, and draws from them by score without replacement.

    Args:
        patches: the number of patches to keep.
        sizes: their sizes in pixels.
        pool: the number of candidates for each patch.
        words: the size of the sampler's own vocabulary.
        seed: seeds the candidates, the vocabulary and the draw.
    """

    word_scores: Tensor
    exponential_noise: Tensor

    def __init__(
        self,
        patches: int = 500,
        sizes: Sequence[int] = (32, 48, 64),
        pool: int = 4,
        words: int = 256,
        seed: int = 0,
    ) -> None:
        self.pool = check_int("pool", pool, 1, 64)
        super().__init__("word_scores", patches=patches, sizes=sizes, seed=seed, pool=self.pool)
        self.words = check_int("words", words, 2, 8192)
        self.kmeans = KMeans(self.words, KMEANS_ITERATIONS, seed=seed)
        noise = -sample_uniform(seed + 1, len(self.table)).clamp_min(EPSILON).log()
        self.register_buffer("exponential_noise", noise)

    def fit_word_scores(self, counts: Tensor, labels: Tensor) -> None:
        """Set `word_scores` from the word `counts` (images, words) of the training images."""
        raise NotImplementedError

    def score_words(self, counts: Tensor) -> Tensor:
        """Return scores (B, words) ≥ 0 for images with these `counts` (B, words)."""
        raise NotImplementedError

    def learn(self, images: BatchIterable[Images], describe: DescriptorFunction | None) -> None:
        descriptor, subset = require_descriptor(describe), images.take_images(KMEANS_IMAGE_COUNT)
        table = self.table[: math.ceil(KMEANS_PATCH_COUNT / subset.image_count)]
        points = subset.map(lambda b: descriptor(b, self.create_patches(b, table)).values)
        self.kmeans.fit(torch.cat(list(points)).flatten(0, 1))
        results = images.take_images(MAX_FIT_IMAGES).map(
            lambda b: (self._assign_candidate_words(b, descriptor)[2], require_labels(b))
        )
        self.fit_word_scores(*(torch.cat(parts) for parts in zip(*results, strict=True)))

    @torch.no_grad()
    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        descriptor = require_descriptor(describe)
        candidates, words, counts = self._assign_candidate_words(images, descriptor)
        # Weighted sampling without replacement: top-k of `score / Exp(1)`.
        keys = (self.score_words(counts).gather(1, words) + EPSILON) / self.exponential_noise
        return candidates.select_indices(keys.topk(self.patches).indices.sort().values)

    def _assign_candidate_words(
        self, images: Images, descriptor: DescriptorFunction
    ) -> tuple[Patches, Tensor, Tensor]:
        """Return the candidates, the word of each, and the count of each word."""
        candidates = self.create_patches(images, self.table)
        words = self.kmeans(descriptor(images, candidates).values)
        return candidates, words, batched_bincount(words, self.words)
