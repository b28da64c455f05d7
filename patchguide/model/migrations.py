"""Conversion of the header and tensors of an earlier model format to the current one."""

from typing import Any

import torch
from torch import Tensor

from patchguide.classifiers import Nearest
from patchguide.classifiers.kernel_machine import KernelMachine
from patchguide.encoders import VLAD, Fisher, Histogram
from patchguide.encoders.codebook import CodebookEncoder
from patchguide.errors import InputError
from patchguide.model.model import STATISTICS_BRANCH
from patchguide.network.registry import STAGE_TYPES, build_stage
from patchguide.network.union import MAIN_BRANCH
from patchguide.ops.color import LUMA_WEIGHTS
from patchguide.samplers import Guided, SaliencyMap
from patchguide.samplers.resampling import Resampler
from patchguide.structures.module import ATTRIBUTES_KEY, FittableModule, encode_attributes

_STORE_NAMES = {
    "values": "values",
    "bins": "active_columns",
    "columns": "column_indices",
    "starts": "row_offsets",
}
VERSION_1_RENAMES: dict[type, dict[str, str]] = {
    FittableModule: {
        "pca.axes": "pca.principal_components",
        "pca.variances": "pca.explained_variance",
        "kmeans.centres": "kmeans.cluster_centers",
    },
    Guided: {
        "whitening": "precision_cholesky",
        "evidence": "cluster_informativeness",
        "exponents": "feature_weights",
    },
    Resampler: {"scoring": "word_scores", "waits": "exponential_noise"},
    SaliencyMap: {
        "forest.dimensions": "forest.split_features",
        "forest.branches": "forest.child_nodes",
        "forest.shares": "forest.leaf_probabilities",
    },
    CodebookEncoder: {"summary_weight": "global_feature_weight"},
    Fisher: {"mixture.passive": "mixture.ignored_dimension_mask"},
    Histogram: {"low": "lower_edges", "width": "bin_widths"},
    KernelMachine: {
        "coefficients": "dual_coefficients",
        "norms": "squared_norms",
        **{f"rows.{old}": f"support_vectors.{new}" for old, new in _STORE_NAMES.items()},
    },
    Nearest: {
        "norms": "squared_norms",
        **{f"rows.{old}": f"references.{new}" for old, new in _STORE_NAMES.items()},
    },
}
"""Renamed buffers by the class that owns them, so that a user's own buffers keep their names."""
VERSION_1_DTYPES = {
    torch.bool: "mirrors preparation.from_bytes classifier.rooted encoder.mixture.passive",
    torch.int32: "classifier.rows.columns classifier.rows.starts",
    torch.int64: "preparation.channels preparation.working_size decision.index classifier.labels "
    "classifier.rows.bins sampler.forest.roots sampler.forest.dimensions sampler.forest.branches",
}
"""Every other tensor of a built-in stage is float32."""


def migrate_from_version_1(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the version 2 header and state dict of a version 1 file."""
    stages = {name: build_stage(name, header[name]) for name in STAGE_TYPES}
    _check_version_1_dtypes(tensors, stages)
    tensors = dict(tensors)
    state = _extract_attributes(header, tensors, isinstance(stages["classifier"], KernelMachine))
    config = {key: header[key] for key in (*STAGE_TYPES, "preparation", "decision")}
    config |= header["model"]

    # Version 1 appended the mean color and the extrema inside the encoder.
    encoder, has_extrema = stages["encoder"], "encoder.excess.starts" in tensors
    has_color = (
        isinstance(encoder, Fisher | VLAD) and stages["descriptor"].get_color_dimension() > 0
    )
    if has_extrema or has_color:
        branch = {"extrema": has_extrema, "mean_color": has_color, "position": encoder.position}
        config["extra_branches"] = {STATISTICS_BRANCH: {"name": "image_statistics", **branch}}
        prefix, empty = f"network.branches.{STATISTICS_BRANCH}.", torch.empty(0, device="cpu")
        state[prefix + "thresholds"] = tensors.pop("encoder.excess.starts", empty)
        state[prefix + "scales"] = tensors.pop("encoder.excess.spreads", empty)
        state[prefix + "global_feature_weight"] = tensors["encoder.summary_weight"]

    state["training_digests"] = torch.empty(0, device="cpu")
    state["network.classifier.inverse_temperature"] = tensors.pop("classifier.scale")
    state["network.classifier.class_biases"] = tensors.pop("classifier.offsets")
    for key, tensor in tensors.items():
        stage_type, _, name = key.partition(".")
        for stage_class, renames in VERSION_1_RENAMES.items():
            name = renames.get(name, name) if isinstance(stages[stage_type], stage_class) else name
        parent = "network" if stage_type == "classifier" else f"network.branches.{MAIN_BRANCH}"
        state[f"{parent}.{stage_type}.{name}"] = tensor
    for stage_type, stage in stages.items():
        for name in stage.state_dict():
            if name.endswith(("pca.symmetry_indices", "pca.symmetry_signs")):
                state[f"network.branches.{MAIN_BRANCH}.{stage_type}.{name}"] = torch.empty(
                    0, device="cpu"
                )
    return {"format_version": 2, "classes": header["classes"], "config": config}, state


def _extract_attributes(
    header: dict[str, Any], tensors: dict[str, Tensor], is_kernel_machine: bool
) -> dict[str, Tensor]:
    """Remove the buffers that are now Python attributes, and return their state dict entries."""

    def pop_value(key: str) -> Any:
        tensor = tensors.pop(key)
        return tensor.tolist() if tensor.numel() else None

    classifier = {"applies_sqrt": pop_value("classifier.rooted")}
    if is_kernel_machine:
        classifier["best_parameters"] = pop_value("classifier.chosen")
    attributes_by_prefix: dict[str, dict[str, Any]] = {
        "": {"classes": header["classes"]},
        "network.": {"symmetry": "flip" if pop_value("mirrors") else "none"},
        "network.classifier.": classifier,
        "network.decision.": {
            "positive_index": pop_value("decision.index"),
            "logit_threshold": pop_value("decision.limit"),
        },
        "network.preparation.": {
            "intensity_range": [
                *pop_value("preparation.value_range"),
                *pop_value("preparation.full_range"),
                pop_value("preparation.least_peak"),
                pop_value("preparation.from_bytes"),
            ],
            "gray_weights": LUMA_WEIGHTS,
            "channel_count": pop_value("preparation.channels"),
            "target_size": pop_value("preparation.working_size"),
        },
    }
    return {
        prefix + ATTRIBUTES_KEY: encode_attributes(attributes)
        for prefix, attributes in attributes_by_prefix.items()
    }


def _check_version_1_dtypes(tensors: dict[str, Tensor], stages: dict[str, Any]) -> None:
    """The version 1 checksum does not cover the dtypes."""
    dtypes = {key: dtype for dtype, keys in VERSION_1_DTYPES.items() for key in keys.split()}
    for key, tensor in tensors.items():
        stage = stages.get(key.partition(".")[0])
        is_built_in = stage is None or type(stage).__module__.startswith("patchguide.")
        if is_built_in and tensor.numel() and tensor.dtype != dtypes.get(key, torch.float32):
            raise InputError(f"the file is damaged: the tensor {key} has dtype {tensor.dtype}")
