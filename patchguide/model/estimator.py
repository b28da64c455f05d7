"""The model as a scikit-learn estimator."""

from copy import deepcopy
from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from patchguide.data.dataset import to_image_tensor
from patchguide.data.reading import read_image
from patchguide.errors import InputError, prefix_parameter_errors
from patchguide.model.model import Model
from patchguide.network.registry import STAGE_TYPES, default_stages
from patchguide.structures.module import FittableModule

STAGE_PARAMETERS = (*STAGE_TYPES, "preparation")


class StageParameters:
    """A stage's class and unvalidated constructor arguments, as `set_params` leaves them."""

    def __init__(self, stage_class: type, arguments: dict[str, Any], is_default: bool) -> None:
        self.stage_class, self.arguments, self.is_default = stage_class, arguments, is_default

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("arguments", ()):
            raise AttributeError(name)
        return self.arguments[name]

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.stage_class.__name__}({arguments})"


class PatchClassifier(ClassifierMixin, BaseEstimator):
    """Classifies file names, or images (H, W), (C, H, W) or (H, W, C) of any sizes.

    A stage's arguments are nested parameters, such as `encoder__gaussians`, and are validated in
    `fit`.

    Args:
        sampler, descriptor, encoder, classifier, preparation: see `Model`. `None` is the default
            model's stage.
        mirror, symmetry: see `Model`. If neither is set, the symmetry is `auto`.
        device: where the model is fitted and applied.
        augment: see `Model`.
        extra_branches: see `Model`. `None` is the default model's, unless a `descriptor` or an
            `encoder` is passed.

    >>> X, y = np.random.default_rng(0).random((8, 32, 32)), ["a", "b"] * 4
    >>> estimator = PatchClassifier().set_params(sampler__patches=50, encoder__gaussians=4)
    >>> estimator.fit(X, y).predict_proba(X).shape
    (8, 2)
    """

    def __init__(
        self,
        sampler: Any = None,
        descriptor: Any = None,
        encoder: Any = None,
        classifier: Any = None,
        preparation: Any = None,
        mirror: bool | str | None = None,
        device: str = "cpu",
        extra_branches: Any = None,
        symmetry: str | None = None,
        augment: Any = (),
    ) -> None:
        self.sampler, self.descriptor, self.encoder = sampler, descriptor, encoder
        self.classifier, self.preparation = classifier, preparation
        self.mirror, self.device, self.extra_branches = mirror, device, extra_branches
        self.symmetry, self.augment = symmetry, augment

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters = super().get_params(deep=False)
        for stage_type, stage in self._get_stage_parameters().items() if deep else ():
            parameters |= {f"{stage_type}__{key}": value for key, value in stage.arguments.items()}
        return parameters

    def set_params(self, **parameters: Any) -> "PatchClassifier":
        nested = {key: parameters.pop(key) for key in list(parameters) if "__" in key}
        for key, value in parameters.items():
            if key not in self.get_params(deep=False):
                raise ValueError(f"invalid parameter {key!r} for PatchClassifier")
            setattr(self, key, value)
        for key, value in nested.items():
            stage_type, _, name = key.partition("__")
            stage = self._get_stage_parameters().get(stage_type)
            if stage is None or name not in stage.arguments:
                raise ValueError(f"invalid parameter {key!r} for PatchClassifier")
            arguments = {**stage.arguments, name: value}
            changed = StageParameters(stage.stage_class, arguments, stage.is_default)
            setattr(self, stage_type, changed)
        return self

    def fit(self, X: Any, y: Any, groups: Any = None) -> "PatchClassifier":
        """Fit to N images `X` with labels `y`. The images of one of `groups` share a fold."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        symmetry = "auto" if self.mirror is None and self.symmetry is None else self.symmetry
        options = {"mirror": self.mirror, "symmetry": symmetry, "augment": self.augment}
        model = Model(**self._build_stages(), **options).to(self.device)
        self.model_ = model.fit(_load_images(X), y, None if groups is None else list(groups))
        self.classes_ = np.unique(y)
        return self

    @torch.no_grad()
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities (N, classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self.model_(_load_images(X)).cpu().double().softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label (N,) of each image."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def _get_stage_parameters(self) -> dict[str, StageParameters]:
        defaults, stages = default_stages(), {}
        for name in STAGE_PARAMETERS:
            stage = defaults[name] if getattr(self, name) is None else getattr(self, name)
            if isinstance(stage, FittableModule):
                stage = StageParameters(type(stage), stage.get_config(), stage is defaults[name])
            if isinstance(stage, StageParameters):
                stages[name] = stage
        return stages

    def _get_replaced_stage_types(self) -> set[str]:
        """Return the stages that were passed, unlike those that only have nested parameters set."""
        stages = {name: getattr(self, name) for name in STAGE_TYPES}
        return {
            name
            for name, stage in stages.items()
            if stage is not None and not getattr(stage, "is_default", False)
        }

    def _build_stages(self) -> dict[str, Any]:
        stages = default_stages()
        if self.extra_branches is not None:
            stages["extra_branches"] = deepcopy(self.extra_branches)
        elif {"descriptor", "encoder"} & self._get_replaced_stage_types():
            stages["extra_branches"] = {}
        for name in STAGE_PARAMETERS:
            stage = deepcopy(getattr(self, name))
            if isinstance(stage, StageParameters):
                with prefix_parameter_errors(f"{name}__"):
                    stages[name] = stage.stage_class(**stage.arguments)
            elif isinstance(stage, FittableModule):
                stages[name] = stage
            elif stage is not None:
                raise InputError(f"{name} must be a patchguide stage or None, got {stage!r}")
        return stages


def _load_images(X: Any) -> list[torch.Tensor]:
    return [read_image(x) if isinstance(x, str | PathLike) else to_image_tensor(x) for x in X]
