"""The tensor-only network: a batch of images in, class scores out."""

import torch
from torch import Tensor

from patchguide.classifiers import Classifier
from patchguide.errors import prefix_parameter_errors
from patchguide.network.decision import Decision
from patchguide.network.preparation import Preparation
from patchguide.network.union import BranchUnion
from patchguide.structures.images import Images
from patchguide.structures.module import FittableModule


class Network(FittableModule):
    """Composes the stages without threads, file I/O or host synchronization.

    It therefore runs under `torch.compile`, `torch.export` and CUDA graphs, unless it has a sparse
    histogram or a nearest-neighbor classifier, whose shapes depend on the data.

    Args:
        preparation: crops, resizes and scales the images.
        branches: map prepared images to embeddings.
        classifier: maps embeddings to calibrated logits.
        decision: applies the alarm threshold.
    """

    supported_dtypes = (torch.float32,)
    symmetry: str
    """The group that embeddings are averaged over: `none`, `flip` or `dihedral`."""

    def __init__(
        self,
        preparation: Preparation,
        branches: BranchUnion,
        classifier: Classifier,
        decision: Decision,
    ) -> None:
        super().__init__()
        self.register_fitted_attributes("symmetry")
        self.preparation, self.branches = preparation, branches
        self.classifier, self.decision = classifier, decision
        self.validate_stage_compatibility()
        self.register_load_state_dict_post_hook(_validate_loaded_network)

    @property
    def device(self) -> torch.device:
        return self.classifier.inverse_temperature.device

    def validate_stage_compatibility(self) -> None:
        """Reject stages that cannot work together. Before `fit`, color is assumed if allowed."""
        channel_count = self.preparation.channel_count or (1 if self.preparation.grayscale else 3)
        spec = self.branches.get_output_spec(channel_count)
        with prefix_parameter_errors("classifier."):
            self.classifier.validate_input_spec(spec)

    def encode_prepared(self, images: Images) -> Tensor:
        """Return the embeddings (B, length) of a prepared batch."""
        self.check_fitted()
        return self.branches(images, self.symmetry)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (B, 1 or 3, H, W) of any real dtype to scores (B, classes).

        Unlike `Model`, it does not check that the values are on the training images' scale.
        """
        return self.decision(self.classifier(self.encode_prepared(self.preparation(images))))


def _validate_loaded_network(network: Network, _: object) -> None:
    network.validate_stage_compatibility()
