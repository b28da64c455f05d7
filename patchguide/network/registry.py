"""The stages by name. A config or a model file can build only what is registered here.

A built-in stage is imported when it is first built, so this module does not import torch.
"""

import inspect
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any, TypeVar

from patchguide.errors import InputError, format_list, prefix_parameter_errors
from patchguide.network.signatures import read_constructor_defaults as read_constructor_defaults
from patchguide.validation import check_choice

T = TypeVar("T", bound=type)
STAGE_TYPES = ("sampler", "descriptor", "encoder", "classifier")
STAGE_REGISTRY: dict[str, dict[str, Any]] = {
    "sampler": {
        "context": "patchguide.samplers.context:Context",
        "dense": "patchguide.samplers.dense:Dense",
        "dog": "patchguide.samplers.dog:DoG",
        "even": "patchguide.samplers.even:Even",
        "grid": "patchguide.samplers.grid:Grid",
        "guided": "patchguide.samplers.guided:Guided",
        "guided_plus": "patchguide.samplers.guided_plus:GuidedPlus",
        "harris_laplace": "patchguide.samplers.harris_laplace:HarrisLaplace",
        "pmi": "patchguide.samplers.pmi:PMI",
        "random": "patchguide.samplers.random:Random",
        "saliency_map": "patchguide.samplers.saliency_map:SaliencyMap",
    },
    "descriptor": {
        "backbone": "patchguide.descriptors.backbone:Backbone",
        "crops": "patchguide.descriptors.crops:Crops",
        "kornia_sift": "patchguide.descriptors.kornia_sift:KorniaSift",
        "pixels": "patchguide.descriptors.pixels:Pixels",
        "sift": "patchguide.descriptors.sift:Sift",
        "texture": "patchguide.descriptors.texture:Texture",
    },
    "encoder": {
        "fisher": "patchguide.encoders.fisher:Fisher",
        "histogram": "patchguide.encoders.histogram:Histogram",
        "mean": "patchguide.encoders.mean:Mean",
        "vlad": "patchguide.encoders.vlad:VLAD",
        "words": "patchguide.encoders.words:Words",
    },
    "classifier": {
        "loglinear": "patchguide.classifiers.loglinear:LogLinear",
        "nearest": "patchguide.classifiers.nearest:Nearest",
        "svm": "patchguide.classifiers.svm:SVM",
    },
    "branch": {
        "image_statistics": "patchguide.network.image_statistics:ImageStatistics",
        "patches": "patchguide.network.branch:PatchBranch",
    },
}
"""For each stage type, a map from a name to a built-in `module:Class` or a user's class."""
STAGE_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "descriptor": {"sift_64": {"name": "sift", "components": 64, "appearance": True}},
    "encoder": {
        "fisher": {"name": "fisher", "extremes": True, "position": "absolute"},
        "vlad": {"name": "vlad", "position": "absolute"},
    },
}
"""Config options that differ from the constructors' defaults, which must suit plain tensors."""
DEFAULT_OPTIONS = {
    "sampler": "guided_plus",
    "descriptor": "sift_64",
    "encoder": "fisher",
    "classifier": "svm",
}
BRANCH_PRESETS: dict[str, dict[str, Any]] = {
    "texture": {
        "sampler": {"name": "even", "patches": 2000, "sizes": [6, 12]},
        "descriptor": {"name": "texture", "components": 20},
        "encoder": {"name": "fisher", "gaussians": 64, "samples": 20_000},
        "weight": "auto",
    },
}
"""The default model's extra branches, which an experiment selects as `/branches: NAME`."""


def register(kind: str, name: str) -> Callable[[T], T]:
    """Create a class decorator that lets a config or a model file name a stage of your own.

    Args:
        kind: `sampler`, `descriptor`, `encoder`, `classifier` or `branch`.
        name: the stage's name in a config.
    """
    stages = STAGE_REGISTRY[check_choice("kind", kind, STAGE_REGISTRY)]

    def decorator(stage_class: T) -> T:
        if isinstance(stages.get(name), str):
            raise InputError(f"the {kind} {name} is built in: register yours under another name")
        stages[name] = stage_class
        return stage_class

    return decorator


