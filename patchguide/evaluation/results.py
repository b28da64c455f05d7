"""Accumulates the predictions of a run, over its splits or its chunks of files."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from patchguide.data.samples import Diagnostic
from patchguide.errors import format_list
from patchguide.evaluation.examples import Example, select_examples
from patchguide.evaluation.intervals import compute_confidence_intervals
from patchguide.evaluation.metrics import (
    LabeledPredictions,
    compute_decision_metrics,
    compute_metrics,
    to_json_values,
)
from patchguide.evaluation.predictions import Prediction, describe_invalid_image
from patchguide.model.model import Model

DiagnosticLogger = Callable[[Diagnostic], None]


class ResultCollector:
    """Retains what the metrics and the report need. Unlabeled predictions are only counted.

    Args:
        log: Called with a diagnostic for each invalid image, and for unknown classes.
        keep_examples: Whether to retain the few images that a report shows.
    """

    def __init__(self, log: DiagnosticLogger, keep_examples: bool = True) -> None:
        self.log = log
        self.keep_examples = keep_examples
        self.labeled_predictions: list[Prediction] = []
        self.predicted_counts: Counter[str] = Counter()
        self.examples: list[Example] = []

    def add_results(self, predictions: Iterable[Prediction], examples: Collection[Example]) -> None:
        """Record `predictions`, and the `examples` of those without an error."""
        for prediction in predictions:
            if prediction.error:
                self.log(describe_invalid_image(prediction.error))
            elif prediction.sample.label is not None:
                self.labeled_predictions.append(prediction)
        self.predicted_counts.update(example.predicted_label for example in examples)
        if self.keep_examples:
            # Bind each selected image, so that the dataset it came from can be freed.
            self.examples = [
                replace(example, load_image=partial(torch.as_tensor, example.load_image()))
                for example in select_examples([*self.examples, *examples])
            ]

    def compute_metrics(
        self, model: Model, run_metrics: dict[str, Any]
    ) -> tuple[dict[str, Any], LabeledPredictions]:
        """Score the predictions so far.

        Args:
            model: Gives the classes, the decision rule and the device.
            run_metrics: Further entries, including the image counts under `images`.

        Returns:
            The content of `metrics.json`, and the predictions that were scored.
        """
        class_names = model.class_names
        label_counts = Counter(prediction.sample.label for prediction in self.labeled_predictions)
        unknown_counts = {name: n for name, n in label_counts.items() if name not in class_names}
        if unknown_counts:
            self.log(
                Diagnostic(
                    f"The model has no class {format_list(unknown_counts)}: those "
                    f"{sum(unknown_counts.values())} images are predicted but not scored"
                )
            )
        with_duplicates = LabeledPredictions.from_predictions(self.labeled_predictions, class_names)
        unseen = [row for row in with_duplicates.predictions if not row.is_duplicate]
        labeled = LabeledPredictions.from_predictions(unseen, class_names)
        scores = compute_metrics(labeled)
        accuracy_with_duplicates = scores["accuracy"]
        if duplicate_count := len(with_duplicates) - len(labeled):
            accuracy_with_duplicates = compute_metrics(with_duplicates)["accuracy"]
            self.log(
                Diagnostic(
                    f"{duplicate_count} test images duplicate training images and are not scored. "
                    f"With them, the accuracy is {accuracy_with_duplicates:.1%}"
                )
            )
        metrics = {
            **scores,
            "accuracy_with_duplicates": accuracy_with_duplicates,
            **compute_decision_metrics(labeled, model.decision),
            **run_metrics,
            "images": {
                **run_metrics["images"],
                "scored": len(labeled),
                "duplicates": duplicate_count,
            },
            "predicted": {name: self.predicted_counts[name] for name in class_names},
            "unknown_classes": unknown_counts,
            "device": str(model.device),
        }
        if len(labeled):
            intervals = compute_confidence_intervals(labeled)
            metrics["intervals"] = {name: to_json_values(intervals[name]) for name in intervals}
        return metrics, labeled
