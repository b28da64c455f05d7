"""Resolve the paths in a CSV manifest to image files."""

import os
import sys
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from patchguide.data.masks import remove_masks
from patchguide.data.reading import is_image_file
from patchguide.data.samples import casefold_name
from patchguide.data.tree import read_tree
from patchguide.errors import format_list


class PathResolver:
    """Resolves paths that may have backslashes, a different letter case or no extension.

    A path whose directory is absent or omitted is searched by name under `base_directory`.

    Args:
        base_directory: The directory that relative paths start from.
    """

    def __init__(self, base_directory: Path) -> None:
        self.base_directory = base_directory
        self._get_directory_index = cache(_index_directory)

    def resolve_paths(self, listed_paths: Sequence[str]) -> list[tuple[str, str]]:
        """Find the one file that each path refers to.

        Args:
            listed_paths: The paths as written in the manifest.

        Returns:
            For each, the file's path and an empty string, or the unresolved path and an error.
        """
        paths = [os.path.join(self.base_directory, p.replace("\\", "/")) for p in listed_paths]
        matches = [self._find_files(path) for path in paths]
        # A file that one row identifies better is no substitute for another row's missing file.
        claims = {files[0]: (sys.maxsize, "") for files in matches if files}
        searches = {}
        for index, listed_path in enumerate(listed_paths):
            if listed_path and not matches[index]:
                matches[index], depth = self._search_by_name(listed_path)
                if len(matches[index]) == 1:
                    searches[index] = depth, os.path.dirname(paths[index])
        for index, (depth, parent) in searches.items():
            best_depth, best_parent = claims.setdefault(matches[index][0], (depth, parent))
            if depth > best_depth:
                claims[matches[index][0]] = depth, parent
            elif depth == best_depth and parent != best_parent:
                claims[matches[index][0]] = depth, ""
        for index, claim in searches.items():
            if claims[matches[index][0]] != claim:
                matches[index] = []
        return list(map(self._format_result, listed_paths, paths, matches))

    def _format_result(self, listed_path: str, path: str, files: list[str]) -> tuple[str, str]:
        if not listed_path:
            return "", "the path is empty"
        if len(files) > 1:
            prefix = os.path.join(self.base_directory, "")
            names = format_list(file.removeprefix(prefix) for file in files[:3])
            return path, f"{listed_path} is ambiguous: it matches {len(files)} files, as {names}"
        return (files[0], "") if files else (path, f"there is no file {listed_path}")

    def _find_files(self, path: str) -> list[str]:
        files = [path] if os.path.isfile(path) else filter(is_image_file, self._find_matches(path))
        return [str(Path(file)) for file in files]

    def _search_by_name(self, listed_path: str) -> tuple[list[str], int]:
        """Return the files with the most trailing components of `listed_path`, and that count."""
        parts = casefold_name(listed_path).replace("\\", "/").split("/")
        parent = os.path.dirname(listed_path.replace("\\", "/"))
        # If the listed directory exists, a file of that name elsewhere is another image.
        has_parent = parent not in ("", ".") and os.path.isdir(self.base_directory / parent)
        for depth in range(len(parts), len(parts) - 1 if has_parent else 0, -1):
            if files := self._files_by_suffix.get("/".join(parts[-depth:])):
                return files, depth
        return [], 0

    @cached_property
    def _files_by_suffix(self) -> dict[str, list[str]]:
        """Map each run of trailing path components, with and without the extension, to files."""
        tree = read_tree(str(self.base_directory), strict=False)
        remove_masks(tree)
        files_by_suffix: dict[str, list[str]] = {}
        for path in tree.list_image_paths():
            file = path.removeprefix(f".{os.sep}")
            parts = casefold_name(path.removeprefix(os.path.join(tree.path, ""))).split(os.sep)
            for start in range(len(parts)):
                suffix = "/".join(parts[start:])
                for key in {suffix, os.path.splitext(suffix)[0]}:
                    files_by_suffix.setdefault(key, []).append(file)
        return files_by_suffix

    def _find_matches(self, path: str) -> list[str]:
        parent, name = os.path.split(path)
        is_resolved = os.path.isdir(parent or ".") or not name
        return [
            os.path.join(directory, match)
            for directory in ([parent] if is_resolved else self._find_matches(parent))
            for match in self._get_directory_index(directory).get(casefold_name(name), [])
        ]


def _index_directory(directory: str) -> dict[str, list[str]]:
    """Map each case-folded name, with and without its extension, to the matching entry names."""
    directory = directory or "."
    names_by_key: dict[str, list[str]] = {}
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else []:
        for key in {casefold_name(name), casefold_name(os.path.splitext(name)[0])}:
            names_by_key.setdefault(key, []).append(name)
    return names_by_key
