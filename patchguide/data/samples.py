"""Sample records and manifests: the information available before any image is decoded."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from patchguide.errors import format_list

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its annotations.

    Attributes:
        path: The file's path, or a display name if `pixels` is given.
        label: The class name, or None if the image is unlabeled.
        group: Samples with the same group stay on one side of every split.
        pixels: The (C, H, W) image, for an in-memory dataset.
        error: Why the image is unreadable, if that is known without decoding it.
    """

    path: str
    label: str | None = None
    group: str | None = None
    pixels: "Tensor | None" = None
    error: str = ""


@dataclass(frozen=True)
class Diagnostic:
    """A non-fatal message for the user.

    Attributes:
        text: The message, without a final period.
        paths: The files concerned, separate from `text` so that a private report can omit them.
    """

    text: str
    paths: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.text}: {format_list(self.paths, 3)}" if self.paths else f"{self.text}."


@dataclass
class Manifest:
    """The samples of a directory, a CSV file or a named dataset.

    Attributes:
        samples: All samples, or the training samples if `test` is given.
        test: The predefined test set, or None.
        diagnostics: Messages produced while listing the samples.
        advice: What was found instead of classes, and what to do, in case there are too few.
    """

    samples: list[Sample]
    test: list[Sample] | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    advice: str = ""

    def compute_fingerprint(self, splits: object = None) -> str:
        """Hash the paths, labels and splits. Runs with equal fingerprints allow paired tests.

        Args:
            splits: The train and test indices of each split. Their `repr` is hashed.

        Returns:
            16 hexadecimal digits.
        """
        samples = [(sample.path, sample.label) for sample in self.samples + (self.test or [])]
        return hashlib.sha256(repr([samples, splits]).encode()).hexdigest()[:16]


def normalize_name(name: object) -> str:
    """Return `str(name)` stripped and in Unicode NFC, because macOS decomposes accents."""
    return unicodedata.normalize("NFC", str(name)).strip()


def casefold_name(name: str) -> str:
    """Return the key for a case-insensitive comparison of `name`."""
    return normalize_name(name).casefold()
