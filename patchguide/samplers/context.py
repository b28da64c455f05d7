"""Resampling by low-level context, after Parikh, Zitnick and Chen (2008)."""

import torch
from torch import Tensor

from patchguide.ops.precision import EPSILON
from patchguide.samplers.resampling import Resampler


class Context(Resampler):
    """Scores a patch by the sum of P(its word | their word) over the image's other patches.

    That probability comes from the words' co-occurrence in the training images. The arguments are
    those of `Resampler`.

    >>> from patchguide import Images
    >>> from patchguide.descriptors import Sift
    >>> images = Images.from_images(torch.rand(4, 1, 80, 80), labels=[0, 1, 0, 1])
    >>> Context(patches=20, words=8).fit(images, Sift())(images, Sift()).centres.shape
    torch.Size([4, 20, 2])
    """

    def fit_word_scores(self, counts: Tensor, labels: Tensor) -> None:
        pair_counts = counts.T @ counts - torch.diag(counts.sum(0))
        self.word_scores = pair_counts / pair_counts.sum(1, keepdim=True).clamp_min(EPSILON)

    def score_words(self, counts: Tensor) -> Tensor:
        return (counts @ self.word_scores - self.word_scores.diagonal()).clamp_min(0)
