"""A model as one safetensors file: its state dict, and its config as JSON. Loading runs no code."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from patchguide.errors import InputError
from patchguide.files import write_atomically
from patchguide.model.config import build_model, get_model_config
from patchguide.model.migrations import migrate_from_version_1
from patchguide.model.model import Model

FORMAT_VERSION = 2
METADATA_KEY = "patchguide"


def save(model: Model, path: str | PathLike[str]) -> None:
    """Write a fitted `model` to `path` atomically."""
    model.check_fitted()
    # Cloning separates tensors that share memory, which safetensors rejects.
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    header = {
        "format_version": FORMAT_VERSION,
        "classes": model.classes,
        "config": get_model_config(model),
    }
    header["checksum"] = _compute_checksum(header, tensors)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        save_file(tensors, temporary_path, {METADATA_KEY: json.dumps(header)})
        temporary_path.chmod(default_mode)


@torch.inference_mode(False)
def load(path: str | PathLike[str]) -> Model:
    """Read the model at `path`, of this or any earlier format version, onto the CPU."""
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such model file")
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise InputError("this safetensors file is not a patchguide model")
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            return _restore_model(json.loads(text), tensors)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: damaged, or not a patchguide model ({reason})") from None


def _restore_model(header: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    version = header["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format is version {version}, and this patchguide reads up to {FORMAT_VERSION}: "
            "upgrade patchguide"
        )
    if header.pop("checksum") != _compute_checksum(header, tensors):
        raise InputError("the file is damaged: its contents do not match its checksum")
    if version == 1:
        header, tensors = migrate_from_version_1(header, tensors)
    model = build_model(header["config"])
    model.load_state_dict(tensors)
    return model.eval()


def _compute_checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    is_version_1 = header["format_version"] == 1
    # The order of the branches matters from version 2 on, so their keys are not sorted.
    text = json.dumps(header, sort_keys=is_version_1, default=_raise_not_serializable)
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        if not is_version_1:
            digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _raise_not_serializable(value: object) -> None:
    raise InputError(
        f"a {type(value).__name__} cannot be saved as a constructor argument: register a subclass "
        "of the stage that builds it from plain arguments"
    )
