"""Locks the output directory and redirects Hydra to a staging area, before Hydra writes a file."""

import copy
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from patchguide.cli.caching import clear_sweep_cache
from patchguide.cli.job import JobContext
from patchguide.cli.overrides import quote_values
from patchguide.cli.run_files import SWEEP_CONFIG_NAME
from patchguide.cli.staging import StagingArea, open_staging_area
from patchguide.cli.sweep import finalize_sweep

SUBDIRECTORY_KEY = "callbacks.output.job_subdirectory"
"""The key under `hydra` that passes the user's `hydra.sweep.subdir` to the jobs."""


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Hydra would turn a callback's exception into a warning, and continue without the lock."""
    try:
        yield
    except Exception as error:
        sys.exit(f"Error: {error}".splitlines()[0])


class OutputCallback(Callback):
    """Hydra calls it in the process that launches the jobs.

    Attributes:
        exit_stack: Writes a sweep's summary and releases the lock. The command closes it, because
            Hydra skips its `on_*_end` hooks after an error.
    """

    exit_stack: ClassVar[ExitStack] = ExitStack()

    @_exit_on_error()
    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        area = self._open_staging_area(config, "run")
        config.hydra.run.dir = str(area.run_directory)

    @_exit_on_error()
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        area, hydra = self._open_staging_area(config, "sweep"), config.hydra
        # This file identifies a sweep, and not every sweeper writes it.
        (area.run_directory / SWEEP_CONFIG_NAME).touch()
        # An interpolation such as `${hydra.job.num}` can be resolved only in a job.
        unresolved: Any = OmegaConf.to_container(hydra)
        overrides = ["-m", *unresolved["overrides"]["task"], *unresolved["overrides"]["hydra"]]
        sweep = JobContext(
            hydra.job.config_name,
            [each for each in overrides if not each.startswith("hydra.mode=")],
            {"report": OmegaConf.to_container(config.report)},
            area.output_directory,
            area.run_directory,
            area.publish_run,
            is_multirun=True,
        )
        self.exit_stack.push(lambda _, error, __: finalize_sweep(sweep, area, error))
        self.exit_stack.callback(clear_sweep_cache)

        hydra.sweep.dir = str(area.output_directory)
        if "submitit_folder" in hydra.launcher:
            # Resolved now, so that the launcher's logs are not staged.
            hydra.launcher.submitit_folder = hydra.launcher.submitit_folder
        hydra.sweep.dir = str(area.run_directory)
        # Each job's config is composed again from the overrides.
        hydra.overrides.hydra = [
            *unresolved["overrides"]["hydra"],
            f"++hydra.{SUBDIRECTORY_KEY}={quote_values([str(unresolved['sweep']['subdir'])])}",
            f"hydra.sweep.dir={quote_values([str(area.path / 'jobs')])}",
            "hydra.sweep.subdir=${hydra.job.num}",
        ]

    def _open_staging_area(self, config: DictConfig, section: str) -> StagingArea:
        directory, command_name = _resolve_directory(config, section), config.hydra.job.config_name
        context = open_staging_area(directory, command_name, is_sweep=section == "sweep")
        return self.exit_stack.enter_context(context)


def _resolve_directory(config: DictConfig, section: str) -> Path:
    """Return the absolute `hydra.<section>.dir`, which can use the `${hydra:...}` resolver."""
    hydra_config = HydraConfig.instance()
    hydra_config.set_config(copy.deepcopy(config))
    try:
        return Path(os.path.abspath(str(config.hydra[section].dir)))
    finally:
        hydra_config.cfg = None
