import gc
import shutil
import weakref
from unittest import mock

import pytest

from patchguide.cli import caching, training
from patchguide.data import cache as data_cache
from patchguide.evaluation import shared_embeddings
from patchguide.model.model import Model
from tests.helpers import RunResult, make_striped_image, run_command, write_png

IMAGE_COUNT = 24
HISTOGRAM = "experiment=deselaers2006", "data.size=24", "split.folds=2", "report.private=true"
FISHER = "sampler.patches=60", "encoder.gaussians=4", "split.folds=2", "report.private=true"


def spy_on(monkeypatch, owner, name):
    """Count calls without retaining their arguments."""
    function, counter = getattr(owner, name), mock.Mock()

    def wrapper(*arguments):
        counter()
        return function(*arguments)

    monkeypatch.setattr(owner, name, wrapper)
    return counter


def assert_runs_equal(actual, expected):
    assert actual.read_table() == expected.read_table()
    assert actual.metrics | {"seconds": None} == expected.metrics | {"seconds": None}


def test_jobs_decode_and_encode_once_and_equal_separate_runs(
    image_directory, tmp_path, monkeypatch
):
    arguments = *HISTOGRAM, f"data.root={image_directory}"
    decode = spy_on(monkeypatch, data_cache, "decode_image")
    fit, encode = (spy_on(monkeypatch, Model, name) for name in ("fit_embedding", "encode"))
    swept = "classifier=nearest_hdm,loglinear,svm_raw", "seed=0,1"
    run_command("train", tmp_path / "sweep", "-m", *arguments, *swept)
    # Two seeds with two folds each.
    assert (decode.call_count, fit.call_count, encode.call_count) == (IMAGE_COUNT, 4, 4)
    for job, classifier, seed in [("3", "loglinear", 1), ("4", "svm_raw", 0)]:
        overrides = f"classifier={classifier}", f"seed={seed}"
        expected = run_command("train", tmp_path / job, *arguments, *overrides)
        assert_runs_equal(RunResult(tmp_path / "sweep" / job), expected)


def test_quantized_embeddings_go_only_to_streaming_classifiers(
    image_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("patchguide.classifiers.svm.MAX_KERNEL_IMAGES", 4)
    arguments = *FISHER, f"data.root={image_directory}"
    fit = spy_on(monkeypatch, Model, "fit_embedding")
    swept = "decision.review=0.6,0.9", "classifier=svm,loglinear"
    run_command("train", tmp_path / "sweep", "-m", *arguments, *swept)
    assert fit.call_count == 4
    for job, classifier in [("2", "svm"), ("3", "loglinear")]:
        overrides = f"classifier={classifier}", "decision.review=0.9"
        expected = run_command("train", tmp_path / job, *arguments, *overrides)
        assert_runs_equal(RunResult(tmp_path / "sweep" / job), expected)


def test_file_modified_between_jobs_is_decoded_again(image_directory, tmp_path, monkeypatch):
    root = shutil.copytree(image_directory, tmp_path / "images")
    arguments, run_training = (*HISTOGRAM, f"data.root={root}"), training.run_training

    def modify_file_after_job(job):
        run_training(job)
        if job.config["classifier"]["name"] == "svm":
            write_png(root / "level" / "0.png", make_striped_image(1))

    monkeypatch.setattr(training, "run_training", modify_file_after_job)
    run_command("train", tmp_path / "sweep", "-m", *arguments, "classifier=svm,loglinear")
    expected = run_command("train", tmp_path / "run", *arguments, "classifier=loglinear")
    assert_runs_equal(RunResult(tmp_path / "sweep" / "1"), expected)


@pytest.mark.parametrize("overrides", [[], ["-m", "classifier=svm,loglinear"]])
def test_command_retains_no_dataset_or_stage(overrides, image_directory, tmp_path, monkeypatch):
    references = []

    def record_references(model, config, data, indices):
        model = shared_embeddings.fit_model(model, config, data, indices)
        references.extend(map(weakref.ref, [data.dataset, model.network.branches]))
        return model

    monkeypatch.setattr("patchguide.evaluation.tuning.fit_model", record_references)
    run_command("train", tmp_path, *overrides, *HISTOGRAM, f"data.root={image_directory}")
    gc.collect()
    assert references
    assert all(reference() is None for reference in references)


def test_embeddings_above_capacity_are_recomputed(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "MAX_CAPACITY_BYTES", 1000)
    fit = spy_on(monkeypatch, Model, "fit_embedding")
    arguments = *HISTOGRAM, f"data.root={image_directory}", "classifier=svm,loglinear"
    run_command("train", tmp_path, "-m", *arguments)
    assert fit.call_count == 4
