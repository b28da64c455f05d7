"""Models that a release saved still load, and reproduce their recorded outputs.

`python -m tests.model.test_released` writes the fixtures of a new format version when it is
released. Existing fixtures never change.
"""

import pytest
import torch
from safetensors.torch import load_file, save_file

import patchguide
from patchguide import Decision
from patchguide.model.checkpoint import FORMAT_VERSION
from tests.helpers import ROOT, make_striped_image
from tests.stage_cases import CASES, add_color, assert_rows_close, create_model, make_training_set

RELEASED_DIRECTORY = ROOT / "tests" / "released"
MODEL_PATHS = sorted(RELEASED_DIRECTORY.glob("*/models/*"))
OUTPUTS_FILE_NAME = "answers.safetensors"


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_released_model_reproduces_recorded_outputs(path, tmp_path):
    recorded, model = load_file(path.parents[1] / OUTPUTS_FILE_NAME), patchguide.load(path)
    images, expected_scores = recorded["images"], recorded[f"{path.stem}.scores"]
    assert model.classes == ["a", "b", "c"]
    assert_rows_close(model.encode(images), recorded[f"{path.stem}.vectors"], 1e-3)
    assert_rows_close(model(images), expected_scores, 1e-3)
    patchguide.save(model, tmp_path / "migrated.safetensors")
    assert torch.equal(patchguide.load(tmp_path / "migrated.safetensors")(images), model(images))


def write_fixtures():
    output_directory = RELEASED_DIRECTORY / str(FORMAT_VERSION)
    (output_directory / "models").mkdir(parents=True)
    images, labels = make_training_set()
    images = [add_color(image) for image in images]
    test_images = torch.stack([add_color(make_striped_image(label)) for label in range(3)])
    recorded = {"images": (test_images * 255).byte()}
    for index, case in enumerate(CASES):
        model, name = create_model(case), f"{index}_{case[1]['name']}"
        model.symmetry = "flip" if index % 2 else "none"
        model.decision = Decision("b", 0.3, review=0.8)
        model.fit(images, ["abc"[label] for label in labels])
        patchguide.save(model, output_directory / "models" / f"{name}.safetensors")
        recorded[f"{name}.vectors"] = model.encode(recorded["images"]).to_dense()
        recorded[f"{name}.scores"] = model(recorded["images"]).contiguous()
    save_file(recorded, output_directory / OUTPUTS_FILE_NAME)


if __name__ == "__main__":
    write_fixtures()
