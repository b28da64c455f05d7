"""Registers the constructors' defaults in Hydra's ConfigStore, without importing torch."""

import inspect
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

from patchguide.network.registry import (
    BRANCH_PRESETS,
    DEFAULT_OPTIONS,
    STAGE_PRESETS,
    STAGE_REGISTRY,
    STAGE_TYPES,
    get_stage_defaults,
    read_constructor_defaults,
)

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has conf/ inside the package, and a checkout has it next to the package.
CONFIG_DIRECTORY = PACKAGE_DIRECTORY / "conf"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = PACKAGE_DIRECTORY.parent / "conf"

DATASET_CLASSES = ("patchguide.data.config:DatasetConfig", "patchguide.data.cache:DecodeOptions")
PREPARATION_CLASS = "patchguide.network.preparation:Preparation"
SPLITTER_CLASS = "patchguide.data.splits:Splitter"
DECISION_CLASS = "patchguide.network.decision:Decision"
MODEL_CLASS = "patchguide.model.model:Model"


def register_defaults(command_name: str) -> None:
    """Store the config `<command_name>_defaults`, which `conf/<command_name>.yaml` extends.

    For `train`, also store an option for each registered stage and each preset, so plugins must be
    loaded first.
    """
    node = OmegaConf.create(get_default_config(command_name))
    if command_name == "train":
        node.defaults = [*({kind: DEFAULT_OPTIONS[kind]} for kind in STAGE_TYPES), "_self_"]
        # The user chooses the branch names, so new keys need no `+`.
        OmegaConf.set_struct(node.extra_branches, False)
        for stage_type in STAGE_TYPES:
            _register_stage_options(stage_type)
        for name, branch in BRANCH_PRESETS.items():
            ConfigStore.instance().store(name, branch, "branches", f"extra_branches.{name}")
    ConfigStore.instance().store(f"{command_name}_defaults", node)


def get_default_config(command_name: str) -> dict[str, Any]:
    """Return the keys of `train` or `evaluate` that are constructor parameters, except stages."""
    data = _read_defaults(*DATASET_CLASSES)
    decision = _read_defaults(DECISION_CLASS)
    if command_name == "evaluate":
        del data["test"], data["group_duplicates"], data["skip_unreadable"], decision["recall"]
        return {"data": data, "decision": decision}
    model = _read_defaults(MODEL_CLASS)
    return {
        "extra_branches": {},
        "data": data | _read_defaults(PREPARATION_CLASS),
        "split": _read_defaults(SPLITTER_CLASS),
        "decision": decision,
        "symmetry": model["symmetry"],
        "mirror": model["mirror"],
        "augment": list(model["augment"]),
        "seed": model["seed"],
    }


def _read_defaults(*class_paths: str) -> dict[str, Any]:
    return {k: v for path in class_paths for k, v in read_constructor_defaults(path).items()}


def _register_stage_options(stage_type: str) -> None:
    options = {name: {"name": name} for name in STAGE_REGISTRY[stage_type]}
    for option, preset in (options | STAGE_PRESETS.get(stage_type, {})).items():
        defaults = {
            key: MISSING if value is inspect.Parameter.empty else value
            for key, value in get_stage_defaults(stage_type, preset["name"]).items()
        }
        node = {"name": preset["name"], **defaults, **preset}
        ConfigStore.instance().store(option, node, group=stage_type)
