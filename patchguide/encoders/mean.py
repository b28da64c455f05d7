"""Average pooling."""

from torch import Tensor

from patchguide.encoders.base import Encoder
from patchguide.ops.linalg import compute_weighted_mean
from patchguide.structures.features import Features
from patchguide.structures.specs import EmbeddingSpec


class Mean(Encoder):
    """The weighted mean of an image's descriptors.

    >>> import torch
    >>> Mean()(torch.tensor([[[1.0, 2.0], [3.0, 6.0]]]))
    tensor([[2., 4.]])
    """

    def __init__(self) -> None:
        super().__init__()

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        return EmbeddingSpec(dimension)

    def encode(self, features: Features) -> Tensor:
        return compute_weighted_mean(features.values, features.weights)
