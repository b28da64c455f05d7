"""Accuracy on synthetic and rearranged images. Nothing here is timed."""

import math
from pathlib import Path
from statistics import mean

import torch
import torch.nn.functional as F
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from sklearn.metrics import balanced_accuracy_score

from benchmarks.common import (
    TRAIN_COUNT_BY_DATASET,
    Table,
    create_argument_parser,
    load_dataset,
    print_table,
)
from patchguide import Model, explain
from patchguide.cli.config import create_model_config
from patchguide.cli.defaults import CONFIG_DIRECTORY, register_defaults
from patchguide.cli.devices import resolve_device
from patchguide.data.splits import Splitter
from patchguide.model.config import build_model
from patchguide.ops.color import to_float, to_grayscale
from tests.helpers import insert_pattern, make_noise_image, make_pattern, make_striped_image

SPLIT_COUNT = 10
DEFECT_WIDTHS = (32, 24, 16, 12, 8, 6, 4, 3)


def create_model(*overrides: str) -> Model:
    """Build the model that `train.py` would with `overrides`."""
    register_defaults("train")
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = OmegaConf.to_container(compose("train", list(overrides)))
    return build_model(create_model_config(config)).to(resolve_device(config["device"]))


def measure_accuracy(
    images: list, labels: list, *overrides: str, train: float = 0.5, repeats: int = 1
) -> float:
    """Return the mean class accuracy. `train` and `repeats` are those of `Splitter`."""
    accuracies = []
    splits = Splitter(train, repeats).create_splits(labels, range(len(labels)), 0)
    for train_indices, test_indices in splits:
        model = create_model(*overrides)
        model.fit([images[i] for i in train_indices], [labels[i] for i in train_indices])
        predicted_indices = model([images[i] for i in test_indices]).argmax(1).tolist()
        predictions = [model.classes[index] for index in predicted_indices]
        accuracies.append(balanced_accuracy_score([labels[i] for i in test_indices], predictions))
    return mean(accuracies)


def make_texture(defect_width: int = 0) -> torch.Tensor:
    """Return a random 512 × 512 texture, with a dark disk of `defect_width` pixels."""
    image = 0.3 + 0.25 * make_noise_image(512, 512, stride=6)
    image = image + 0.25 * make_noise_image(512, 512, stride=40)
    if defect_width:
        y, x = torch.meshgrid(*[torch.linspace(-1, 1, defect_width)] * 2, indexing="ij")
        image = image * insert_pattern(torch.ones_like(image), 1 - 0.6 * (x.hypot(y) < 1)[None])[0]
    return (image * 255).byte()


def run_defect_study(_: Path, device_override: str) -> Table:
    """Classify 900 normal and 40 defective textures, down to the smallest detected defect."""
    normal_images, labels = [make_texture() for _ in range(900)], [0] * 900 + [1] * 40
    rows: Table = [["data.size", *DEFECT_WIDTHS]]
    for size in (128, 256, 512):
        rows.append([size] + ["-"] * len(DEFECT_WIDTHS))
        for column, width in enumerate(DEFECT_WIDTHS, 1):
            images = normal_images + [make_texture(width) for _ in range(40)]
            accuracy = measure_accuracy(images, labels, f"data.size={size}", device_override)
            rows[-1][column] = f"{accuracy:.0%}"
            if accuracy < 0.8:
                break
    return rows


