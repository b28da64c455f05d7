"""The `evaluate` command."""

from dataclasses import replace
from time import perf_counter

from patchguide.cli.config import check_config_keys, create_reporter, instantiate_section
from patchguide.cli.devices import apply_slurm_thread_limit, resolve_device
from patchguide.cli.job import JobContext
from patchguide.cli.run_files import CHECKPOINT_NAME
from patchguide.data.cache import DecodeOptions
from patchguide.data.config import DatasetConfig
from patchguide.data.samples import Diagnostic
from patchguide.errors import InputError, prefix_parameter_errors
from patchguide.evaluation.examples import TrainingImageLoader
from patchguide.evaluation.inference import iter_prediction_chunks, match_training_images
from patchguide.evaluation.results import DiagnosticLogger, ResultCollector
from patchguide.model.checkpoint import load
from patchguide.model.model import Model
from patchguide.network.decision import Decision
from patchguide.report.images import write_explanation_pngs
from patchguide.report.tables import PredictionWriter
from patchguide.validation import check_bool


def run_evaluation(job: JobContext) -> None:
    """Load a model, predict the images chunk by chunk, and write the predictions and the report."""
    check_config_keys(job, ["checkpoint"], ["private", "pngs", "training"])
    apply_slurm_thread_limit()
    dataset_config = instantiate_section(DatasetConfig, job.config, "data")
    options = instantiate_section(DecodeOptions, job.config, "data")
    writes_pngs = check_bool("report.pngs", job.config["report"]["pngs"])
    reporter = create_reporter(job)
    model = _load_model(job, reporter.log_diagnostics)

    start_time = perf_counter()
    manifest = dataset_config.list_prediction_samples(model.class_names)
    reporter.log_diagnostics(*manifest.diagnostics)
    writer = PredictionWriter(job.staging_directory, model)
    collector = ResultCollector(reporter.log_diagnostics, keep_examples=not reporter.is_private)
    loader = _create_training_image_loader(job, model, dataset_config, options)
    for predictions, examples in iter_prediction_chunks(model, manifest.samples, options, loader):
        collector.add_results(predictions, examples.values())
        if reporter.write_error is None:
            with reporter.defer_write_error():
                writer.append_predictions(predictions)
                if writes_pngs:
                    write_explanation_pngs(job.staging_directory, examples)
                # Published from the first valid prediction on, so an interruption keeps the rows.
                if examples:
                    job.publish()
                    writer.directory = job.output_directory
    if not (test_count := collector.predicted_counts.total()):
        raise InputError(f"no image could be predicted: {predictions[0].error}")

    run_metrics = {
        "images": {
            "train": 0,
            "test": test_count,
            "unreadable": len(manifest.samples) - test_count,
        },
        "seconds": {"total": perf_counter() - start_time},
        "splits_id": manifest.compute_fingerprint(None),
    }
    reporter.write_results(*collector.compute_metrics(model, run_metrics), collector.examples)


def _load_model(job: JobContext, log: DiagnosticLogger) -> Model:
    """Load the checkpoint onto `device`, and apply the `decision` keys that are not null."""
    if job.checkpoint_path is None:
        raise InputError(f"checkpoint is required: checkpoint=RUN/{CHECKPOINT_NAME}")
    model = load(job.checkpoint_path)
    saved = model.decision
    overrides = {key: value for key, value in job.config["decision"].items() if value is not None}
    arguments = {"positive": saved.positive, "review": saved.review, **overrides}
    with prefix_parameter_errors("decision."):
        decision = Decision(**arguments)
        if "threshold" in overrides or str(decision.positive) != str(saved.positive):
            model.decision = decision.fit(model.classes)
            if saved.probability_threshold:
                log(Diagnostic(f"The saved threshold for {saved.positive} is not applied"))
        else:
            saved.review = decision.review
    return model.to(resolve_device(job.config["device"]))


def _create_training_image_loader(
    job: JobContext, model: Model, dataset_config: DatasetConfig, options: DecodeOptions
) -> TrainingImageLoader:
    root = job.config["report"]["training"]
    if not (root and model.classifier.keeps_neighbors):
        return lambda _: None
    # The model may have been trained on any row, whatever a split column says.
    training_config = replace(dataset_config, name=None, root=root)
    manifest = training_config.list_training_samples(has_split_settings=True)
    return match_training_images(model, manifest.samples, options)
