"""Starts Hydra, and converts expected exceptions to a short message and an exit status."""

import atexit
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from patchguide.cli.callback import SUBDIRECTORY_KEY, OutputCallback
from patchguide.cli.defaults import CONFIG_DIRECTORY, register_defaults
from patchguide.cli.job import JobContext
from patchguide.cli.overrides import quote_overrides, selects_single_branch
from patchguide.cli.plugins import load_plugins, parse_plugin_paths
from patchguide.cli.staging import StagingArea
from patchguide.cli.sweep import SweepJob
from patchguide.errors import InputError

INTERRUPTED_EXIT_STATUS = 130


def train() -> None:
    """Run `patchguide-train` with the arguments in `sys.argv`."""
    _run_command("train", _run_training_task)


def evaluate() -> None:
    """Run `patchguide-evaluate` with the arguments in `sys.argv`."""
    _run_command("evaluate", _run_evaluation_task)


def _run_training_task(config: DictConfig) -> None:
    _run_job("train", _import_task_module("training").run_training, config)


def _run_evaluation_task(config: DictConfig) -> None:
    _run_job("evaluate", _import_task_module("evaluation").run_evaluation, config)


@cache
def _import_task_module(name: str) -> ModuleType:
    """Import `patchguide.cli.<name>` when a job starts, so that `--help` does not import torch."""
    # torch creates several hundred thousand permanent objects, which the garbage collector would
    # traverse repeatedly: during the import, during the job, and when the interpreter exits.
    gc.disable()
    try:
        module = importlib.import_module(f"patchguide.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)
    return module


def _run_command(command_name: str, task: Callable[[DictConfig], None]) -> None:
    # Spin-waiting OpenMP threads slow a run several times over when its cores are shared.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Makes Hydra raise its exceptions instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.argv[1:] = quote_overrides(sys.argv[1:])
    try:
        load_plugins(parse_plugin_paths(sys.argv[1:]))
        register_defaults(command_name)
        with OutputCallback.exit_stack:
            hydra.main(str(CONFIG_DIRECTORY), command_name, version_base="1.3")(task)()
    except (HydraException, OmegaConfBaseException, OSError, InputError) as error:
        sys.exit(f"Error: {_format_error(error)}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED_EXIT_STATUS)


def _run_job(command_name: str, run: Callable[[JobContext], None], config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    is_multirun = hydra_config.mode == RunMode.MULTIRUN
    # `OutputCallback` has set it to `<area>/run`, or in a sweep to `<area>/jobs/<index>`.
    staging_directory = Path(hydra_config.runtime.output_dir)
    area = StagingArea(staging_directory.parents[1 if is_multirun else 0])
    # As in joblib, -1 is one worker for each CPU, -2 one fewer, and so on.
    worker_count = hydra_config.launcher.get("n_jobs") or 1
    if worker_count < 0:
        worker_count = max(1, (os.cpu_count() or 1) + 1 + worker_count)
    if command_name == "train" and selects_single_branch(hydra_config.overrides.task):
        config.extra_branches = None
        # Hydra has already saved the config, which must reproduce this job.
        if hydra_config.output_subdir is not None:
            OmegaConf.save(config, staging_directory / hydra_config.output_subdir / "config.yaml")
    job = JobContext(
        command_name,
        # `paper=` starts a sweep, so it is not part of the command that reproduces one job.
        [each for each in hydra_config.overrides.task if not each.startswith("paper=")],
        cast(dict[str, Any], OmegaConf.to_container(config, resolve=True)),
        area.output_directory,
        staging_directory,
        area.publish_run,
        is_multirun,
        worker_count,
    )
    # With `hydra.job.chdir=true` too, relative paths start where the command was started.
    with chdir(hydra_config.runtime.cwd):
        # A launcher's worker process has not loaded them yet.
        load_plugins(job.config["plugins"])
        try:
            if is_multirun:
                subdirectory = OmegaConf.select(cast(DictConfig, hydra_config), SUBDIRECTORY_KEY)
                SweepJob(job, area, hydra_config.job.num, str(subdirectory)).execute(run)
            else:
                run(job)
        except (InputError, OSError) as error:
            sys.exit(f"Error: {error}")


def _format_error(error: Exception) -> str:
    """Reduce a Hydra or OmegaConf error to one line."""
    text = str(error).split("Config search path")[0].strip() or str(error.__cause__)
    if match := re.match(r"Could not override '(.+?)'", text):
        if match[1] == "classifier.distance":
            return "classifier.distance requires classifier=nearest"
        return f"unknown key {match[1]}. Add --help to list the keys of the selected stages"
    if "\nSee https" in text:
        return (
            f"cannot parse the arguments: {text.splitlines()[0]}. Write key=value or key='\"text\"'"
        )
    return " ".join(
        text.split("\n    full_key")[0].replace(":\n\t", ": ").replace("\n\t", ", ").split()
    )
