"""Encoders pool the descriptors of each image into one embedding."""

from patchguide.encoders.base import Encoder
from patchguide.encoders.fisher import Fisher
from patchguide.encoders.histogram import Histogram
from patchguide.encoders.mean import Mean
from patchguide.encoders.vlad import VLAD
from patchguide.encoders.words import Words

__all__ = ["VLAD", "Encoder", "Fisher", "Histogram", "Mean", "Words"]
