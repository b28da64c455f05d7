"""The commands. Only this package imports Hydra, and it imports torch only when a job starts."""

from patchguide.cli.entry import evaluate, train

__all__ = ["evaluate", "train"]
