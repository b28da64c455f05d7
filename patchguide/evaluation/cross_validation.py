"""Fits and tests a model on each split."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from patchguide.data.cache import CachedImageDataset
from patchguide.data.samples import Diagnostic
from patchguide.evaluation.examples import create_examples
from patchguide.evaluation.predictions import Prediction, predict_samples
from patchguide.evaluation.results import DiagnosticLogger, ResultCollector
from patchguide.evaluation.shared_embeddings import compute_logits
from patchguide.evaluation.training_data import TrainingData
from patchguide.evaluation.tuning import GridSearch
from patchguide.model.model import Model

MIN_REPORTED_DOWNSCALE_FACTOR = 1.15


@dataclass(frozen=True)
class CrossValidationRun:
    """The result of `cross_validate`.

    Attributes:
        model: The model of the first split.
        predictions: The test predictions of all splits.
        selected_candidates: The name of the best grid search candidate in each split.
        validation_accuracy: The mean class accuracy on held-out training images, if there are any.
        seconds: The time spent in `fit` and in `predict`.
    """

    model: Model
    predictions: list[Prediction]
    selected_candidates: list[str]
    validation_accuracy: float | None
    seconds: dict[str, float]


def cross_validate(
    search: GridSearch, data: TrainingData, collector: ResultCollector
) -> CrossValidationRun:
    """Run `search` on each split's training images, and add its test results to `collector`."""
    predictions: list[Prediction] = []
    selected_candidates, validation_accuracies = [], []
    seconds = {"fit": 0.0, "predict": 0.0}
    for split_index, (train_indices, test_indices) in enumerate(data.splits):
        start_time = perf_counter()
        name, model = search.fit(data, train_indices)
        fit_end_time = perf_counter()
        if split_index == 0:
            first_model = model
            for diagnostic in _iter_model_diagnostics(model, data.dataset):
                collector.log(diagnostic)
        results = predict_samples(
            model,
            data.dataset,
            test_indices,
            data.group_ids,
            split_index,
            data.leaked_indices,
            partial(compute_logits, model, data),
        )
        images = data.dataset.create_subset(train_indices)
        examples = create_examples(results, data.dataset, model, images.__getitem__)
        collector.add_results(results.values(), examples.values())
        model.progress = False  # The report runs the model again, on a few examples.
        predictions += results.values()
        selected_candidates.append(name)
        validation_accuracies += model.classifier.validation.compute_class_accuracies()
        seconds["fit"] += fit_end_time - start_time
        seconds["predict"] += perf_counter() - fit_end_time
    accuracy = statistics.fmean(validation_accuracies) if validation_accuracies else None
    return CrossValidationRun(first_model, predictions, selected_candidates, accuracy, seconds)


def select_final_model(
    run: CrossValidationRun,
    search: GridSearch,
    data: TrainingData,
    refit: bool,
    log: DiagnosticLogger,
) -> tuple[Model, list[str]]:
    """Select the model to save: the first split's or, with `refit`, one fitted on all images.

    Returns:
        The model, and the candidate that each search selected (empty if there is one candidate).
    """
    name, model, names = run.selected_candidates[0], run.model, run.selected_candidates
    if refit:
        samples, classes = data.dataset.samples, set(model.classes)
        indices = [index for index in data.dataset.metadata if samples[index].label in classes]
        name, model = search.fit(data, indices)
        names = [*names, name]
        log(Diagnostic("The saved model is refitted on all images, including the test images"))
    if len(search.configs) == 1:
        return model, []
    if "descriptor.model=" in name:
        # It may name a directory, which a private report omits.
        log(Diagnostic("Validation selected the saved model's settings", [name]))
    else:
        log(Diagnostic(f"Validation selected {name} for the saved model"))
    return model, names


def summarize_run(run: CrossValidationRun, data: TrainingData) -> dict[str, Any]:
    """Return the entries of `metrics.json` that describe the splits and the image counts."""
    errors = {*data.dataset.errors.values(), *(row.error for row in run.predictions if row.error)}
    test_count = sum(row.split_index == 0 and not row.error for row in run.predictions)
    return {
        "images": {"train": len(data.splits[0][0]), "test": test_count, "unreadable": len(errors)},
        "validation_accuracy": run.validation_accuracy,
        "splits_id": data.fingerprint,
    }


def _iter_model_diagnostics(model: Model, dataset: CachedImageDataset) -> Iterator[Diagnostic]:
    shapes = sorted((metadata.full_shape for metadata in dataset.metadata.values()), key=math.prod)
    height, width = shapes[len(shapes) // 2]
    output_height, output_width = model.preparation.get_output_shape(height, width)
    text = (
        f"The median image of {width} × {height} pixels is processed at "
        f"{output_width} × {output_height}"
    )
    factor = model.preparation.get_downscale_factor(height, width)
    if factor > MIN_REPORTED_DOWNSCALE_FACTOR:
        text += f", downscaled {factor:.1f} times. For fine detail, increase data.size or set "
        text += "data.crop"
    yield Diagnostic(text)
    if not len(model.classifier.validation.labels):
        yield Diagnostic("No training image can be held out, so confidence is not calibrated")
