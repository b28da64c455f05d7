"""Runs the Python files in `plugins`, which register further stages."""

import runpy
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from patchguide.errors import InputError


def parse_plugin_paths(arguments: Iterable[str]) -> list[str]:
    """Return the paths in `plugins=[...]`. They must be loaded before Hydra composes the config."""
    values = [each.removeprefix("plugins=") for each in arguments if each.startswith("plugins=")]
    return [path.strip(" '\"") for value in values for path in value.strip("[]").split(",") if path]


def load_plugins(paths: Iterable[str]) -> None:
    """Run each file, at most once per process."""
    for path in paths:
        _load_plugin(path)


@cache
def _load_plugin(path: str) -> None:
    expanded_path = Path(path).expanduser()
    if not expanded_path.is_file():
        raise InputError(f"plugins: there is no file {path}")
    runpy.run_path(str(expanded_path))
