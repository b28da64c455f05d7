"""Small timm networks with seeded random weights, so that no test downloads any."""

import json

import timm
import torch
from safetensors.torch import save_file

TINY_CNN = "seeded_tiny_cnn"


@timm.models.register_model
def seeded_tiny_cnn(**_):
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=0, zero_init_last=False)


def write_backbone(directory, architecture, **arguments):
    """Save a random network in the layout of timm's hub, and return it."""
    network = timm.create_model(architecture, **arguments).eval()
    directory.mkdir(parents=True)
    save_file(network.state_dict(), directory / "model.safetensors")
    config = {
        "architecture": architecture,
        "model_args": arguments,
        "pretrained_cfg": network.pretrained_cfg,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return network
