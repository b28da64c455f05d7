"""The facade that fits and applies a network on images in any supported container."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from patchguide.classifiers import Classifier
from patchguide.data.dataset import ImageDataset
from patchguide.descriptors import Backbone, Descriptor
from patchguide.encoders import Encoder
from patchguide.engine.augmentation import check_transform_names, get_multiplicity
from patchguide.engine.duplicates import group_duplicates
from patchguide.engine.fitting import fit_and_encode
from patchguide.engine.loading import encode_dataset
from patchguide.engine.memory import check_fit_memory
from patchguide.errors import InputError, ParameterError, prefix_parameter_errors
from patchguide.model.labels import TrainingSet, encode_labels, to_python_scalars
from patchguide.network.branch import Branch, PatchBranch
from patchguide.network.decision import Decision
from patchguide.network.feature_maps import FeatureMapBranch
from patchguide.network.image_statistics import ImageStatistics
from patchguide.network.network import Network
from patchguide.network.preparation import Preparation
from patchguide.network.union import MAIN_BRANCH, BranchUnion
from patchguide.ops.indexing import concatenate
from patchguide.ops.symmetry import GROUP_ORDERS
from patchguide.samplers import Sampler
from patchguide.structures.module import FittableModule
from patchguide.validation import check_choice, check_int

PREDICTION_CHUNK_SIZE = 1024
STATISTICS_BRANCH = "image_statistics"
SUPPORTED_DEVICE_TYPES = ("cpu", "cuda", "mps")
_BRANCH_STAGES = ("sampler", "descriptor", "encoder")
_NETWORK_STAGES = ("preparation", "classifier", "decision")


class Model(FittableModule):
    """Maps images to class scores, batching them through its tensor-only `network`.

    Images are a (B, C, H, W) tensor, a list of (C, H, W) tensors of any sizes, a `Dataset` or a
    `DataLoader`. They may be integer or float, and on any device.

    Args:
        sampler: selects the first branch's patches.
        descriptor: describes them.
        encoder: pools the descriptors. Its `extremes=True` adds an `ImageStatistics` branch.
        classifier: maps embeddings to scores.
        preparation: crops, resizes and scales the images.
        decision: the alarm and review thresholds.
        mirror: `True`, `False` and `"auto"` mean the symmetries `flip`, `none` and `auto`.
        seed: seeds the order of the training images.
        extra_branches: further branches, by name or as a list.
        symmetry: the transforms that embeddings are averaged over: `none` (the default), `flip`
            (left and right), `dihedral` (flips and quarter turns), or `auto` to validate them.
        augment: conditions that the training images lack, and for which `fit` adds edited copies:
            any of `rotation`, `scale`, `gain`, `blur` and `noise`.

    Attributes:
        network: the tensor-only module, for `torch.compile` and `torch.export`.
        classes: the sorted labels, after `fit`.
        progress: whether to show progress bars on a terminal.

    >>> from patchguide import default_stages
    >>> images = torch.rand(8, 1, 32, 32)
    >>> Model(**default_stages()).fit(images, ["a", "b"] * 4)(images).shape
    torch.Size([8, 2])
    """

    supported_dtypes = (torch.float32,)
    training_digests: Tensor
    """(N,) int64: hashes by which exact copies of the training images are recognized."""
    sampler: Sampler
    descriptor: Descriptor
    encoder: Encoder
    classifier: Classifier
    preparation: Preparation
    decision: Decision

    def __init__(
        self,
        sampler: Sampler,
        descriptor: Descriptor,
        encoder: Encoder,
        classifier: Classifier,
        preparation: Preparation | None = None,
        decision: Decision | None = None,
        mirror: bool | str | None = None,
        seed: int = 0,
        extra_branches: Mapping[str, Branch] | Sequence[Branch] | None = None,
        symmetry: str | None = None,
        augment: Sequence[str] = (),
    ) -> None:
        super().__init__("training_digests")
        self.symmetry = _resolve_symmetry(mirror, symmetry)
        self.seed = check_int("seed", seed, 0)
        self.augment = check_transform_names(augment)
        branch_class: Any = FeatureMapBranch if isinstance(descriptor, Backbone) else PatchBranch
        main_branch = branch_class(sampler, descriptor, encoder)
        branches = BranchUnion(main_branch, _complete_branches(main_branch, extra_branches or {}))
        self.network = Network(
            preparation or Preparation(), branches, classifier, decision or Decision()
        )
        self.register_fitted_attributes("classes")
        self.classes: list[Any] = []
        self.progress = False

    def __getattr__(self, name: str) -> Any:
        if name in _BRANCH_STAGES + _NETWORK_STAGES:
            return getattr(self._get_stage_parent(name), name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BRANCH_STAGES + _NETWORK_STAGES:
            setattr(self._get_stage_parent(name), name, value)
        else:
            super().__setattr__(name, value)

    @property
    def extra_branches(self) -> dict[str, Any]:
        """The branches after the first, by name."""
        return {name: each for name, each in self.network.branches.items() if name != MAIN_BRANCH}

    @property
    def class_names(self) -> list[str]:
        """`classes` as strings."""
        return [str(name) for name in self.classes]

    @property
    def device(self) -> torch.device:
        return self.network.device

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments that are not modules."""
        return {"symmetry": self.symmetry, "augment": list(self.augment), "seed": self.seed}

    def check_fitted(self) -> None:
        if self.device.type not in SUPPORTED_DEVICE_TYPES or not self.classes:
            self._check_device()
            raise RuntimeError("Model is not fitted: call fit() first")

    def check_memory(self, image_count: int) -> None:
        """Raise an `InputError` if `image_count` training images cannot fit on the device."""
        check_fit_memory(self.network, image_count * get_multiplicity(self.augment))

    def fit(
        self, images: Any, labels: Any = None, groups: Sequence[Hashable] | None = None
    ) -> "Model":
        """Fit every stage.

        Args:
            images: N images. A `Dataset` or `DataLoader` may yield (image, label) pairs.
            labels: N strings or integers, unless `images` has them.
            groups: N group IDs. The images of one group share a validation fold, and so do
                identical and edited copies of an image, which are detected.

        Returns:
            The model itself.
        """
        return self.fit_classifier(self.fit_embedding(images, labels, groups))

    @torch.inference_mode(False)
    def fit_embedding(
        self, images: Any, labels: Any = None, groups: Sequence[Hashable] | None = None
    ) -> TrainingSet:
        """The first step of `fit`: fit every stage before the classifier, and encode `images`."""
        self._check_device()
        dataset = ImageDataset.from_images(images)
        self.check_memory(len(dataset))
        classes, label_indices = encode_labels(dataset, labels)
        groups = None if groups is None else to_python_scalars(groups)
        if groups is not None and len(groups) != len(dataset):
            raise InputError(f"groups must have {len(dataset)} entries, got {len(groups)}")
        with prefix_parameter_errors("decision."):
            self.decision.get_positive_index(classes)
        groups, digests = group_duplicates(dataset, groups)
        # A fit that fails must not leave a mixture of old and new stages usable.
        self.classes = []
        if (multiplicity := get_multiplicity(self.augment)) > 1:
            groups = [*(range(len(dataset)) if groups is None else groups)] * multiplicity
            label_indices = label_indices * multiplicity
        options = self.symmetry, self.augment, self.seed, self.progress
        embeddings = fit_and_encode(self.network, dataset, label_indices, groups, *options)
        return TrainingSet(embeddings, label_indices, groups, classes, digests)

    @torch.inference_mode(False)
    def fit_classifier(self, training_set: TrainingSet) -> "Model":
        """The second step of `fit`: fit the classifier and the decision to the embeddings."""
        self.classifier.fit(training_set.embeddings, training_set.labels, training_set.groups)
        with prefix_parameter_errors("decision."):
            self.decision.fit(training_set.classes, self.classifier.validation)
        self.training_digests = _to_digest_tensor(training_set.digests).unique().to(self.device)
        self.classes = training_set.classes
        return self

    def forward(self, images: Any) -> Tensor:
        """Return scores (B, classes) whose argmax is the prediction, with any alarm threshold."""
        return self.decision(self.calibrated(images))

    def calibrated(self, images: Any) -> Tensor:
        """Return the logits (B, classes) before any threshold. Their softmax is calibrated."""
        chunks = ImageDataset.from_images(images).iter_chunks(PREDICTION_CHUNK_SIZE)
        return concatenate([self.classifier(self.encode(chunk)) for chunk in chunks])

    def encode(self, images: Any) -> Tensor:
        """Return the embeddings (B, length) that the classifier sees. Histograms are sparse."""
        self.check_fitted()
        return encode_dataset(self.network, ImageDataset.from_images(images), self.progress)

    def neighbours(self, images: Any, count: int = 1) -> tuple[Tensor, Tensor]:
        """Return the distances and indices, each (B, count), of the nearest training images."""
        multiplicity = get_multiplicity(self.augment)
        distances, indices = self.classifier.neighbours(self.encode(images), count * multiplicity)
        if multiplicity == 1:
            return distances, indices
        # An image's distance is the smallest over it and its augmented copies.
        image_count = len(self.classifier.get_buffer("labels")) // multiplicity
        minima = distances.new_full((len(distances), image_count), torch.inf)
        minima.scatter_reduce_(1, indices % image_count, distances, "amin")
        distances, indices = minima.topk(min(count, image_count), largest=False)
        return distances, indices

    def match_training_digests(self, digests: Sequence[bytes]) -> list[bool]:
        """Return whether each of `digests` is a training image's. Format 1 models have none."""
        return torch.isin(_to_digest_tensor(digests), self.training_digests.long().cpu()).tolist()

    def _check_device(self) -> None:
        if self.device.type not in SUPPORTED_DEVICE_TYPES:
            names = ", ".join(SUPPORTED_DEVICE_TYPES)
            raise InputError(f"the model's device must be one of {names}, got {self.device}")

    def _get_stage_parent(self, name: str) -> torch.nn.Module:
        return self.network.branches.main_branch if name in _BRANCH_STAGES else self.network


