"""Writes CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from patchguide.evaluation.predictions import Prediction
from patchguide.model.model import Model

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def append_csv_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Append `rows`, after `header` in a new file. Formula-like text gets a leading apostrophe."""
    with path.open("a", newline="", encoding="utf-8", errors="backslashreplace") as file:
        all_rows = rows if file.tell() else [header, *rows]
        csv.writer(file).writerows(map(_format_cell, row) for row in all_rows)


class PredictionWriter:
    """Appends to `predictions.csv` in `directory`, with a column for each class of `model`."""

    def __init__(self, directory: Path, model: Model) -> None:
        self.directory = directory
        self._class_names = model.class_names
        self._review_threshold = model.decision.review
        header = ["path", "label", "predicted", "confidence", "split"]
        header += [*(f"p_{name}" for name in self._class_names), "review", "error", "duplicate"]
        self._header = header

    def append_predictions(self, predictions: Iterable[Prediction]) -> None:
        """Append one row for each prediction."""
        rows = map(self._create_row, predictions)
        append_csv_rows(self.directory / "predictions.csv", self._header, rows)

    def _create_row(self, prediction: Prediction) -> list[Any]:
        predicted_label, confidence, review = None, None, None
        probabilities = [None] * len(self._class_names)
        if prediction.probabilities is not None:
            predicted_label = self._class_names[prediction.predicted_index]
            confidence, probabilities = prediction.confidence, prediction.probabilities.tolist()
        if self._review_threshold:
            review = "yes" if prediction.decision_confidence < self._review_threshold else "no"
        sample = prediction.sample
        row = [sample.path, sample.label, predicted_label, confidence, prediction.split_index]
        return [
            *row,
            *probabilities,
            review,
            prediction.error,
            "yes" if prediction.is_duplicate else "no",
        ]


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value
