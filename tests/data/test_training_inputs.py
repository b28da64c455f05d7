"""End-to-end tests of file formats, intensity scales and crops."""

from pathlib import Path

import pytest
import torch

import patchguide
from patchguide import InputError
from tests.data.helpers import FAST_EXPERIMENT, to_uint8_array
from tests.helpers import (
    create_small_model,
    make_noise_image,
    make_striped_image,
    run_command,
    write_png,
)
from tests.writers import FORMAT_WRITERS


def test_accuracy_is_independent_of_file_format(tmp_path):
    images = [
        0.4 * make_striped_image(index % 2, 48, 64) + 0.6 * make_noise_image(48, 64, stride=16)
        for index in range(60)
    ]
    accuracies = []
    for name, write_image in FORMAT_WRITERS.items():
        for index, image in enumerate(images):
            class_directory = tmp_path / name / "ab"[index % 2]
            class_directory.mkdir(parents=True, exist_ok=True)
            write_image(class_directory / f"{index:02}_{name}", to_uint8_array(image))
        arguments = f"data.root={tmp_path / name}", "sampler.patches=200", "encoder.gaussians=8"
        run = run_command("train", tmp_path / f"run_{name}", *arguments)
        accuracies.append(run.metrics["accuracy"])
    assert min(accuracies) > 0.9
    assert max(accuracies) - min(accuracies) <= 0.02


def test_invalid_image_reports_error_per_row(training_run, tmp_path):
    (root := tmp_path / "images").mkdir()
    pixels = to_uint8_array(make_striped_image(0))
    for name in ("8.png", "16.png", "12.tif", "float.tif"):
        FORMAT_WRITERS[name](root / name, pixels)
    (root / "corrupt.png").write_text("not an image")
    arguments = f"checkpoint={training_run.model_path}", f"data.root={root}"
    run = run_command("evaluate", tmp_path / "run", *arguments)
    rows = {Path(row["path"]).name: row for row in run.read_table()}
    assert rows["8.png"]["predicted"] == rows["16.png"]["predicted"] == "level"
    for name in ("12.tif", "float.tif"):
        assert "bit depth" in rows[name]["error"]
        assert not rows[name]["predicted"]
    assert run.metrics["images"]["unreadable"] == 3


@pytest.mark.parametrize(("gain", "message"), [(255, "bit depth"), (torch.nan, "NaN")])
def test_model_error_names_the_invalid_image(gain, message, training_run):
    model = patchguide.load(training_run.model_path)
    with pytest.raises(InputError, match=f"image 1: .*{message}"):
        model([make_striped_image(0), gain * make_striped_image(0)])


@pytest.mark.parametrize("bit_depth", [10, 14, 16])
def test_other_bit_depth_is_rejected_despite_hot_pixel_in_training(bit_depth):
    def make_integer_image(label, bit_depth=12):
        return (make_striped_image(label) * (2**bit_depth - 1)).to(torch.int32)

    labels = [0, 1] * 12
    images = [make_integer_image(label) for label in labels]
    images[0][0, 5, 5] = 65535
    model = create_small_model().fit(images, labels)
    assert model([images[0], make_integer_image(1)]).argmax(1).tolist() == [0, 1]
    with pytest.raises(InputError, match="bit depth"):
        model([make_integer_image(0, bit_depth)])


def test_crop_is_saved_with_the_model(tmp_path):
    root = tmp_path / "images"
    for index in range(12):
        image = torch.cat([make_striped_image(index % 2), make_striped_image(2)], 2)
        write_png(root / "ab"[index % 2] / f"{index}.png", image)
    arguments = f"data.root={root}", FAST_EXPERIMENT, "data.crop=[0,0,0.5,1]"
    model = patchguide.load(run_command("train", tmp_path / "run", *arguments).model_path)
    left_half = make_striped_image(0)
    images = [torch.cat([left_half, make_striped_image(label)], 2) for label in (0, 1)]
    assert torch.equal(*model.encode(images))
