"""The rules for a stage, checked on every stage in `STAGE_REGISTRY`."""

import copy
import logging
import math
from itertools import cycle

import pytest
import torch

import patchguide
from patchguide import Decision, explain
from patchguide.network.registry import STAGE_REGISTRY
from tests.helpers import DEVICES, NEEDS_CUDA, make_striped_dataset
from tests.stage_cases import (
    CASES,
    OperationRecorder,
    add_color,
    assert_rows_close,
    create_model,
    disable_kernels,
    format_config,
    make_training_set,
    set_batch_size,
)

EXPORT_EXEMPT_STAGES = {("encoder", "histogram"), ("classifier", "nearest")}
"""Their shapes depend on the data."""
for_each_stage = pytest.mark.parametrize("case", CASES, ids=lambda case: format_config(case[1]))
_fitted_models = {}


def get_fitted_model(case, device="cpu"):
    key = (str(case), device)
    if key not in _fitted_models:
        _fitted_models[key] = create_model(case).to(device).fit(*make_training_set())
    return _fitted_models[key]


def combine_export_cases():
    """Cover every stage that is not exempt with few models, because an export takes seconds."""
    cases = [case for case in CASES if (case[0], case[1]["name"]) not in EXPORT_EXEMPT_STAGES]
    columns = [[case for case in cases if case[0] == stage_type] for stage_type in STAGE_REGISTRY]
    rows = zip(range(max(map(len, columns))), *map(cycle, columns), strict=False)
    return [row[1:] for row in rows]


@for_each_stage
def test_forward_raises_when_not_fitted(case):
    unfitted, partly_fitted = create_model(case), copy.deepcopy(get_fitted_model(case))
    if case[0] == "branch":
        partly_fitted.network.branches["extra"] = stage = unfitted.extra_branches["extra"]
    else:
        setattr(partly_fitted, case[0], stage := getattr(unfitted, case[0]))
    has_fitted_state = any(buffer.numel() == 0 for buffer in stage.buffers())
    for model in [unfitted, partly_fitted] if has_fitted_state else [unfitted]:
        with pytest.raises(RuntimeError, match="not fitted"):
            model(make_training_set()[0][:2])


@for_each_stage
@pytest.mark.parametrize("device", DEVICES)
def test_fit_is_deterministic_and_preserves_global_state(case, device):
    expected_model = get_fitted_model(case, device)
    images, labels = make_training_set()
    state = torch.get_rng_state(), torch.get_num_threads(), list(logging.root.handlers)
    model = create_model(case).to(device).fit(images, labels)
    assert torch.equal(model(images), expected_model(images))
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1:] == (torch.get_num_threads(), logging.root.handlers)


@for_each_stage
@pytest.mark.parametrize("device", DEVICES)
def test_output_is_batch_invariant(case, device):
    model, images = get_fitted_model(case, device), make_training_set()[0][:9]
    embeddings = torch.cat([model.encode([image]).to_dense() for image in images])
    assert_rows_close(embeddings, model.encode(images))
    assert_rows_close(model(images[::-1]).flip(0), model(images))


@for_each_stage
@pytest.mark.parametrize("device", DEVICES)
def test_state_dict_and_checkpoint_restore_model_exactly(case, device, tmp_path):
    model, images = get_fitted_model(case, device), make_training_set()[0][:6]
    from_state_dict = create_model(case).to(device)
    from_state_dict.load_state_dict(model.state_dict())
    patchguide.save(model, tmp_path / "model.safetensors")
    for restored in (from_state_dict, patchguide.load(tmp_path / "model.safetensors").to(device)):
        assert torch.equal(restored(images), model(images))
        assert restored.classes == model.classes


@for_each_stage
def test_flat_and_tiny_images_get_finite_scores(case):
    images = [torch.zeros(1, 64, 64), torch.full((3, 1, 1), 0.5), torch.rand(1, 3, 200)]
    assert get_fitted_model(case)(images).isfinite().all()


