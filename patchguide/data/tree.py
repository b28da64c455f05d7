"""Read a directory tree once, so that its layout can be analyzed in memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from patchguide.data.reading import is_image_file
from patchguide.data.samples import normalize_name
from patchguide.errors import InputError

SYSTEM_ENTRY_NAMES = {"__macosx", "@eadir", "$recycle.bin", "dicomdir"}


@dataclass(eq=False)
class Directory:
    """A directory and its content, sorted by name.

    Attributes:
        path: The directory's path.
        name: Its normalized name.
        image_paths: The image files directly inside it.
        children: The subdirectories that contain an image at any depth.
        skipped_paths: The hidden, empty or non-image entries that are not under a child.
    """

    path: str
    name: str
    image_paths: list[str] = field(default_factory=list)
    children: list["Directory"] = field(default_factory=list)
    skipped_paths: list[str] = field(default_factory=list)

    def iter_directories(self) -> Iterator["Directory"]:
        """Iterate over this directory and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.iter_directories()

    def list_image_paths(self) -> list[str]:
        """Return the image files at any depth."""
        return [path for directory in self.iter_directories() for path in directory.image_paths]

    def list_skipped_paths(self) -> list[str]:
        """Return the skipped entries at any depth."""
        return [path for directory in self.iter_directories() for path in directory.skipped_paths]


def read_tree(path: str, strict: bool = True, ancestor_paths: tuple[str, ...] = ()) -> Directory:
    """List `path` recursively, following symlinks.

    Args:
        path: A directory.
        strict: Whether a directory that cannot be listed is an error. Otherwise it is empty.
        ancestor_paths: The real paths of the enclosing directories. A link to one is a cycle.

    Returns:
        The tree.
    """
    directory = Directory(path, normalize_name(os.path.basename(path)))
    real_path = os.path.realpath(path)
    if real_path in ancestor_paths:
        return directory
    try:
        with os.scandir(path) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        if strict:
            raise InputError(f"{path}: cannot list this directory ({error.strerror})") from None
        return directory
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_ENTRY_NAMES:
            directory.skipped_paths.append(entry.path)
        elif entry.is_dir():
            child = read_tree(entry.path, strict, (*ancestor_paths, real_path))
            if child.image_paths or child.children:
                directory.children.append(child)
            else:
                directory.skipped_paths += child.skipped_paths or [entry.path]
        elif is_image_file(entry.path):
            directory.image_paths.append(entry.path)
        else:
            directory.skipped_paths.append(entry.path)
    return directory


def get_stem(path: str) -> str:
    """Return the file name of `path` without its extension."""
    return os.path.splitext(os.path.basename(path))[0]
