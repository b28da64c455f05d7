"""Image classifiers made of patches: sampler, descriptor, encoder, classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patchguide.data.reading import read_image as read_image
    from patchguide.errors import InputError as InputError
    from patchguide.model.attribution import explain as explain
    from patchguide.model.checkpoint import load as load
    from patchguide.model.checkpoint import save as save
    from patchguide.model.estimator import PatchClassifier as PatchClassifier
    from patchguide.model.model import Model as Model
    from patchguide.network.branch import PatchBranch as PatchBranch
    from patchguide.network.decision import Decision as Decision
    from patchguide.network.image_statistics import ImageStatistics as ImageStatistics
    from patchguide.network.preparation import Preparation as Preparation
    from patchguide.network.registry import default_stages as default_stages
    from patchguide.network.registry import register as register
    from patchguide.structures.images import Images as Images
    from patchguide.structures.patches import Patches as Patches
    from patchguide.structures.patches import extract_patches as extract_patches

# Imported on first use, so that `--help` and config errors do not wait for torch.
_MODULE_BY_NAME = {
    "Decision": "network.decision",
    "ImageStatistics": "network.image_statistics",
    "Images": "structures.images",
    "InputError": "errors",
    "Model": "model.model",
    "PatchBranch": "network.branch",
    "PatchClassifier": "model.estimator",
    "Patches": "structures.patches",
    "Preparation": "network.preparation",
    "default_stages": "network.registry",
    "explain": "model.attribution",
    "extract_patches": "structures.patches",
    "load": "model.checkpoint",
    "read_image": "data.reading",
    "register": "network.registry",
    "save": "model.checkpoint",
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'patchguide' has no attribute {name!r}")
    return getattr(import_module(f"patchguide.{_MODULE_BY_NAME[name]}"), name)
