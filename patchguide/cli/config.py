"""Validates a composed config, and builds the library's objects from it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from patchguide.cli.defaults import get_default_config
from patchguide.cli.devices import resolve_device
from patchguide.cli.job import JobContext
from patchguide.errors import InputError, format_list, prefix_parameter_errors
from patchguide.evaluation.tuning import GridSearch, expand_parameter_grid
from patchguide.network.preparation import Preparation
from patchguide.network.registry import STAGE_TYPES
from patchguide.report.run import RunReporter
from patchguide.validation import check_bool

T = TypeVar("T")


def check_config_keys(job: JobContext, other_keys: list[str], report_keys: list[str]) -> None:
    """Reject unknown keys, which Hydra accepts with a `+` prefix. Stages check their own.

    Args:
        job: The job whose config is checked.
        other_keys: The command's top-level keys that are not in `get_default_config`.
        report_keys: The command's keys under `report`.
    """
    defaults = get_default_config(job.command_name)
    _check_keys(job.config, [*defaults, *other_keys, "report", "plugins", "device"])
    _check_keys(job.config["report"], report_keys, "report.")
    for section in ("data", "split", "decision"):
        if section in defaults:
            _check_keys(job.config[section], defaults[section], f"{section}.")


def instantiate_section(cls: Callable[..., T], config: Mapping[str, Any], section: str) -> T:
    """Call `cls` with the keys under `section` that are among its parameters."""
    with prefix_parameter_errors(f"{section}."):
        return cls(**_select_arguments(cls, config[section]))


def has_split_settings(job: JobContext) -> bool:
    """Return whether the command line or a config file sets a `split` key."""
    is_overridden = any(key.partition(".")[0] == "split" for key in job.settings)
    return is_overridden or job.config["split"] != get_default_config("train")["split"]


def create_model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a composed training config to the argument of `build_model`."""
    keys = *STAGE_TYPES, "extra_branches", "decision", "symmetry", "mirror", "augment", "seed"
    preparation = _select_arguments(Preparation, config["data"])
    return {**{key: config[key] for key in keys}, "preparation": preparation}


def create_grid_search(job: JobContext) -> GridSearch:
    """Return the search over `tune`. Without that key, it has one candidate."""
    config = job.config
    _check_keys(config["tune"], [*STAGE_TYPES, "data"], "tune.")
    for section, grid in config["tune"].items():
        keys = inspect.signature(Preparation).parameters if section == "data" else config[section]
        _check_keys(grid, keys, f"tune.{section}.")
        for key, values in grid.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"tune.{section}.{key} must be a list of values, got {values!r}")
    if config["mirror"] is not None and "symmetry" not in job.settings:
        # `mirror` overrides an experiment's symmetry, and conflicts only with the user's.
        config = {**config, "symmetry": None}
    if config["backbone"] is not None:
        if config["descriptor"]["name"] != "backbone":
            raise InputError("backbone requires experiment=pretrained")
        config = {**config, "descriptor": {**config["descriptor"], "model": config["backbone"]}}
    candidates = expand_parameter_grid(config, config["tune"])
    model_configs = {name: create_model_config(each) for name, each in candidates.items()}
    return GridSearch(model_configs, resolve_device(config["device"]), not job.is_multirun)


def create_reporter(job: JobContext) -> RunReporter:
    """Return the job's reporter. In a sweep, it prints nothing."""
    is_private = check_bool("report.private", job.config["report"]["private"])
    return RunReporter(
        job.output_directory,
        job.staging_directory,
        job.publish,
        job.command_line,
        is_private,
        not job.is_multirun,
    )


def _check_keys(config: Any, valid_keys: Iterable[str], prefix: str = "") -> None:
    if not isinstance(config, Mapping):
        raise InputError(f"{prefix.rstrip('.')} must be a group of keys, got {config!r}")
    if unknown_keys := sorted(set(config) - set(valid_keys)):
        raise InputError(f"unknown key {format_list(prefix + key for key in unknown_keys)}")


def _select_arguments(cls: Callable[..., Any], config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in inspect.signature(cls).parameters if key in config}
