"""A small model for every registered stage, and tools to observe how a model computes."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from patchguide import Model
from patchguide.network.registry import STAGE_REGISTRY, STAGE_TYPES, build_stage
from tests.backbones import TINY_CNN
from tests.helpers import make_noise_image, make_striped_dataset

DEFAULT_STAGE_CONFIGS = {
    "sampler": {"name": "dense", "sizes": [12, 20], "step": 3},
    "descriptor": {"name": "pixels", "components": 4, "samples": 2000},
    "encoder": {"name": "histogram", "bins": 3, "position": "none"},
    "classifier": {"name": "svm"},
}
SMALL_ARGUMENTS = {
    "dense": {"step": 3},
    "backbone": {"model": TINY_CNN, "size": 64, "levels": 2, "components": 4},
    "guided": {"patches": 100, "clusters": 10},
    "guided_plus": {"patches": 100, "clusters": 10},
    "pmi": {"patches": 100, "words": 16},
    "context": {"patches": 100, "words": 16},
    "saliency_map": {"patches": 100, "trees": 3, "rounds": 2},
    "sift": {"components": 4},
    "kornia_sift": {"components": 4, "cell_sizes": [3, 6]},
    "texture": {"components": 2, "side": 4, "samples": 2000},
    "words": {"words": 40, "samples": 2000},
    "vlad": {"words": 8, "samples": 2000},
    "fisher": {"gaussians": 8, "samples": 2000},
    "crops": {"side": 8, "components": 4},
    "patches": {
        "sampler": {"name": "even", "patches": 50},
        "descriptor": {"name": "sift", "components": 4},
        "encoder": {"name": "vlad", "words": 4},
        "weight": 0.5,
    },
}
VARIANTS = [
    ("descriptor", {"name": "sift", "components": 2, "appearance": True}),
    ("encoder", {"name": "histogram", "bins": 3, "position": "relative"}),
    ("encoder", {"name": "words", "words": 20, "soft": True, "pyramid": 2}),
    ("encoder", {"name": "fisher", "gaussians": 4, "position": "relative", "pyramid": 2}),
    ("encoder", {"name": "fisher", "gaussians": 4, "extremes": True}),
    ("classifier", {"name": "svm", "kernel": "rbf"}),
    ("classifier", {"name": "svm", "kernel": "poly"}),
    ("classifier", {"name": "nearest", "distance": "hdm"}),
    ("classifier", {"name": "nearest", "distance": "euclidean"}),
    # Without a sampler, a branch uses the first branch's patches.
    ("branch", {"name": "patches", "descriptor": {"name": "sift"}, "encoder": {"name": "mean"}}),
]
CASES = [
    (stage_type, {"name": name, **SMALL_ARGUMENTS.get(name, {})})
    for stage_type, stages in STAGE_REGISTRY.items()
    for name in stages
] + VARIANTS
"""Pairs of a stage type and a config."""
IMAGE_SHAPES = ((64, 64), (49, 83), (80, 51))


def format_config(config):
    """Join the values of a nested stage config into a test ID."""
    values = config.values()
    return "-".join(format_config(v) if isinstance(v, dict) else str(v) for v in values)


def create_model(*cases):
    """Return an unfitted model of `DEFAULT_STAGE_CONFIGS`, with the stages of `cases` instead."""
    configs = DEFAULT_STAGE_CONFIGS | dict(cases)
    if configs["descriptor"]["name"] == "backbone" and "encoder" not in dict(cases):
        configs["encoder"] = {"name": "fisher", **SMALL_ARGUMENTS["fisher"]}
    stages = {name: build_stage(name, configs[name]) for name in STAGE_TYPES}
    branches = {"extra": build_stage("branch", configs["branch"])} if "branch" in configs else {}
    return Model(**stages, extra_branches=branches)


def make_training_set():
    """Return the same 18 grayscale images of three shapes at every call, and their labels."""
    torch.manual_seed(0)
    return make_striped_dataset(6, shapes=IMAGE_SHAPES)


def add_color(image):
    return image * (0.7 + 0.3 * make_noise_image(*image.shape[1:], 3))


def assert_rows_close(actual, expected, tolerance=0.02):
    """Compare each row's relative error. By default, rounding may move a few patches' bins."""
    actual, expected = actual.to_dense().cpu(), expected.to_dense().cpu()
    assert actual.shape == expected.shape
    assert ((actual - expected).norm(dim=1) <= tolerance * expected.norm(dim=1)).all()


def disable_kernels(monkeypatch):
    """Run the torch references, with the chunk sizes of an accelerator."""
    monkeypatch.setattr("patchguide.ops.dispatch.can_use_kernel", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


def set_batch_size(monkeypatch, batch_size):
    """Fix the batch size. A single batch runs on the calling thread, where torch's modes apply."""
    monkeypatch.setattr("patchguide.engine.loading.estimate_batch_size", lambda *_: batch_size)


class OperationRecorder(TorchDispatchMode):
    """Records each operation's name, and the dtypes and device types of its results."""

    def __init__(self):
        super().__init__()
        self.names, self.dtypes, self.device_types = [], set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.names.append(str(operation))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.dtypes.add(tensor.dtype)
                self.device_types.add(tensor.device.type)
        return result
