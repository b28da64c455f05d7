"""The default model's network as a plain torch module."""

import pytest
import torch

from patchguide import Model, default_stages
from patchguide.classifiers import SVM
from patchguide.descriptors import Sift
from patchguide.encoders import VLAD, Fisher
from patchguide.samplers import Even
from tests.helpers import DEVICES, make_noise_image, make_striped_dataset
from tests.stage_cases import OperationRecorder, add_color, assert_rows_close, disable_kernels


def make_uint8_batch(images_per_class):
    images, labels = make_striped_dataset(images_per_class)
    return (255 * torch.stack([add_color(image) for image in images])).byte(), labels


@pytest.fixture(scope="module")
def default_model():
    torch.manual_seed(0)
    return Model(**default_stages(), symmetry="dihedral").fit(*make_uint8_batch(4))


def test_default_network_exports_with_dynamic_batch_size(default_model):
    images = make_uint8_batch(3)[0]
    dynamic_shapes = [{0: torch.export.Dim("batch_size")}]
    program = torch.export.export(
        default_model.network, (images[:2],), dynamic_shapes=dynamic_shapes
    )
    module = program.module()
    for batch in (images[2:3], images[2:]):
        assert_rows_close(module(batch), default_model(batch))


def test_default_network_compiles_without_graph_breaks(default_model):
    images = make_uint8_batch(1)[0]
    compiled = torch.compile(default_model.network, fullgraph=True, backend="eager")
    assert_rows_close(compiled(images), default_model(images))


def test_default_network_has_constant_operation_count_and_no_host_wait(default_model, monkeypatch):
    images = make_uint8_batch(11)[0]
    disable_kernels(monkeypatch)
    operation_counts = []
    # The first call fills caches.
    for batch_size in (2, 4, 32):
        with torch.no_grad(), OperationRecorder() as recorder:
            default_model.network(images[:batch_size])
        operation_counts.append(len(recorder.names))
        waits = ("_local_scalar_dense", "nonzero", "unique")
        assert not [name for name in recorder.names if any(wait in name for wait in waits)]
    assert operation_counts[1] == operation_counts[2] > 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("encoder_class", [Fisher, VLAD])
def test_image_gradient_is_finite_and_nonzero(encoder_class, device):
    encoder = encoder_class(4, position="absolute")
    model = Model(Even(100), Sift(16, appearance=True), encoder, SVM(), mirror=True).to(device)
    images = torch.stack([make_noise_image(64, 64), torch.full((1, 64, 64), 0.5)]).to(device)
    images[0, :, :40, :40] = 0.5
    model.fit(*make_striped_dataset())(images.requires_grad_())[:, 0].sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad[0].any()
