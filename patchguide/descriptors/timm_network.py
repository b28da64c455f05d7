"""A frozen timm network that returns several feature maps and its pooled output from one pass."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from patchguide.errors import InputError
from patchguide.structures.module import FittableModule

SAVED_PREFIX = "saved:"
"""Marks an architecture whose weights are in a state dict, so that it never names a directory."""


class TimmNetwork(FittableModule):
    """Maps images (B, 3, size, size) in [0, 1] to `map_count` maps and the pooled output.

    The constructor only finds the shapes. The weights come from `load_weights`, or from a state
    dict, which needs neither `source` nor a download.

    Args:
        source: a timm model name, or a directory with timm's `config.json` and weights.
        size: the input size in pixels.
        map_count: the number of feature maps: a CNN's last stages, or evenly spaced ViT blocks.

    Attributes:
        name: `source` if it is a name, and otherwise the directory's architecture.
        output_dimension: the length of the pooled output.
    """

    model: Any
    pixel_mean: Tensor
    pixel_std: Tensor
    model_arguments: dict[str, Any] | None
    """timm's keyword arguments for the architecture, from a directory's `config.json`."""

    def __init__(self, source: str, size: int, map_count: int) -> None:
        super().__init__("pixel_mean", "pixel_std")
        self.register_fitted_attributes("model_arguments")
        self.source, self.size, self.map_count = source, size, map_count
        self.name, self._source_arguments, self._timm_name = _resolve_source(source)
        self._create_model(self.name, self._source_arguments, device="meta")
        self.register_module("model", None)

    def load_weights(self) -> None:
        """Download or read the pretrained weights, unless they are loaded."""
        if self.model is not None:
            return
        if self.source.startswith(SAVED_PREFIX):
            raise InputError(f"the backbone {self.source} has its weights only in a model file")
        model = self._create_model(self._timm_name, self._source_arguments, pretrained=True)
        try:
            model(torch.zeros(1, 3, self.size, self.size, device="cpu"))
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"the backbone {self.source} does not take 3 channels at size={self.size}: "
                f"{_summarize_error(error)}"
            ) from None
        self.model, self.model_arguments = model.to(self.pixel_mean.device), self._source_arguments
        self.pixel_mean, self.pixel_std = (
            self.pixel_mean.new_tensor(model.pretrained_cfg[key])[:, None, None]
            for key in ("mean", "std")
        )

    def train(self, mode: bool = True) -> "TimmNetwork":
        # Batch normalization must never learn from the images.
        return super().train(False)

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the maps (B, C, H, W) and the pooled output (B, D), all in float32."""
        self.check_fitted()
        inputs = ((pixels - self.pixel_mean) / self.pixel_std).to(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.float16, enabled=pixels.is_cuda):
            if hasattr(self.model, "forward_intermediates"):
                final, maps = self.model.forward_intermediates(inputs, indices=self._map_indices)
                output = self.model.forward_head(final, pre_logits=True)
            else:
                maps = self.model(inputs)
                output, maps = maps[-1].mean((2, 3)), [maps[i] for i in self._map_indices]
        return [each.float() for each in maps], output.float()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:  # type: ignore[override]
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        if self.model_arguments is not None:
            model = self._create_model(self.name, self.model_arguments)
            self.model = model.to(self.pixel_mean.device)

    def _create_model(
        self, name: str, arguments: dict[str, Any], pretrained: bool = False, device: str = "cpu"
    ) -> Any:
        """Build the timm model, and record the shapes of its outputs."""
        import timm

        config = timm.get_pretrained_cfg(self.name)
        options = {**arguments, "pretrained": pretrained, "num_classes": 0}
        if config and config.fixed_input_size:
            options["img_size"] = self.size
        # These would make timm read a file that a model file names.
        options |= {"checkpoint_path": None, "pretrained_cfg": None, "pretrained_cfg_overlay": None}
        if pretrained and name == self.name and config and config.hf_hub_id:
            options["pretrained_cfg_overlay"] = _find_cached_weights(config.hf_hub_id)
        try:
            with torch.random.fork_rng(devices=[]), torch.device(device):
                model: Any = timm.create_model(name, **options)
                stages = list(model.feature_info)
                self.output_dimension = getattr(model, "head_hidden_size", model.num_features)
                if not hasattr(model, "forward_intermediates"):
                    model = timm.create_model(name, features_only=True, **options)
                    stages = list(model.feature_info)
                    self.output_dimension = stages[-1]["num_chs"]
        # timm and the hub client raise many unrelated types.
        except Exception as error:
            reason = _summarize_error(error)
            action = "load the weights of" if pretrained else "read feature maps from"
            raise InputError(f"cannot {action} the backbone {self.source}: {reason}") from None
        self._map_indices = _select_maps([s["reduction"] for s in stages], self.map_count)
        return model.eval().requires_grad_(False)


def _resolve_source(source: str) -> tuple[str, dict[str, Any], str]:
    """Return the architecture's name, its keyword arguments, and timm's name for the weights."""
    if find_spec("timm") is None:
        raise InputError("a backbone requires the extra pretrained: pip install timm")
    import timm

    directory = Path(source).expanduser()
    name, arguments, timm_name = source.removeprefix(SAVED_PREFIX), {}, source
    if name == source and (config_path := directory / "config.json").is_file():
        try:
            config = json.loads(config_path.read_bytes())
            name, arguments = config["architecture"], dict(config.get("model_args") or {})
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{config_path}: not a timm config with an architecture") from None
        timm_name = f"local-dir:{directory}"
    if not timm.is_model(name):
        raise InputError(
            f"the backbone {name} is neither a timm model name nor a directory with config.json"
        )
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"the backbone {name} does not exist: {error}") from None
    return name, arguments, timm_name


def _find_cached_weights(repository: str) -> dict[str, Any] | None:
    """Point timm at an earlier download, so that each fold and job needs no request to the hub."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, "model.safetensors")
    return {"file": path, "custom_load": False} if isinstance(path, str) else None


def _summarize_error(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]


def _select_maps(reductions: list[int], count: int) -> list[int]:
    """Return the indices of `count` maps. A network with fewer maps is rejected."""
    if len(reductions) < count:
        raise InputError(f"levels must be at most {len(reductions)} for this backbone, got {count}")
    if len(reductions) > len(set(reductions)) + count:
        return [len(reductions) * level // count - 1 for level in range(1, count + 1)]
    return list(range(len(reductions)))[-count:]
