"""Thread-local overrides of Pillow's pixel limit and pydicom's validation.

Both libraries offer these settings only as process-wide globals. Setting and restoring them around
a read would be visible to the application's other threads, and concurrent reads would race. So the
settings are never assigned. Instead, hooks are installed where the libraries consult them. A hook
takes effect only inside `enable_overrides`, and otherwise delegates to the original.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any

from PIL import Image

from patchguide.data.decoded import MAX_PIXEL_COUNT, check_pixel_count

_IS_ENABLED = ContextVar("is_enabled", default=False)


@contextmanager
def enable_overrides() -> Iterator[None]:
    """Activate the installed hooks for the calling thread only."""
    token = _IS_ENABLED.set(True)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


@cache
def install_pillow_hook() -> None:
    """Replace Pillow's pixel limit, which warns above 89 megapixels, by `MAX_PIXEL_COUNT`."""
    original_check = Image._decompression_bomb_check

    def check_size(size: tuple[int, int], *args: Any, **kwargs: Any) -> None:
        if _IS_ENABLED.get():
            check_pixel_count(*size)
        else:
            original_check(size, *args, **kwargs)

    Image._decompression_bomb_check = check_size


@cache
def install_avif_hook() -> None:
    """Do the same for the AVIF plugin, which passes `MAX_IMAGE_PIXELS // 2` to its decoder."""
    from PIL import AvifImagePlugin

    vars(AvifImagePlugin)["Image"] = _ModuleProxy(Image, MAX_IMAGE_PIXELS=2 * MAX_PIXEL_COUNT)


@cache
def install_pydicom_hooks() -> None:
    """Disable pydicom's validation, warnings and log records, all of which quote tag values."""
    from pydicom import config, misc

    original_mode: Any = vars(config.Settings)["reading_validation_mode"]
    config.Settings.reading_validation_mode = original_mode.getter(  # type: ignore[method-assign]
        lambda settings: config.IGNORE if _IS_ENABLED.get() else original_mode.fget(settings)
    )
    # Some warnings, such as those about character sets, do not depend on the validation mode.
    vars(misc)["warnings"] = _ModuleProxy(warnings, warn=lambda *args, **kwargs: None)
    logging.getLogger("pydicom").addFilter(lambda record: not _IS_ENABLED.get())


class _ModuleProxy:
    """Forwards attribute reads to `module`, except for `overrides` while they are enabled."""

    def __init__(self, module: ModuleType, **overrides: Any) -> None:
        self._module = module
        self._overrides = overrides

    def __getattr__(self, name: str) -> Any:
        if name in self._overrides and _IS_ENABLED.get():
            return self._overrides[name]
        return getattr(self._module, name)
