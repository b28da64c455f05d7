"""Config composition, and errors for invalid settings."""

import inspect

import hydra
import pytest
import torch
import yaml
from omegaconf import OmegaConf

from patchguide import InputError, cli
from patchguide.cli import devices
from patchguide.cli.config import create_model_config
from patchguide.cli.defaults import CONFIG_DIRECTORY, register_defaults
from patchguide.cli.overrides import quote_overrides
from patchguide.model.config import build_model
from patchguide.network.registry import STAGE_TYPES, get_stage_class
from tests.helpers import get_exit_message

YAML_OPTIONS = [
    f"{path.parent.name}={path.stem}" for path in sorted(CONFIG_DIRECTORY.glob("*/*.yaml"))
]


def compose_config(*overrides, command_name="train"):
    register_defaults(command_name)
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = hydra.compose(command_name, quote_overrides(list(overrides)))
    return OmegaConf.to_container(config)


def assert_contains_values(config, expected):
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_contains_values(config[key], value)
        else:
            assert config[key] == value, key


# The expected values are those of the manual.
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "",
            """
            sampler: {name: guided_plus, patches: 1000, sizes: [16, 24, 32, 48, 64, 96]}
            descriptor: {name: sift, components: 64, appearance: true, grain: 2}
            encoder: {name: fisher, gaussians: 128, extremes: true, position: absolute}
            classifier: {name: svm, kernel: linear, C: null, sqrt: true}
            data: {root: null, size: auto, scale: area, crop: null, grayscale: false,
                   path_column: path, label_column: label, group_patients: true,
                   skip_unreadable: false}
            split: {train: 0.8, repeats: 1, folds: null, refit: false}
            decision: {positive: null, threshold: null, recall: null, review: null}
            symmetry: auto
            mirror: null
            seed: 0
            """,
        ),
        (
            "experiment=accurate",
            """
            sampler: {name: guided_plus, patches: 3000}
            descriptor: {name: sift, components: 80, appearance: true}
            encoder: {name: fisher, gaussians: 256, extremes: true, position: absolute}
            symmetry: auto
            mirror: null
            """,
        ),
        (
            "experiment=bai2012",
            """
            sampler: {name: guided, patches: 500, sizes: [32, 48, 64], grid: 10, components: 30,
                      clusters: 100, neighbours: 5, alpha: 0.05, ridge: 0.05}
            descriptor: {name: sift, components: null, appearance: false}
            encoder: {name: words, words: 1000, position: none}
            classifier: {name: svm, kernel: rbf}
            data: {grayscale: true}
            symmetry: null
            mirror: null
            """,
        ),
        (
            "experiment=deselaers2006",
            """
            sampler: {name: dense, sizes: [7, 11, 21, 31], step: 1}
            descriptor: {name: pixels, components: 6, side: 15, drop_first: true}
            encoder: {name: histogram, bins: 4, alpha: 1.5, position: absolute}
            classifier: {name: svm, kernel: linear}
            data: {grayscale: true, size: 128, scale: height}
            symmetry: null
            mirror: null
            """,
        ),
        ("encoder=vlad", "encoder: {name: vlad, words: 128, position: absolute}"),
    ],
)
def test_composed_config_has_documented_values(overrides, expected):
    assert_contains_values(compose_config(*overrides.split()), yaml.safe_load(expected))


@pytest.mark.parametrize(
    ("stage_type", "name"),
    [("sampler", "guided"), ("descriptor", "kornia_sift"), ("encoder", "words")],
)
def test_stage_option_matches_constructor_signature(stage_type, name):
    parameters = inspect.signature(get_stage_class(stage_type, name)).parameters
    defaults = {key: value.default for key, value in parameters.items() if key != "seed"}
    expected = OmegaConf.to_container(OmegaConf.create({"name": name, **defaults}))
    assert compose_config(f"{stage_type}={name}")[stage_type] == expected