@for_each_stage
@pytest.mark.parametrize("channel_count", [1, 3])
def test_output_spec_is_exact_before_fit(case, channel_count):
    spec = create_model(case).network.branches.get_output_spec(channel_count)
    images, labels = make_training_set()
    if channel_count == 1:
        model = get_fitted_model(case)
    else:
        images = [add_color(image) for image in images[:6]]
        model = create_model(case).fit(images, labels[:6])
    embeddings = model.encode(images[:3]).to_dense()
    assert embeddings.shape == (3, spec.length)
    is_normalized = torch.allclose(embeddings.sum(1), torch.ones(3)) and embeddings.min() >= 0
    assert spec.is_distribution == bool(is_normalized)
    if spec.grid is not None:
        assert math.prod(spec.grid) == spec.length
        assert model.encode(images[:1]).is_sparse


@for_each_stage
def test_tensors_are_created_on_the_input_device(case, monkeypatch):
    set_batch_size(monkeypatch, 64)
    model, (images, labels) = create_model(case), make_training_set()
    # A tensor that is created without a device lands on the meta device.
    with torch.device("meta"), OperationRecorder() as recorder:
        model.fit(images, labels)(images)
    assert recorder.device_types == {"cpu"}


@for_each_stage
def test_kernels_match_references_through_the_model(case, monkeypatch):
    model, images = get_fitted_model(case), make_training_set()[0]
    embeddings = model.encode(images)
    disable_kernels(monkeypatch)
    assert_rows_close(embeddings, model.encode(images))


@for_each_stage
def test_operation_count_is_independent_of_batch_size(case, monkeypatch):
    network, pair = get_fitted_model(case).network, torch.stack(make_training_set()[0][:2])
    disable_kernels(monkeypatch)
    results = []
    # The first call fills caches.
    for batch_size in (2, 8, 32):
        images = network.preparation(pair.repeat(batch_size // 2, 1, 1, 1))
        with OperationRecorder() as recorder:
            network.encode_prepared(images)
        synchronizations = [n for n in recorder.names if "_local_scalar" in n or "nonzero" in n]
        results.append((len(recorder.names), synchronizations))
    assert results[1] == results[2]


@pytest.mark.parametrize(
    "cases",
    # `pixels` takes another code path on the default `dense` sampler's grid.
    [*combine_export_cases(), [("encoder", {"name": "mean"})]],
    ids=lambda cases: "-".join(config["name"] for _, config in cases),
)
def test_exported_network_matches_model(cases):
    model, (images, labels) = create_model(*cases), make_striped_dataset(4)
    model.symmetry = "flip" if len(cases) == 1 else "none"
    model.decision = Decision(1, threshold=0.3)
    model.fit(images, labels)
    example, unseen = torch.stack(images[:3]), torch.stack(make_striped_dataset(1)[0][::-1])
    program = torch.export.export(model.network, (example,))
    assert_rows_close(program.module()(unseen), model(unseen))


@for_each_stage
@NEEDS_CUDA
def test_model_moves_between_cpu_and_cuda(case):
    images = make_training_set()[0]
    for source, target in [("cpu", "cuda"), ("cuda", "cpu")]:
        model = get_fitted_model(case, source)
        moved = copy.deepcopy(model).to(target)
        assert_rows_close(moved.encode(images), model.encode(images))
        assert moved(images).device.type == target


@for_each_stage
@NEEDS_CUDA
def test_attribution_on_cuda_matches_cpu(case):
    model, images = get_fitted_model(case), make_training_set()[0][:3]
    results = [explain(each, images, [0, 1, 2]) for each in (model, copy.deepcopy(model).cuda())]
    for expected, actual in zip(*results, strict=True):
        assert_rows_close(actual.image.flatten(1), expected.image.flatten(1))
        if expected.votes is not None:
            assert_rows_close(actual.map().view(1, -1), expected.map().view(1, -1))
