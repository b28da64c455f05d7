"""Conversion between a model and its nested config."""

from collections.abc import Mapping
from typing import Any

from patchguide.errors import InputError, prefix_parameter_errors
from patchguide.model.model import Model
from patchguide.network.decision import Decision
from patchguide.network.preparation import Preparation
from patchguide.network.registry import STAGE_TYPES, build_stage, get_stage_config
from patchguide.validation import check_int


def build_model(config: Mapping[str, Any]) -> Model:
    """Build an unfitted model from a config with the keys that `get_model_config` returns."""
    seed = check_int("seed", config["seed"], 0, 2**32)
    with prefix_parameter_errors("data."):
        preparation = Preparation(**config["preparation"])
    with prefix_parameter_errors("decision."):
        decision = Decision(**config["decision"])
    branch_configs = config.get("extra_branches") or {}
    if not isinstance(branch_configs, Mapping):
        raise InputError(f"extra_branches must map names to branches, got {branch_configs!r}")
    return Model(
        **{
            stage_type: build_stage(stage_type, config[stage_type], seed)
            for stage_type in STAGE_TYPES
        },
        preparation=preparation,
        decision=decision,
        mirror=config.get("mirror"),
        symmetry=config.get("symmetry"),
        augment=config.get("augment", ()),
        seed=seed,
        extra_branches={
            name: build_stage("branch", branch_config, seed, f"extra_branches.{name}")
            for name, branch_config in branch_configs.items()
            if branch_config is not None
        },
    )


def get_model_config(model: Model) -> dict[str, Any]:
    """Return the config from which `build_model` builds `model` again, unfitted."""
    branches = model.extra_branches.items()
    return {
        **model.get_config(),
        **{name: get_stage_config(name, getattr(model, name)) for name in STAGE_TYPES},
        "preparation": model.preparation.get_config(),
        "decision": model.decision.get_config(),
        "extra_branches": {name: get_stage_config("branch", branch) for name, branch in branches},
    }
