"""The `train` and `evaluate` commands, end to end."""

import shutil

import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, precision_score

import patchguide
from patchguide.network.registry import STAGE_TYPES, get_stage_config
from tests.backbones import TINY_CNN
from tests.helpers import (
    ROOT,
    RunResult,
    get_exit_message,
    make_noise_image,
    run_command,
    write_dataset,
    write_png,
)

EXPERIMENTS = [path.stem for path in sorted(ROOT.glob("conf/experiment/*"))]


def assert_same_predictions(training_run, evaluation_run):
    rows_by_path = {row["path"]: row for row in evaluation_run.read_table()}
    for row in training_run.read_table():
        other = rows_by_path[row["path"]]
        assert other["predicted"] == row["predicted"]
        assert float(other["confidence"]) == pytest.approx(float(row["confidence"]), abs=1e-3)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_experiment_learns(experiment, image_directory, tmp_path):
    keys = [f"data.root={image_directory}", f"experiment={experiment}"]
    if experiment == "pretrained":
        keys += [f"backbone={TINY_CNN}", "descriptor.size=64"]
    run = run_command("train", tmp_path, *keys)
    assert run.metrics["accuracy"] > 0.8


def test_kornia_sift_learns(image_directory, tmp_path):
    overrides = "descriptor=kornia_sift", "sampler=even", "encoder.gaussians=8"
    run = run_command("train", tmp_path, f"data.root={image_directory}", *overrides)
    assert run.metrics["accuracy"] > 0.8


def test_default_dataset_is_digits(tmp_path):
    assert run_command("train", tmp_path).metrics["accuracy"] > 0.97


def test_default_stages_equal_command_defaults(training_run):
    model, stages = patchguide.load(training_run.model_path), patchguide.default_stages()
    branches = model.extra_branches["texture"], stages["extra_branches"]["texture"]
    assert get_stage_config("branch", branches[0]) == get_stage_config("branch", branches[1])
    for stage_type in STAGE_TYPES:
        expected = get_stage_config(stage_type, stages[stage_type])
        assert get_stage_config(stage_type, getattr(model, stage_type)) == expected
    assert model.preparation.get_config() == stages["preparation"].get_config()


def test_metrics_match_scikit_learn(tmp_path):
    for index in range(30):
        write_png(tmp_path / "noise" / "aab"[index % 3] / f"{index}.png", make_noise_image(32, 32))
    overrides = f"data.root={tmp_path / 'noise'}", "experiment=baseline32", "split.folds=2"
    run = run_command("train", tmp_path / "run", *overrides)
    labels, metrics = (run.read_column("label"), run.read_column("predicted")), run.metrics
    assert len(set(run.read_column("path"))) == 30
    assert metrics["accuracy"] == pytest.approx(accuracy_score(*labels))
    assert metrics["mean_class_accuracy"] == pytest.approx(balanced_accuracy_score(*labels))
    expected_precision = precision_score(*labels, pos_label="a")
    assert metrics["classes"]["a"]["precision"] == pytest.approx(expected_precision)


def test_evaluate_and_python_reproduce_training_predictions(
    training_run, image_directory, tmp_path
):
    checkpoint = f"checkpoint={training_run.model_path}"
    run = run_command("evaluate", tmp_path, checkpoint, f"data.root={image_directory}")
    assert_same_predictions(training_run, run)
    assert run.metrics["accuracy"] == 1
    model = patchguide.load(training_run.model_path)
    for row in training_run.read_table():
        probabilities = model([patchguide.read_image(row["path"])]).softmax(1)[0]
        assert model.classes[probabilities.argmax()] == row["predicted"]
        assert float(probabilities.max()) == pytest.approx(float(row["confidence"]), abs=1e-3)


def test_extra_branch_is_trained_saved_and_evaluated(training_run, image_directory, tmp_path):
    root = f"data.root={image_directory}"
    branch = (
        "{sampler:{name:even,patches:40,sizes:[8]},descriptor:{name:pixels,components:5},"
        "encoder:{name:vlad,words:3,counts:false},weight:0.5}"
    )
    run = run_command("train", tmp_path / "a", root, f"extra_branches={{pixels:{branch}}}")
    assert run.metrics["accuracy"] > 0.8
    assert_same_predictions(
        run, run_command("evaluate", tmp_path / "b", root, f"checkpoint={run.model_path}")
    )
    images = [patchguide.read_image(image_directory / "level" / "0.png")]
    default_length, length = (
        patchguide.load(each.model_path).encode(images).shape[1] for each in (training_run, run)
    )
    assert length == default_length + 3 * 5


@pytest.mark.parametrize(("path", "image_count"), [("level", 8), ("level/0.png", 1)])
def test_evaluate_predicts_without_labels(
    path, image_count, training_run, image_directory, tmp_path
):
    checkpoint = f"checkpoint={training_run.model_path}"
    run = run_command("evaluate", tmp_path, checkpoint, f"data.root={image_directory / path}")
    assert run.read_column("predicted") == ["level"] * image_count
    assert run.metrics["accuracy"] is None


