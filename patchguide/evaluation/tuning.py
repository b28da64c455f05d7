"""Grid search over model configs, by the classifier's validation loss."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import product
from typing import TYPE_CHECKING, Any

import torch

from patchguide.evaluation.shared_embeddings import fit_model
from patchguide.model.config import build_model
from patchguide.model.model import Model

if TYPE_CHECKING:
    from patchguide.evaluation.training_data import TrainingData


def expand_parameter_grid(
    config: dict[str, Any], grid: Mapping[str, Mapping[str, Sequence[Any]]]
) -> dict[str, dict[str, Any]]:
    """Return a copy of `config` for each combination of the values in `grid`, by its overrides.

    >>> expand_parameter_grid({"encoder": {"words": 8}}, {"encoder": {"words": [2, 4]}})
    {'encoder.words=2': {'encoder': {'words': 2}}, 'encoder.words=4': {'encoder': {'words': 4}}}
    """
    axes = [
        [(section, key, value) for value in values]
        for section, parameters in grid.items()
        for key, values in parameters.items()
    ]
    configs = {}
    for overrides in product(*axes):
        name = " ".join(f"{section}.{key}={value}" for section, key, value in overrides)
        configs[name] = deepcopy(config)
        for section, key, value in overrides:
            configs[name][section][key] = value
    return configs


class GridSearch:
    """Fits a model for each candidate config, and selects the lowest validation loss.

    The constructor builds every candidate, so an invalid config fails before any image is read.

    Args:
        configs: The argument of `build_model` for each candidate, by name.
        device: The device on which to fit.
        progress: Whether to show progress bars.
    """

    def __init__(
        self, configs: Mapping[str, dict[str, Any]], device: torch.device, progress: bool = False
    ) -> None:
        self.configs = configs
        self.device = device
        self.progress = progress
        self.unfitted_models = [self._build_model(name) for name in configs]

    def get_min_downscale_factor(self, height: int, width: int) -> float:
        """Return the factor by which every candidate downscales an image of this shape, or more."""
        preparations = (model.preparation for model in self.unfitted_models)
        return min(each.get_min_downscale_factor(height, width) for each in preparations)

    def fit(self, data: "TrainingData", indices: Sequence[int]) -> tuple[str, Model]:
        """Return the best candidate's name and its model, fitted on the images at `indices`."""
        # A generator, so that only the best model so far stays in memory.
        candidates = (
            (name, fit_model(self._build_model(name), config, data, indices))
            for name, config in self.configs.items()
        )
        return min(candidates, key=lambda candidate: candidate[1].classifier.validation.loss)

    def _build_model(self, name: str) -> Model:
        model = build_model(self.configs[name]).to(self.device)
        model.progress = self.progress
        return model