def get_stage_class(stage_type: str, name: Any) -> Any:
    """Return the class that is registered as `name`."""
    stages = STAGE_REGISTRY[stage_type]
    if not isinstance(name, str) or name not in stages:
        raise InputError(
            f"there is no {stage_type} {name!r}; the choices are {format_list(stages, 20)}. "
            "Import your own stage first, or add plugins=[FILE.py]"
        )
    return resolve_name(stages[name]) if isinstance(stages[name], str) else stages[name]


def get_stage_defaults(stage_type: str, name: str) -> dict[str, Any]:
    """Return a stage's config keys and their defaults, without importing a built-in stage."""
    entry = STAGE_REGISTRY[stage_type][name]
    if isinstance(entry, str):
        defaults = read_constructor_defaults(entry)
        defaults.pop("network", None)
    else:
        defaults = {key: p.default for key, p in inspect.signature(entry).parameters.items()}
    defaults.pop("seed", None)
    return {key: list(v) if isinstance(v, tuple) else v for key, v in defaults.items()}


def build_stage(
    stage_type: str, config: Mapping[str, Any], seed: int = 0, key: str | None = None
) -> Any:
    """Build a stage or a branch.

    Args:
        stage_type: a key of `STAGE_REGISTRY`.
        config: the `name` and the constructor arguments. A branch nests its stages' configs.
        seed: the default for a `seed` parameter.
        key: the config's key in error messages, by default `stage_type`.
    """
    key = key or stage_type
    if not isinstance(config, Mapping):
        raise InputError(f"{key} must be a group of keys such as {{name: ...}}, got {config!r}")
    arguments = dict(config)
    name = arguments.pop("name", "patches" if stage_type == "branch" else None)
    stage_class = get_stage_class(stage_type, name)
    parameters = inspect.signature(stage_class).parameters
    if unknown := [f"{key}.{each}" for each in arguments if each not in parameters]:
        raise InputError(
            f"unknown key {format_list(unknown)}: {name} takes {format_list(parameters, 20)}"
        )
    if "seed" in parameters:
        arguments.setdefault("seed", seed)
    for nested_type in STAGE_TYPES if stage_type == "branch" else ():
        if arguments.get(nested_type) is not None:
            nested_key = f"{key}.{nested_type}"
            arguments[nested_type] = build_stage(
                nested_type, arguments[nested_type], seed, nested_key
            )
        elif nested_type == "sampler" and nested_type in parameters:
            arguments[nested_type] = None
        else:
            arguments.pop(nested_type, None)
    if missing := [n for n, p in parameters.items() if p.default is p.empty and n not in arguments]:
        raise InputError(f"{key}.{missing[0]} is required")
    with prefix_parameter_errors(f"{key}."):
        return stage_class(**arguments)


def get_stage_config(stage_type: str, stage: Any) -> dict[str, Any]:
    """Return the config from which `build_stage` builds `stage` again."""
    names = [n for n in STAGE_REGISTRY[stage_type] if get_stage_class(stage_type, n) is type(stage)]
    if not names:
        raise InputError(
            f"the {stage_type} {type(stage).__name__} is not registered: see patchguide.register"
        )
    config = {"name": names[0], **stage.get_saved_config()}
    for nested_type in STAGE_TYPES if stage_type == "branch" else ():
        if config.get(nested_type) is not None:
            config[nested_type] = get_stage_config(nested_type, config[nested_type])
    return config


def default_stages() -> dict[str, Any]:
    """Build the default model's stages, for `Model(**default_stages(), mirror="auto")`."""
    from patchguide.network.preparation import Preparation

    stages = {
        stage_type: build_stage(
            stage_type, STAGE_PRESETS.get(stage_type, {}).get(option, {"name": option})
        )
        for stage_type, option in DEFAULT_OPTIONS.items()
    }
    branches = {name: build_stage("branch", config) for name, config in BRANCH_PRESETS.items()}
    return {"preparation": Preparation(), **stages, "extra_branches": branches}