@pytest.mark.parametrize("option", YAML_OPTIONS)
def test_yaml_option_builds_a_model(option):
    # The nearest-neighbor divergences need histograms.
    base = ["experiment=deselaers2006"] if option.startswith("classifier=") else []
    config = compose_config(*base, option)
    model = build_model(create_model_config(config))
    for stage_type in STAGE_TYPES:
        expected_class = get_stage_class(stage_type, config[stage_type]["name"])
        assert type(getattr(model, stage_type)) is expected_class


def test_evaluate_has_no_training_keys():
    config = compose_config(command_name="evaluate")
    assert config["decision"] == {"positive": None, "threshold": None, "review": None}
    assert not {"test", "size"} & set(config["data"])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed=0", {}),
        ("extra_branches={}", {}),
        ("extra_branches=[]", {}),
        ("extra_branches=null", {}),
        ("extra_branches={a:{weight:0.5}}", {"a": {"weight": 0.5}}),
        ("extra_branches.a.weight=0.5", {"a": {"weight": 0.5}}),
        ("+extra_branches.a.weight=0.5", {"a": {"weight": 0.5}}),
    ],
)
def test_extra_branches_override_forms(override, expected):
    assert (compose_config("experiment=bai2012", override)["extra_branches"] or {}) == expected


def test_help_lists_options_and_values(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train", "sampler=dense", "--help"])
    with pytest.raises(SystemExit) as exit_info:
        cli.train()
    output = capsys.readouterr().out
    assert exit_info.value.code == 0
    for text in ("kornia_sift", "sift_64", "guided_12", "step: 1", "train: 0.8", "size: auto"):
        assert text in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("data.root=nowhere", "data.root=nowhere: no such file or directory"),
        ("data.rot=x", "unknown key data.rot"),
        ("+typo=3", "unknown key typo"),
        ("+split.typo=3", "unknown key split.typo"),
        ("+sampler.typo=3", "sampler.typo"),
        ("sampler=typo", "sampler/typo"),
        ("data.classes=[level]", "only level"),
        ("data.classes=[level,typo]", "no class typo"),
        ("data.size=3", "Error: data.size must be"),
        ("data.frame=-1", "Error: data.frame must be"),
        ("split.train=8", "at least 9 images"),
        ("split.train=1.5", "Error: split.train must be"),
        ("decision.review=2", "Error: decision.review must be"),
        ("decision.positive=typo", "Error: decision.positive"),
        ("classifier.kernel=cubic", "Error: classifier.kernel must be one of"),
        ("+tune.encoder.gaussians=4", "tune.encoder.gaussians must be a list"),
        ("extra_branches=3", "extra_branches must map names to branches"),
        ("extra_branches.a.typo=3", "extra_branches.a"),
        ("experiment=deselaers2006 descriptor=crops", "1024"),
        ("experiment=baseline32 classifier.distance=jeffrey", "jeffrey"),
        (f"device=cuda:{torch.cuda.device_count()}", "CUDA GPU"),
        ("device=tpu", "device must be auto, cpu, cuda, cuda:N or mps"),
    ],
)
def test_invalid_setting_gives_short_error(arguments, expected, image_directory, tmp_path):
    root = f"data.root={image_directory}"
    message = get_exit_message("train", tmp_path, root, *arguments.split())
    assert expected in message
    assert len(message.splitlines()) <= 2
    assert not (tmp_path / "model.safetensors").exists()


def test_auto_device_assigns_gpus_round_robin(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    indices = []
    for name in ("LokyProcess-1", "LokyProcess-2", "LokyProcess-3", "MainProcess"):
        monkeypatch.setattr(devices.current_process(), "name", name)
        indices.append(devices.resolve_device("auto").index)
    assert indices == [0, 1, 0, 0]


def test_mps_is_used_only_if_requested_and_available(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert devices.resolve_device("mps") == torch.device("mps")
    assert devices.resolve_device("auto") == torch.device("cpu")
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    with pytest.raises(InputError, match="device=mps, but torch finds no"):
        devices.resolve_device("mps")
