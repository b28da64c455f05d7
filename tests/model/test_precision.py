"""Autocast, dtypes and devices."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

from patchguide import InputError, Model, default_stages, explain
from tests.helpers import DEVICES, create_small_model, make_striped_dataset
from tests.stage_cases import (
    OperationRecorder,
    add_color,
    assert_rows_close,
    create_model,
    disable_kernels,
    set_batch_size,
)


@pytest.fixture(scope="module")
def fitted_model():
    torch.manual_seed(0)
    return create_small_model().fit(*make_striped_dataset())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("create_unfitted", [create_small_model, create_model])
def test_autocast_changes_neither_fit_nor_scores(create_unfitted, device, monkeypatch):
    images, labels = make_striped_dataset()
    # A single batch runs on the thread that has autocast enabled, and several on worker threads.
    set_batch_size(monkeypatch, 64)
    expected = create_unfitted().to(device).fit(images, labels)(images)
    with torch.autocast(device, torch.bfloat16):
        model = create_unfitted().to(device).fit(images, labels)
        single_batch_scores = model(images)
        set_batch_size(monkeypatch, 4)
        multi_batch_scores = model(images)
    assert torch.equal(single_batch_scores, expected)
    assert_rows_close(multi_batch_scores, expected, 1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_unsupported_model_dtype_raises_and_preserves_model(dtype, fitted_model):
    model, images = copy.deepcopy(fitted_model), make_striped_dataset(1)[0]
    for module in (model, model.network):
        with pytest.raises(InputError, match=f"supports torch.float32, got {dtype}"):
            module.to(dtype)
    assert torch.equal(model(images), fitted_model(images))


@pytest.mark.parametrize(
    ("target", "message"), [(torch.complex64, "complex64"), ("meta", "on meta")], ids=str
)
def test_complex_and_meta_images_raise(target, message, fitted_model):
    images = torch.rand(4, 1, 64, 64).to(target)
    for function in (fitted_model, fitted_model.network, lambda x: explain(fitted_model, x)):
        with pytest.raises(InputError, match=f"real values.*{message}"):
            function(images)
    with pytest.raises(InputError, match=f"real values.*{message}"):
        create_small_model().fit(list(images), [0, 1] * 2)


def test_model_on_meta_device_raises(fitted_model):
    images, labels = make_striped_dataset(2)
    with pytest.raises(InputError, match=r"device must be one of .* got meta"):
        create_small_model().to("meta").fit(images, labels)
    with pytest.raises(InputError, match=r"device must be one of .* got meta"):
        copy.deepcopy(fitted_model).to("meta")(images)


def record_result_only(function):
    def wrapper(*arguments, **keywords):
        with _disable_current_modes():
            result = function(*arguments, **keywords)
        return result.clone()

    return wrapper


@pytest.mark.parametrize("use_kernels", [True, False])
def test_default_model_creates_no_float64_tensor(use_kernels, monkeypatch):
    """The `mps` device has no float64."""
    set_batch_size(monkeypatch, 64)
    # These compute their internal ranks in float64 except on `mps`, so only their results count.
    for name in ("quantile", "nanquantile"):
        monkeypatch.setattr(torch.Tensor, name, record_result_only(getattr(torch.Tensor, name)))
    if not use_kernels:
        disable_kernels(monkeypatch)
    images, labels = make_striped_dataset(shapes=[(64, 64), (90, 110)], images_per_class=5)
    images = [add_color(image) for image in images]
    with OperationRecorder() as recorder:
        model = Model(**default_stages(), mirror="auto").fit(images, labels)
        fit_operation_count = len(recorder.names)
        model(images)
    assert len(recorder.names) > fit_operation_count + 100
    assert torch.float32 in recorder.dtypes
    assert torch.float64 not in recorder.dtypes
