import pytest
import torch
import torch.nn.functional as F

from patchguide.encoders import VLAD, Fisher
from patchguide.network.registry import build_stage
from patchguide.structures.features import Features
from tests.stage_cases import CASES, format_config

ENCODER_CONFIGS = [config for stage_type, config in CASES if stage_type == "encoder"]


@pytest.mark.parametrize(
    "config", [*ENCODER_CONFIGS, {"name": "vlad", "words": 4, "soft": True}], ids=format_config
)
def test_gradient_by_patch_weights_matches_finite_differences(config):
    values, positions = torch.randn(20, 30, 3), torch.rand(20, 30, 2)
    encoder = build_stage("encoder", config)
    encoder.fit(Features(values, torch.ones(20, 30), lambda _: (positions, None))).double()

    def encode_weighted(weights):
        features = Features(values[:1].double(), weights, lambda _: (positions[:1].double(), None))
        embeddings = encoder(features).to_dense()
        return embeddings @ torch.arange(embeddings.shape[1]).double().sin()

    weights = (0.5 + torch.rand(1, 30)).double().requires_grad_()
    assert torch.autograd.gradcheck(encode_weighted, weights)
    assert torch.autograd.grad(encode_weighted(weights), weights)[0].abs().max() > 1e-3


@pytest.mark.parametrize(
    "encoder", [Fisher(4), VLAD(4), VLAD(4, soft=True)], ids=["fisher", "vlad", "soft_vlad"]
)
def test_trainable_encoder_learns_by_gradient_descent(encoder):
    labels = torch.arange(40) % 2
    features = torch.randn(40, 30, 5) + 0.3 * labels[:, None, None]
    encoder.fit(features).trainable()
    head = torch.nn.Linear(encoder(features).shape[1], 2).requires_grad_(False)
    optimizer, losses = torch.optim.Adam(encoder.parameters(), 0.05), []
    for _ in range(100):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(10 * head(encoder(features)), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]
    restored = type(encoder)(**encoder.get_config())
    restored.load_state_dict(encoder.state_dict())
    assert torch.allclose(restored(features), encoder(features), atol=1e-5)
    assert not list(encoder.fit(features).parameters())
