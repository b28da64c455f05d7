"""Writes the diagnostics, `metrics.json` and `report.html` of one run."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from patchguide.data.samples import Diagnostic
from patchguide.engine.executor import BatchExecutor
from patchguide.errors import format_list
from patchguide.evaluation import curves
from patchguide.evaluation.examples import Example, Explanation, explain_examples
from patchguide.evaluation.metrics import LabeledPredictions
from patchguide.files import write_text_atomically
from patchguide.report.curve_plot import plot_curve
from patchguide.report.html import write_html
from patchguide.report.images import render_explanation, to_pil_image
from patchguide.report.text import format_summary

MAX_DIAGNOSTICS = 30
MAX_TABLE_CLASSES = 300
MAX_MATRIX_CLASSES = 100
MAX_CONFUSED_PAIRS = 10


@dataclass
class RunReporter:
    """Reports one run, on the terminal and in its output directory.

    Attributes:
        output_directory: The directory of the files.
        staging_directory: Where the files are written first.
        publish: Moves the staged files to `output_directory`, and returns all the run's files.
        command: The command line that reproduces the run.
        is_private: Whether to omit paths from the diagnostics in the report.
        is_verbose: Whether to print to the terminal.
        write_error: The error that `defer_write_error` caught, if any.
    """

    output_directory: Path
    staging_directory: Path
    publish: Callable[[], list[str]]
    command: str
    is_private: bool
    is_verbose: bool
    write_error: Exception | None = field(default=None, init=False)
    _messages: list[str] = field(default_factory=list, init=False)

    def log_diagnostics(self, *diagnostics: Diagnostic) -> None:
        """Print `diagnostics`, and retain the first `MAX_DIAGNOSTICS` for the report."""
        for diagnostic in diagnostics:
            if len(self._messages) < MAX_DIAGNOSTICS:
                shown = Diagnostic(diagnostic.text) if self.is_private else diagnostic
                self._messages.append(str(shown))
            self._print_message(str(diagnostic))

    @contextmanager
    def defer_write_error(self) -> Iterator[None]:
        """Catch an I/O error, which `write_results` raises after it has printed the scores."""
        try:
            yield
        except (OSError, SafetensorError) as error:
            self.write_error = error

    def write_results(
        self, metrics: Mapping[str, Any], labeled: LabeledPredictions, examples: Sequence[Example]
    ) -> None:
        """Print the scores, write `metrics.json` and `report.html`, and publish the run.

        Args:
            metrics: The content of `metrics.json`.
            labeled: The scored predictions, for the curves.
            examples: The test images to show.
        """
        self._print_message(summary := f"\n{format_summary(metrics)}")
        if self.write_error is None:
            with self.defer_write_error():
                self._write_files(metrics, labeled, examples)
                names = {Path(name).parts[0] for name in self.publish() if name[0] != "."}
        if error := self.write_error:
            if not self.is_verbose:
                print(summary, flush=True)
            cause = getattr(error, "strerror", None) or error
            raise OSError(f"cannot write the results to {self.output_directory}: {cause}")
        self._print_message(f"\nWritten to {self.output_directory}: {format_list(sorted(names))}")

    def _write_files(
        self, metrics: Mapping[str, Any], labeled: LabeledPredictions, examples: Sequence[Example]
    ) -> None:
        directory = self.staging_directory
        write_text_atomically(directory / "metrics.json", json.dumps(metrics, indent=1) + "\n")
        cards = _create_cards(examples)
        write_html(
            directory / "report.html",
            "run.html",
            metrics=metrics,
            misclassified_cards=[card for card in cards if card["example"].is_misclassified],
            other_cards=[card for card in cards if not card["example"].is_misclassified],
            diagnostics=self._messages,
            command=self.command,
            max_table_classes=MAX_TABLE_CLASSES,
            **(_create_confusion_tables(labeled) if len(labeled) else {}),
            **(_create_plots(metrics, labeled) if len(labeled) else {}),
        )

    def _print_message(self, message: str) -> None:
        if self.is_verbose:
            print(message, flush=True)


def _create_cards(examples: Sequence[Example]) -> list[dict[str, Any]]:
    """Return the template variables of each example."""
    explanations = explain_examples(examples)
    # One image's operations are too small to divide among threads, so each thread takes a card.
    with BatchExecutor() as executor:
        batches = [[index] for index in range(len(explanations))]
        return list(executor.create_iterable(batches, lambda i: explanations[i[0]], _create_card))


def _create_card(explanation: Explanation) -> dict[str, Any]:
    return {
        "example": explanation.example,
        "neighbor_labels": explanation.neighbor_labels,
        "input_image": to_pil_image(explanation.attribution.image),
        "images": render_explanation(explanation),
    }


def _create_confusion_tables(labeled: LabeledPredictions) -> dict[str, Any]:
    confusion, names = labeled.compute_confusion_matrix(), labeled.class_names
    errors = confusion * (1 - np.eye(len(names), dtype=int))
    top_indices = np.argsort(-errors, None, "stable")[:MAX_CONFUSED_PAIRS]
    pairs = zip(*np.unravel_index(top_indices, errors.shape), strict=True)
    return {
        "confusion_matrix": confusion.tolist() if len(names) <= MAX_MATRIX_CLASSES else None,
        "confused_pairs": [(names[i], names[j], errors[i, j]) for i, j in pairs if errors[i, j]],
    }


def _create_plots(metrics: Mapping[str, Any], labeled: LabeledPredictions) -> dict[str, Any]:
    review = metrics.get("review", {})
    plots = {
        "coverage_plot": plot_curve(
            curves.compute_coverage_curve(labeled),
            "coverage, most confident first",
            "accuracy",
            (review["share_kept"], review["accuracy_kept"]) if review.get("share_kept") else None,
        )
    }
    if "roc_area" in metrics.get("alarm", {}):
        class_name = metrics["alarm"]["positive"]
        rates = metrics["classes"][class_name]
        plots["roc_plot"] = plot_curve(
            curves.compute_roc_curve(labeled, class_name),
            "false positive rate (1 − specificity)",
            "sensitivity",
            (1 - rates["specificity"], rates["sensitivity"]),
        )
        plots["precision_recall_plot"] = plot_curve(
            curves.compute_precision_recall_curve(labeled, class_name),
            "recall (sensitivity)",
            "precision",
            None if rates["precision"] is None else (rates["sensitivity"], rates["precision"]),
        )
    return plots