def test_separate_test_set_and_refit(image_directory, tmp_path):
    test_directory = write_dataset(tmp_path / "test", images_per_class=2)
    overrides = f"data.root={image_directory}", f"data.test={test_directory}", "split.refit=true"
    run = run_command("train", tmp_path / "run", *overrides, "experiment=baseline32")
    assert (run.metrics["images"]["train"], run.metrics["images"]["test"]) == (24, 6)
    assert len(patchguide.load(run.model_path).classifier.labels) == 30


def test_tune_saves_the_candidate_with_lowest_validation_loss(image_directory, tmp_path):
    # A histogram of one word is the same for every image, so only 20 words can classify.
    overrides = "experiment=bai2012", "sampler=even", "+tune.encoder.words=[1,20]"
    run = run_command("train", tmp_path, f"data.root={image_directory}", *overrides)
    assert run.metrics["tuned"] == ["encoder.words=20"]
    assert patchguide.load(run.model_path).encoder.words == 20


def test_saved_threshold_is_applied_by_every_interface(tmp_path):
    for index in range(40):
        image = 0.9 * make_noise_image(32, 32) + 0.1 * (index % 2)
        write_png(tmp_path / "images" / "ab"[index % 2] / f"{index}.png", image)
    root = f"data.root={tmp_path / 'images'}"
    decision = "decision.positive=b", "decision.review=0.8", "decision.recall=0.95"
    training = run_command("train", tmp_path / "a", root, "experiment=baseline32", *decision)
    checkpoint = f"checkpoint={training.model_path}"
    evaluation = run_command("evaluate", tmp_path / "b", root, checkpoint)
    model, threshold = patchguide.load(training.model_path), training.metrics["alarm"]["threshold"]
    for row in training.read_table() + evaluation.read_table():
        scores = model([patchguide.read_image(row["path"])])
        predicted_label = model.classes[scores.argmax()]
        assert row["predicted"] == predicted_label == "ab"[float(row["p_b"]) >= threshold]
        # A confidence of 0.8 is an odds ratio of 4 on either side of the threshold.
        odds_ratio = float(row["p_b"]) / float(row["p_a"]) * (1 - threshold) / threshold
        is_marked = model.decision.mark_for_review(scores).item()
        assert (row["review"] == "yes") == is_marked == (1 / 4 < odds_ratio < 4)
        assert row["confidence"] == row[f"p_{predicted_label}"]
    assert "ROC curve" in evaluation.read_report()
    accepted_fraction = training.read_column("review").count("no") / len(training.read_table())
    assert training.metrics["review"]["share_kept"] == pytest.approx(accepted_fraction)

    run = run_command("evaluate", tmp_path / "c", root, checkpoint, "decision.threshold=0.6")
    assert run.read_column("predicted") == ["ab"[float(p) >= 0.6] for p in run.read_column("p_b")]
    run = run_command("evaluate", tmp_path / "d", root, checkpoint, "decision.review=0.6")
    assert (run.metrics["alarm"]["threshold"], run.metrics["review"]["below"]) == (threshold, 0.6)
    message = get_exit_message("evaluate", tmp_path / "e", root, checkpoint, "decision.positive=c")
    assert message.startswith("Error: decision.positive")


def test_error_names_unreadable_image(image_directory, tmp_path):
    root = shutil.copytree(image_directory, tmp_path / "images")
    (root / "level" / "bad.png").write_text("no image")
    assert "bad.png" in get_exit_message("train", tmp_path / "run", f"data.root={root}")


def test_memory_is_checked_before_images_are_read(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("patchguide.engine.memory.get_total_memory", lambda _: 1e6)
    monkeypatch.setattr("patchguide.evaluation.training_data.CachedImageDataset", None)
    assert "GB" in get_exit_message("train", tmp_path, f"data.root={image_directory}")


def test_interrupted_evaluation_keeps_written_rows(
    training_run, image_directory, tmp_path, monkeypatch
):
    calibrated, calls = patchguide.Model.calibrated, []

    def interrupt_third_call(model, images):
        calls.append(images)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return calibrated(model, images)

    monkeypatch.setattr("patchguide.evaluation.inference.CHUNK_SIZE", 5)
    monkeypatch.setattr(patchguide.Model, "calibrated", interrupt_third_call)
    checkpoint = f"checkpoint={training_run.model_path}"
    with pytest.raises(SystemExit) as exit_info:
        run_command("evaluate", tmp_path, checkpoint, f"data.root={image_directory}")
    assert exit_info.value.code == 130
    assert len(RunResult(tmp_path).read_table()) == 10


@pytest.mark.parametrize(
    ("arguments", "has_texture"),
    [
        ("encoder.gaussians=8 sampler=even", True),
        ("encoder=words encoder.words=20 classifier=nearest", False),
        ("descriptor=sift extra_branches.texture.weight=0.5", True),
    ],
)
def test_selecting_a_descriptor_or_encoder_removes_the_default_branch(
    arguments, has_texture, image_directory, tmp_path
):
    keys = f"data.root={image_directory}", "report.private=true", "split.train=3"
    run = run_command("train", tmp_path, *keys, *arguments.split())
    assert ("texture" in patchguide.load(run.model_path).extra_branches) == has_texture
    assert ("texture:" in (tmp_path / ".hydra" / "config.yaml").read_text()) == has_texture
