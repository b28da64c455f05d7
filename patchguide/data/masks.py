"""Detect segmentation masks, which reveal the class and must not be trained on."""

import os
import re
from collections.abc import Sequence

import numpy as np

from patchguide.data.names import IMAGE_WORDS, is_placeholder_name, split_words
from patchguide.data.reading import decode_image
from patchguide.data.tree import Directory, get_stem
from patchguide.errors import InputError

MASK_WORDS = {
    *("mask", "masks", "seg", "segs", "segmentation", "segmentations", "superpixels", "trimaps"),
    *("gt", "ground", "truth", "groundtruth", "label", "labels", "annotation", "annotations"),
}
MASK_PATTERN = re.compile("|".join(MASK_WORDS), re.IGNORECASE)
SUFFIX_PATTERN = re.compile(r"[-_. ][^\W\d_]+\d?$")
MIN_MASK_FRACTION = 0.1
PROBE_COUNT = 5
MAX_MASK_LEVELS = 32


def remove_masks(directory: Directory) -> list[str]:
    """Remove the files that are masks by their name or pixels, and have a matching image.

    Args:
        directory: The tree, which is modified in place.

    Returns:
        The removed paths.
    """
    mask_paths = [path for child in directory.children for path in remove_masks(child)]
    for find_masks in (_find_named_masks, _find_derived_label_maps):
        matches = find_masks(directory.image_paths)
        directory.image_paths = [path for path in directory.image_paths if path not in matches]
        mask_paths += matches
    mask_directories = _find_mask_directories(directory)
    for child in mask_directories:
        mask_paths += child.list_image_paths()
        directory.skipped_paths += child.list_skipped_paths()
    directory.children = [
        child
        for child in directory.children
        if child not in mask_directories and (child.image_paths or child.children)
    ]
    return mask_paths


def _find_named_masks(paths: Sequence[str]) -> dict[str, str]:
    """Map each file with a mask word in its name to its image."""
    candidates = [path for path in paths if _has_mask_word(get_stem(path))]
    matches = _match_images(candidates, paths) if candidates else {}
    # `mask_1` beside `1` may be a photo of a mask, so the pixels decide.
    prefixed = [path for path in matches if split_words(get_stem(path))[0] in MASK_WORDS]
    if prefixed and not _are_label_maps(prefixed):
        for path in prefixed:
            del matches[path]
    return matches


def _find_derived_label_maps(paths: Sequence[str]) -> dict[str, str]:
    """Map label maps such as `x.png` or `x_anno.bmp` to their images, such as `x.jpg`."""
    paths_by_stem: dict[str, list[str]] = {}
    for path in paths:
        paths_by_stem.setdefault(get_stem(path), []).append(path)
    matches_by_suffix: dict[str, dict[str, str]] = {}
    for stem, stem_paths in paths_by_stem.items():
        for image_stem in dict.fromkeys((stem, SUFFIX_PATTERN.sub("", stem))):
            for path in stem_paths:
                if images := [each for each in paths_by_stem.get(image_stem, ()) if each != path]:
                    suffix = os.path.basename(path).removeprefix(image_stem)
                    matches_by_suffix.setdefault(suffix, {})[path] = images[0]
    return {
        path: image
        for matches in matches_by_suffix.values()
        if len(matches) >= MIN_MASK_FRACTION * len(paths) and _are_masks_of_images(matches)
        for path, image in matches.items()
    }


def _are_masks_of_images(matches: dict[str, str]) -> bool:
    return _are_label_maps(list(matches)) and not _are_label_maps(list(matches.values()))


def _find_mask_directories(parent: Directory) -> list[Directory]:
    candidates = [child for child in parent.children if _has_mask_word(child.name)]
    if not candidates:
        return []
    siblings = [child for child in parent.children if not _has_mask_word(child.name)]
    image_index = _index_images(
        [*parent.image_paths, *(path for child in siblings for path in child.list_image_paths())]
    )
    has_class_siblings = not all(is_placeholder_name(child.name) for child in siblings)
    mask_directories = []
    for child in candidates:
        paths = child.list_image_paths()
        matches = {
            path: image
            for path in paths
            for name in (path, f"{SUFFIX_PATTERN.sub('', get_stem(path))}.png")
            if (image := _find_image(name, image_index))
        }
        # A class named `mask` may number its files as its siblings do, so the pixels decide.
        if 2 * len(matches) > len(paths) and (
            (siblings and not has_class_siblings) or _are_masks_of_images(matches)
        ):
            mask_directories.append(child)
    return mask_directories


def _match_images(candidates: Sequence[str], paths: Sequence[str]) -> dict[str, str]:
    """Map each of `candidates` to its image among the other `paths`, if it has one."""
    candidate_set = set(candidates)
    # The image's own name may contain a mask word, as `label_3` beside `label_3_mask` does.
    path_by_words = {tuple(split_words(get_stem(path))): path for path in candidates}
    image_index = path_by_words | _index_images([p for p in paths if p not in candidate_set])
    return {path: image for path in candidates if (image := _find_image(path, image_index))}


def _index_images(paths: Sequence[str]) -> dict[tuple[str, ...], str]:
    return {_get_key(split_words(get_stem(path))): path for path in paths}


def _find_image(mask_path: str, image_index: dict[tuple[str, ...], str]) -> str | None:
    words = split_words(get_stem(mask_path))
    # `case_mask_1` is the second mask of `case`.
    prefixes = [words[:index] for index, word in enumerate(words) if index and word in MASK_WORDS]
    keys = [_get_key(words), *map(_get_key, prefixes), *map(tuple, prefixes)]
    return next((image_index[key] for key in keys if key in image_index), None)


def _get_key(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word not in MASK_WORDS and word not in IMAGE_WORDS)


def _has_mask_word(name: str) -> bool:
    return bool(MASK_PATTERN.search(name)) and not MASK_WORDS.isdisjoint(split_words(name))


def _are_label_maps(paths: Sequence[str]) -> bool:
    probes = paths[:: max(len(paths) // PROBE_COUNT, 1)][:PROBE_COUNT]
    return 2 * sum(map(_is_label_map, probes)) > len(probes)


def _is_label_map(path: str) -> bool:
    """Return whether the image has few levels, or is binary apart from compression artifacts."""
    try:
        pixels = decode_image(path).pixels
    except InputError:
        return False
    stride = max(min(pixels.shape[:2]) // 128, 1)
    values = pixels[::stride, ::stride].astype(np.float32)
    if len(np.unique(values)) <= MAX_MASK_LEVELS:
        return True
    distances = np.minimum(values - values.min(), values.max() - values)
    return bool(np.mean(distances < 0.1 * np.ptp(values)) > 0.95)
