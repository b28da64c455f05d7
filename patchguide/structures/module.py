"""The base class of every module that is fitted rather than trained by gradient descent."""

import inspect
import json
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from patchguide.errors import InputError

ATTRIBUTES_KEY = "fitted_attributes"


class FittableModule(nn.Module):
    """A module whose buffers start empty, and take their shape from `fit` or from a state dict.

    A subclass stores each constructor argument in an attribute of the same name.

    Args:
        buffer_names: the buffers that `fit` fills.
    """

    supported_dtypes: tuple[torch.dtype, ...] = (torch.float32, torch.float64)

    def __init__(self, *buffer_names: str) -> None:
        super().__init__()
        self.fitted_buffer_names: tuple[str, ...] = ()
        self.fitted_attribute_names: tuple[str, ...] = ()
        self.register_fitted_buffers(*buffer_names)

    def register_fitted_buffers(self, *names: str) -> None:
        """Declare buffers that `fit` fills."""
        self.fitted_buffer_names += names
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def register_fitted_attributes(self, *names: str) -> None:
        """Declare Python attributes that `fit` sets, for values that steer control flow.

        They are `None` until then. The state dict holds them as JSON, in one uint8 tensor.
        """
        self.fitted_attribute_names += names
        for name in names:
            setattr(self, name, None)

    def check_fitted(self) -> None:
        """Raise a `RuntimeError` if the module has fitted state and none of it is set."""
        is_set = [getattr(self, name).numel() > 0 for name in self.fitted_buffer_names]
        is_set += [getattr(self, name) is not None for name in self.fitted_attribute_names]
        if is_set and not any(is_set):
            raise RuntimeError(f"{type(self).__name__} is not fitted: call fit() first")

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments that build this module again, unfitted."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def get_saved_config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores beside the state dict."""
        return self.get_config()

    def extra_repr(self) -> str:
        config = self.get_config().items()
        return ", ".join(f"{name}={value!r}" for name, value in config if name not in self._modules)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Checked before the conversion, which would lose precision for good.
        dtype = fn(torch.empty(0, device="cpu")).dtype
        if dtype not in self.supported_dtypes:
            names = " or ".join(map(str, self.supported_dtypes))
            raise InputError(f"{type(self).__name__} supports {names}, got {dtype}")
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.fitted_attribute_names:
            attributes = {name: getattr(self, name) for name in self.fitted_attribute_names}
            destination[prefix + ATTRIBUTES_KEY] = encode_attributes(attributes)

    def _load_from_state_dict(  # type: ignore[override]
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *arguments: Any,
    ) -> None:
        if prefix + ATTRIBUTES_KEY in state_dict:
            attributes = json.loads(bytes(state_dict.pop(prefix + ATTRIBUTES_KEY).tolist()))
            for name in self.fitted_attribute_names:
                setattr(self, name, attributes[name])
        elif self.fitted_attribute_names:
            missing_keys.append(prefix + ATTRIBUTES_KEY)
        for name, tensor in [*self._buffers.items(), *self._parameters.items()]:
            if tensor is not None and prefix + name in state_dict:
                resized = torch.empty_like(state_dict[prefix + name], device=tensor.device)
                if not isinstance(tensor, nn.Parameter):
                    setattr(self, name, resized)
                elif tensor.shape != resized.shape:
                    tensor.data = resized
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *arguments
        )


def encode_attributes(attributes: dict[str, Any]) -> Tensor:
    """Serialize `attributes` as JSON in a uint8 tensor."""
    try:
        text = json.dumps(attributes)
    except TypeError as error:
        raise InputError(f"labels must be strings or numbers to be saved: {error}") from None
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()
