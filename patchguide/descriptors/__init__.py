"""Descriptors map each patch to a vector."""

from patchguide.descriptors.backbone import Backbone
from patchguide.descriptors.base import Descriptor
from patchguide.descriptors.crops import Crops
from patchguide.descriptors.kornia_sift import KorniaSift
from patchguide.descriptors.pixels import Pixels
from patchguide.descriptors.sift import Sift
from patchguide.descriptors.texture import Texture

__all__ = ["Backbone", "Crops", "Descriptor", "KorniaSift", "Pixels", "Sift", "Texture"]
