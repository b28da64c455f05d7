"""The `train` command."""

from time import perf_counter

from patchguide.cli.caching import open_job_cache
from patchguide.cli.config import (
    check_config_keys,
    create_grid_search,
    create_reporter,
    has_split_settings,
    instantiate_section,
)
from patchguide.cli.devices import apply_slurm_thread_limit
from patchguide.cli.job import JobContext
from patchguide.cli.run_files import CHECKPOINT_NAME
from patchguide.data.cache import DecodeOptions
from patchguide.data.config import DatasetConfig
from patchguide.data.splits import Splitter
from patchguide.evaluation.cross_validation import cross_validate, select_final_model, summarize_run
from patchguide.evaluation.results import ResultCollector
from patchguide.evaluation.training_data import check_feasibility, load_training_data
from patchguide.model.checkpoint import save
from patchguide.network.registry import STAGE_TYPES
from patchguide.report.tables import PredictionWriter


def run_training(job: JobContext) -> None:
    """Load the images, cross-validate, and write the model, the predictions and the report."""
    check_config_keys(job, [*STAGE_TYPES, "backbone", "tune", "only"], ["private"])
    apply_slurm_thread_limit()
    dataset_config = instantiate_section(DatasetConfig, job.config, "data")
    options = instantiate_section(DecodeOptions, job.config, "data")
    splitter = instantiate_section(Splitter, job.config, "split")
    search, reporter = create_grid_search(job), create_reporter(job)
    log, cache = reporter.log_diagnostics, open_job_cache(job, search.device)

    start_time = perf_counter()
    manifest = dataset_config.list_training_samples(has_split_settings(job))
    log(*manifest.diagnostics)
    check_feasibility(manifest, splitter, search)
    data = load_training_data(manifest, options, splitter, search, job.config["seed"], log, cache)
    read_seconds = perf_counter() - start_time

    collector = ResultCollector(log, keep_examples=not reporter.is_private)
    run = cross_validate(search, data, collector)
    seconds = {"total": perf_counter() - start_time, "read": read_seconds, **run.seconds}
    model, selected_candidates = select_final_model(run, search, data, splitter.refit, log)

    with reporter.defer_write_error():
        save(model, job.staging_directory / CHECKPOINT_NAME)
        PredictionWriter(job.staging_directory, model).append_predictions(run.predictions)
    run_metrics = {**summarize_run(run, data), "seconds": seconds, "tuned": selected_candidates}
    reporter.write_results(*collector.compute_metrics(model, run_metrics), collector.examples)
