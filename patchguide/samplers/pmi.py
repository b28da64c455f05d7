"""Resampling by pointwise mutual information, after Xu and Zhang (2006)."""

import torch.nn.functional as F
from torch import Tensor

from patchguide.samplers.resampling import Resampler


class PMI(Resampler):
    """Scores a word by its largest ln P(word | class) / P(word), with add-one smoothing.

    The arguments are those of `Resampler`.

    >>> import torch
    >>> from patchguide import Images
    >>> from patchguide.descriptors import Sift
    >>> images = Images.from_images(torch.rand(4, 1, 80, 80), labels=[0, 1, 0, 1])
    >>> PMI(patches=20, words=8).fit(images, Sift())(images, Sift()).centres.shape
    torch.Size([4, 20, 2])
    """

    def fit_word_scores(self, counts: Tensor, labels: Tensor) -> None:
        class_counts = F.one_hot(labels.unique(return_inverse=True)[1]).T.to(counts) @ counts + 1
        likelihoods = class_counts / class_counts.sum(1, keepdim=True)
        self.word_scores = (likelihoods.amax(0) / likelihoods.mean(0)).log().clamp_min(0)

    def score_words(self, counts: Tensor) -> Tensor:
        return self.word_scores.expand_as(counts)
