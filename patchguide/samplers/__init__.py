"""Samplers select the patches of each image."""

from patchguide.samplers.base import Sampler
from patchguide.samplers.context import Context
from patchguide.samplers.dense import Dense
from patchguide.samplers.dog import DoG
from patchguide.samplers.even import Even
from patchguide.samplers.grid import Grid
from patchguide.samplers.guided import Guided
from patchguide.samplers.guided_plus import GuidedPlus
from patchguide.samplers.harris_laplace import HarrisLaplace
from patchguide.samplers.pmi import PMI
from patchguide.samplers.random import Random
from patchguide.samplers.saliency_map import SaliencyMap

__all__ = [
    "PMI",
    "Context",
    "Dense",
    "DoG",
    "Even",
    "Grid",
    "Guided",
    "GuidedPlus",
    "HarrisLaplace",
    "Random",
    "SaliencyMap",
    "Sampler",
]