def run_position_study(data_directory: Path, device_override: str) -> Table:
    """Classify small objects on a plain background, and textures that differ only in layout."""
    objects, class_names = load_dataset(data_directory / "objects")
    background = torch.full((1, 256, 256), 0.5)

    def downscale_image(image: torch.Tensor) -> torch.Tensor:
        factor, gray = 112 / max(image.shape), to_grayscale(to_float(image))
        return F.interpolate(gray[None], None, factor, "bilinear", antialias=True)[0]

    def center_image(image: torch.Tensor) -> torch.Tensor:
        margins = [(256 - length) / 2 for length in image.shape[:0:-1]]
        padding = [rounding(m) for m in margins for rounding in (math.floor, math.ceil)]
        return F.pad(image, padding, value=0.5)

    def make_layout(label: int) -> torch.Tensor:
        top, bottom = make_striped_image(label, 16, 40), make_striped_image(1 - label, 16, 40)
        pattern = torch.cat([top, torch.full((1, 16, 40), 0.5), bottom], 1)
        return insert_pattern(background, pattern)[0]

    objects, layout_labels = [downscale_image(image) for image in objects], [0, 1] * 60
    # Each task is the images, the labels and any overrides.
    tasks = [
        ([center_image(image) for image in objects], class_names),
        ([insert_pattern(background, image)[0] for image in objects], class_names),
        # Patches that span both textures would reveal their layout without any position.
        ([make_layout(label) for label in layout_labels], layout_labels, "sampler.sizes=[12,16]"),
    ]
    rows: Table = [["encoder.position", "centered", "at random", "layout only"]]
    for position in ("none", "absolute", "relative"):
        overrides = f"encoder.position={position}", "extra_branches=null", device_override
        accuracies = [measure_accuracy(*task, *overrides, repeats=SPLIT_COUNT) for task in tasks]
        rows.append([position, *(f"{accuracy:.1%}" for accuracy in accuracies)])
    return rows


def run_guidance_study(data_directory: Path, device_override: str) -> Table:
    """Compare guided patches with more evenly spread ones of the same sizes."""
    datasets = {name: load_dataset(data_directory / name) for name in TRAIN_COUNT_BY_DATASET}
    samplers = [("even", 400), ("even", 1000), ("guided_plus", 250), ("guided_plus", 400)]
    rows: Table = [["", *datasets, "mean"]]
    for sampler, patch_count in samplers:
        overrides = (
            f"sampler={sampler}",
            f"sampler.patches={patch_count}",
            "sampler.sizes=[16,24,32,48,64,96]",
            "data.grayscale=true",
            "extra_branches=null",
            device_override,
        )
        accuracies = [
            measure_accuracy(*datasets[name], *overrides, train=train_count, repeats=SPLIT_COUNT)
            for name, train_count in TRAIN_COUNT_BY_DATASET.items()
        ]
        accuracies.append(mean(accuracies))
        rows.append([f"{sampler}, {patch_count}", *(f"{value:.1%}" for value in accuracies)])
    return rows


def run_attribution_study(data_directory: Path, device_override: str) -> Table:
    """Insert one of three patterns, on 2.6% of the area, into each of 300 scenes, and locate it."""
    scenes = load_dataset(data_directory / "scenes")[0]
    scenes = [image for image in scenes if image.shape == (1, 256, 256)]
    labels = [index % 3 for index in range(300)]
    pairs = [
        insert_pattern(to_float(scenes[index]), make_pattern(label, 41))
        for index, label in zip(torch.randperm(len(scenes)), labels, strict=False)
    ]
    images, masks = zip(*pairs, strict=True)
    rows: Table = [["", "accuracy", "peak on the pattern"]]
    for experiment in ("default", "bai2012", "deselaers2006"):
        model = create_model(f"experiment={experiment}", device_override)
        attributions = explain(model.fit(images[:150], labels[:150]), images[150:])
        hits = [
            float(mask.flatten()[F.interpolate(attribution.map()[None, None], 256).argmax().cpu()])
            for attribution, label, mask in zip(
                attributions, labels[150:], masks[150:], strict=True
            )
            if attribution.target == label
        ]
        rows.append([experiment, f"{len(hits) / 150:.1%}", f"{mean(hits):.1%}"])
    return rows


STUDIES = {
    "flaws": run_defect_study,
    "marks": run_attribution_study,
    "positions": run_position_study,
    "savings": run_guidance_study,
}


@torch.no_grad()
def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("study", choices=STUDIES)
    options = parser.parse_args()
    torch.manual_seed(0)
    print_table(STUDIES[options.study](options.data, f"device={options.device}"))


if __name__ == "__main__":
    main()