def _resolve_symmetry(mirror: bool | str | None, symmetry: str | None) -> str:
    if symmetry is not None:
        check_choice("symmetry", symmetry, ["auto", *GROUP_ORDERS])
    if mirror is None:
        return symmetry or "none"
    if mirror != "auto" and not isinstance(mirror, bool):
        raise ParameterError(f"mirror must be true, false or auto, got {mirror!r}")
    implied = {True: "flip", False: "none", "auto": "auto"}[mirror]
    if symmetry not in (None, implied):
        raise ParameterError(
            f"mirror={str(mirror).lower()} conflicts with symmetry={symmetry}: set only one"
        )
    return implied


def _to_digest_tensor(digests: Sequence[bytes]) -> Tensor:
    return torch.frombuffer(bytearray(b"".join(digests)), dtype=torch.int64)


def _complete_branches(
    main_branch: PatchBranch, extra_branches: Mapping[str, Branch] | Sequence[Branch]
) -> dict[str, Branch]:
    """Name the extra branches, and add the one that the encoder's `extremes` requests."""
    if isinstance(extra_branches, Mapping):
        branches = dict(extra_branches)
    else:
        branches = {f"branch_{index}": each for index, each in enumerate(extra_branches, 1)}
    has_statistics = any(isinstance(branch, ImageStatistics) for branch in branches.values())
    if getattr(main_branch.encoder, "extremes", False) and not has_statistics:
        branches[STATISTICS_BRANCH] = ImageStatistics(
            mean_color=main_branch.descriptor.get_color_dimension() > 0,
            position=main_branch.encoder.position,
        )
    return branches
