"""The config and the command line of one job."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchguide.cli.overrides import DIRECTORY_KEYS, PATH_KEYS, unquote_override
from patchguide.cli.run_files import CHECKPOINT_NAME


@dataclass(frozen=True)
class JobContext:
    """What Hydra passes to a job.

    Attributes:
        command_name: `train` or `evaluate`.
        overrides: The overrides on the command line.
        config: The composed config, as plain containers.
        output_directory: The directory of the job's files.
        staging_directory: Where the job writes its files.
        publish: Moves the staged files to `output_directory`, and returns all the run's files.
        is_multirun: Whether the job is part of a sweep.
        worker_count: The number of jobs that run concurrently on this machine.
    """

    command_name: str
    overrides: Sequence[str]
    config: dict[str, Any]
    output_directory: Path
    staging_directory: Path
    publish: Callable[[], list[str]]
    is_multirun: bool = False
    worker_count: int = 1

    @property
    def checkpoint_path(self) -> Path | None:
        """The file that `checkpoint` names, directly or by its directory."""
        if self.config.get("checkpoint") is None:
            return None
        path = Path(self.config["checkpoint"]).expanduser()
        return path / CHECKPOINT_NAME if path.is_dir() else path

    @property
    def settings(self) -> dict[str, str]:
        """The overridden keys, with their unquoted values."""
        return {key.lstrip("+"): value for key, value in map(unquote_override, self.overrides)}

    @property
    def command_line(self) -> str:
        """The command that reproduces the job. With `report.private`, paths become `PATH`."""

        def is_redacted(key: str) -> bool:
            is_path = key.lstrip("+").removeprefix("tune.") in PATH_KEYS
            return is_path and self.config["report"]["private"]

        arguments = [
            f"{key}={'PATH' if is_redacted(key) else value}" if value else key
            for key, value in map(unquote_override, self.overrides)
            if key not in DIRECTORY_KEYS
        ]
        script, program = f"{self.command_name}.py", [f"patchguide-{self.command_name}"]
        if sys.argv[0].endswith(script):
            program = ["python", script]
        return shlex.join([*program, *arguments])
