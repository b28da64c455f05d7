"""Classifiers map embeddings to class scores."""

from patchguide.classifiers.base import Classifier
from patchguide.classifiers.loglinear import LogLinear
from patchguide.classifiers.nearest import Nearest
from patchguide.classifiers.svm import SVM

__all__ = ["SVM", "Classifier", "LogLinear", "Nearest"]
