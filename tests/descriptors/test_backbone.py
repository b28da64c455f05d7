"""Pretrained networks as descriptors, with random weights in local directories."""

import shutil

import pytest
import torch
import torch.nn.functional as F

from patchguide import Images, InputError, Model, explain, load, save
from patchguide.classifiers import SVM
from patchguide.descriptors import Backbone, timm_network
from patchguide.encoders import Fisher
from patchguide.samplers import Grid
from tests.backbones import TINY_CNN, write_backbone
from tests.helpers import compute_accuracy, get_exit_message, make_striped_dataset, run_command


def create_model(source, size=64):
    return Model(Grid(8), Backbone(str(source), size, components=8), Fisher(4), SVM())


def test_outputs_equal_those_of_timm(tmp_path):
    network = write_backbone(tmp_path / "vit", "test_vit", depth=6)
    images, block_outputs = torch.rand(2, 3, 160, 160), []
    for block in network.blocks[1::2]:
        block.register_forward_hook(lambda _, __, output: block_outputs.append(output[:, 1:]))
    expected = network.forward_head(network.forward_features(2 * images - 1), pre_logits=True)
    backbone = Backbone(str(tmp_path / "vit"), 160, components=8).fit(images, Grid(10))
    maps, output = backbone.compute_outputs(Images(images))
    torch.testing.assert_close(output, expected, atol=1e-4, rtol=1e-4)
    for actual, tokens in zip(maps, block_outputs, strict=True):
        torch.testing.assert_close(actual.flatten(1, 2), F.normalize(tokens, dim=2))


# `dla46_c` has no `forward_intermediates`, and the ViT's position embedding is resampled.
@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("test_vit", {"depth": 3}), ("test_resnet", {}), ("dla46_c", {})],
)
def test_model_file_needs_neither_the_directory_nor_its_path(
    architecture, arguments, tmp_path, monkeypatch
):
    write_backbone(tmp_path / "private", architecture, **arguments)
    images, labels = make_striped_dataset(6, shapes=((64, 64), (50, 80)))
    model = create_model(tmp_path / "private").fit(images, labels)
    assert compute_accuracy(model, images, labels) == 1
    assert explain(model, images[:1])[0].map().any()
    save(model, tmp_path / "model.safetensors")
    shutil.rmtree(tmp_path / "private")
    assert model.descriptor.get_config()["model"] == str(tmp_path / "private")
    # A directory that has the architecture's name must not be read.
    monkeypatch.chdir(tmp_path)
    write_backbone(tmp_path / architecture, "test_convnext")
    assert b"private" not in (tmp_path / "model.safetensors").read_bytes()
    assert torch.equal(load(tmp_path / "model.safetensors").train()(images), model(images))


def test_fit_runs_the_network_once_for_each_image(monkeypatch):
    forward, counts = timm_network.TimmNetwork.forward, []
    monkeypatch.setattr(
        timm_network.TimmNetwork, "forward", lambda n, x: counts.append(len(x)) or forward(n, x)
    )
    create_model(TINY_CNN).fit(*make_striped_dataset(60))
    assert sum(counts) == 180


def test_sixteen_bit_images_give_the_scores_of_eight_bit_ones():
    images, labels = make_striped_dataset(4)
    shallow = (torch.stack(images) * 255).round().byte()
    shallow[..., 0, :2] = torch.tensor([0, 255])
    deep = (shallow.int() * 16).to(torch.uint16)
    scores = [create_model(TINY_CNN).fit(x, labels)(x).softmax(1) for x in (shallow, deep)]
    torch.testing.assert_close(*scores, atol=0.02, rtol=0)


def test_commands_train_and_draw_evidence(image_directory, tmp_path):
    write_backbone(tmp_path / "my, net", "test_resnet")
    root, keys = f"data.root={image_directory}", ["descriptor.size=64"]
    keys += ["experiment=pretrained", f"backbone={tmp_path / 'my, net'}"]
    run = run_command("train", tmp_path / "a", root, *keys)
    assert run.metrics["accuracy"] == 1
    run_command(
        "evaluate", tmp_path / "b", root, f"checkpoint={run.model_path}", "report.pngs=true"
    )
    assert len(list(tmp_path.glob("b/pictures/*_evidence.png"))) == 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("backbone=resnet18", "backbone requires experiment=pretrained"),
        ("experiment=pretrained backbone=resnet19", "resnet19 is neither a timm model name"),
        ("experiment=pretrained backbone=resnet18.typo", "resnet18.typo does not exist"),
        ("experiment=pretrained backbone=resnet18 descriptor.levels=9", "levels must be at most 5"),
        ("experiment=pretrained descriptor.components=4 encoder=histogram", "a dense encoder"),
    ],
)
def test_invalid_settings_get_a_short_error(arguments, message, tmp_path):
    assert message in get_exit_message("train", tmp_path, *arguments.split())


def test_missing_weights_and_missing_extra_get_short_errors(tmp_path, monkeypatch):
    write_backbone(tmp_path / "net", "test_resnet")
    (tmp_path / "net" / "model.safetensors").unlink()
    with pytest.raises(
        InputError, match=r"^cannot load the weights of the backbone .*net: [^\n]+$"
    ):
        create_model(tmp_path / "net").fit(*make_striped_dataset(2))
    monkeypatch.setattr(timm_network, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install timm"):
        Backbone()


@pytest.mark.parametrize(
    ("architecture", "arguments"), [("test_vit", {}), ("test_resnet", {"in_chans": 1})]
)
def test_unsupported_input_shape_gets_a_short_error(architecture, arguments, tmp_path):
    write_backbone(tmp_path / "net", architecture, **arguments)
    with pytest.raises(InputError, match="does not take 3 channels at size=100"):
        create_model(tmp_path / "net", 100).fit(*make_striped_dataset(2))
