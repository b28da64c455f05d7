"""Find the class directories of a tree: under wrappers, split directories or subjects."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from patchguide.data.labels import get_spelling_key
from patchguide.data.names import (
    SUBJECT_WORDS,
    TEST,
    TRAIN,
    VALIDATION,
    VERSION_WORDS,
    are_dataset_versions,
    are_enumerated,
    is_placeholder_name,
    parse_split_name,
    split_words,
)
from patchguide.data.samples import Diagnostic
from patchguide.data.tree import Directory
from patchguide.errors import InputError, format_list

LAYOUT_ADVICE = "data.detect_layout=false makes each directory in data.root a class"
IDENTIFIER_PATTERN = re.compile(r"\d{4,}|(p|pt|pat|sub|subj|id)[-_ ]?\d{2,}", re.IGNORECASE)


class Source(NamedTuple):
    """A directory whose images have one label, or none, and possibly one subject."""

    directory: Directory
    label: str | None
    subject: str | None = None


@dataclass
class Layout:
    """The sources of a dataset, those of its predefined test set, and how they were found."""

    sources: list[Source]
    test_sources: list[Source] | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


class AnomalyLayout(NamedTuple):
    """MVTec's layout: `train` has one class, and `test` has that class and the defects."""

    train: Directory
    test: Directory
    normal_class: str


def find_anomaly_layout(root: Directory) -> AnomalyLayout | None:
    """Return the anomaly detection dataset at `root`, or under its wrappers, or None."""
    root = _unwrap_directory(root)
    for train in _select_by_role(root.children, TRAIN):
        for test in _select_by_role(root.children, TEST, VALIDATION):
            names = [child.name for child in train.children]
            test_keys = _get_child_keys(test)
            if len(names) == 1 and len(test_keys) > 1 and get_spelling_key(names[0]) in test_keys:
                return AnomalyLayout(train, test, names[0])
    return None


def list_class_sources(root: Directory) -> list[Source]:
    """Return each subdirectory of `root` as a class, and the images beside them as unlabeled."""
    return [_get_loose_source(root), *(Source(child, child.name) for child in root.children)]


def detect_layout(root: Directory, class_names: Collection[str] = ()) -> Layout:
    """Find the classes and the predefined split under `root`.

    Args:
        root: The tree.
        class_names: The classes, if they are known. Such a directory is always a class.

    Returns:
        The layout.

    Raises:
        InputError: `root` contains several datasets.
    """
    class_keys = set(map(get_spelling_key, class_names))
    inner = _unwrap_directory(root, class_keys)
    if layout := _detect_split(inner, class_keys) or _detect_nested_split(inner, class_keys):
        return layout
    sources = _find_sources(root, class_keys)
    layout = Layout(sources)
    if copies := [child for child in inner.children if _contains_siblings(child, inner)]:
        layout.sources = sources = [item for item in sources if item.directory not in copies]
        text = f"Skipped directories that repeat the classes beside them ({LAYOUT_ADVICE})"
        layout.diagnostics.append(Diagnostic(text, [child.path for child in copies]))
    if not class_keys and not any(source.subject for source in sources):
        layout.diagnostics += _check_class_level(inner)
    if any(source.subject for source in sources):
        layout.diagnostics.append(
            Diagnostic(f"The classes are the directories of the second level ({LAYOUT_ADVICE})")
        )
    elif inner is not root:
        text = f"Using the class directories of the only subdirectory ({LAYOUT_ADVICE})"
        layout.diagnostics.append(Diagnostic(text, [inner.path]))
    for child in _select_by_role(root.children, TRAIN):
        if len(child.children) > 1 and any(source.directory is child for source in sources):
            text = "is treated as one class. If it contains the classes, set data.root to it"
            layout.diagnostics.append(Diagnostic(f"{child.name} {text}"))
    return layout


def _contains_siblings(child: Directory, parent: Directory) -> bool:
    """Return whether `child` contains exactly the other classes, as a twice-packed archive does."""
    keys = _get_child_keys(_unwrap_directory(child))
    return (
        len(keys) == len(parent.children) - 1 > 1
        and not child.name.isdigit()
        and keys == _get_child_keys(parent) - {get_spelling_key(child.name)}
    )


def _check_class_level(root: Directory) -> list[Diagnostic]:
    """Report classes that all have the same subdirectories, which may be the actual classes.

    Raises:
        InputError: The names suggest versions of one dataset, such as `original` and `augmented`.
    """
    if len(root.children) < 2:
        return []
    key_sets = [_get_child_keys(_unwrap_directory(child)) for child in root.children]
    shared_keys = sorted(set.intersection(*key_sets))
    if len(shared_keys) < 2 or 2 * len(shared_keys) <= max(map(len, key_sets)):
        return []
    names = [child.name for child in root.children]
    text = f"{format_list(names)} each contain {format_list(shared_keys)}"
    if are_dataset_versions(names):
        # The suggestion is neither a derived version nor a test set, if there is another.
        example = min(
            root.children,
            key=lambda child: (
                not VERSION_WORDS.isdisjoint(split_words(child.name)),
                TRAIN not in child.name.lower(),
            ),
        )
        raise InputError(
            f"{root.path}: {text}, so they appear to be versions of one dataset. Select one, as in "
            f"data.root={example.path}; {LAYOUT_ADVICE}"
        )
    if are_enumerated(shared_keys):
        return []
    text = "The classes have the same subdirectories. If those are the classes, set data.root to"
    return [Diagnostic(f"{text} one of these directories", names)]


def _detect_split(root: Directory, class_keys: set[str]) -> Layout | None:
    """Detect `<split>/<class>`."""
    trains = sorted(
        _select_by_role(root.children, TRAIN),
        key=lambda child: (not _get_class_keys(child), len(_get_qualifiers(child))),
    )
    tests = _select_by_role(root.children, TEST, VALIDATION)
    if not (trains or tests):
        return None
    reference = (trains or tests)[0]
    # Parts such as `train_1` and `train_2` form one training set.
    trains = [child for child in trains if _get_qualifiers(child) == _get_qualifiers(reference)]
    if not _is_split(reference, tests, root.children, class_keys):
        return None
    keys = _get_class_keys(reference)
    # A test set with the training classes is preferred, because it can be scored.
    tests.sort(key=lambda child: not keys & _get_class_keys(child, keys))
    if not trains:
        trains, tests = tests[:1], []
    layout = Layout([source for child in trains for source in _find_sources(child, class_keys)])
    paths = [child.path for child in trains]
    if tests:
        layout.test_sources = _find_sources(tests[0], class_keys | keys)
        paths = [*(f"{path} (train)" for path in paths), f"{tests[0].path} (test)"]
    layout.diagnostics.append(Diagnostic("Using the directory's own split", paths))
    return _report_unused(layout, root, [*trains, *tests[:1]])


def _is_split(
    reference: Directory,
    tests: Sequence[Directory],
    siblings: Sequence[Directory],
    class_keys: set[str],
) -> bool:
    """Return whether `reference` and `tests` are splits, as opposed to classes of those names."""
    others = [child for child in siblings if parse_split_name(child.name)[0] is None]
    tests = [child for child in tests if child is not reference]
    matching_tests = [test for test in tests if _get_qualifiers(test) == _get_qualifiers(reference)]
    keys = _get_class_keys(reference)
    if get_spelling_key(reference.name) in class_keys and not keys & class_keys:
        return False
    if matching_tests and not others:
        # `valid` and `test` with nothing but images inside are classes.
        return bool(keys) or parse_split_name(reference.name)[0] == TRAIN
    names = [child.name for child in _unwrap_directory(reference).children]
    if not keys or are_enumerated(names, SUBJECT_WORDS):
        return False
    if any(keys & _get_class_keys(test, keys) for test in matching_tests):
        return True
    if any(not _get_class_keys(test) for test in matching_tests):
        return len(keys) > 1
    if any(keys & _get_class_keys(test, keys) for test in tests):
        return not any(keys & _get_class_keys(child) for child in others)
    remaining = [child for child in siblings if child is not reference]
    return len(keys) > 1 and all(
        is_placeholder_name(child.name) or (child in tests and not _get_class_keys(child))
        for child in remaining
    )


def _detect_nested_split(root: Directory, class_keys: set[str]) -> Layout | None:
    """Detect `<class>/<split>`, or a dataset with splits beside other directories."""
    layouts = {}
    for child in root.children:
        layout = _detect_split(_unwrap_directory(child), class_keys)
        if layout and layout.test_sources is not None:
            layouts[child] = layout
    if not layouts:
        return None
    datasets = [
        child
        for child, layout in layouts.items()
        if _get_class_keys_of_sources(layout.sources)
        & _get_class_keys_of_sources(layout.test_sources or [])
        and get_spelling_key(child.name) not in class_keys
    ]
    if len(datasets) > 1:
        advice = f"data.root={datasets[0].path}"
        if anomaly := find_anomaly_layout(datasets[0]):
            advice = f"experiment=anomaly {advice}, or data.root={anomaly.test.path} to classify"
        raise InputError(
            f"{root.path}: {format_list(child.name for child in datasets)} each contain a dataset "
            f"with its own split. Select one, as in {advice}; {LAYOUT_ADVICE}"
        )
    if datasets:
        return _report_unused(layouts[datasets[0]], root, datasets)
    if len(layouts) < len(root.children):
        return None
    sources, test_sources = [], []
    for child, layout in layouts.items():
        sources += [Source(source.directory, child.name) for source in layout.sources]
        test_sources += [Source(item.directory, child.name) for item in layout.test_sources or []]
    diagnostics = next(iter(layouts.values())).diagnostics
    text = f"Each class directory has its own split ({LAYOUT_ADVICE})"
    return Layout(sources, test_sources, [Diagnostic(text, diagnostics[0].paths), *diagnostics[1:]])


def _find_sources(root: Directory, class_keys: set[str]) -> list[Source]:
    """Return the sources of a directory that contains no split."""
    inner = _unwrap_directory(root, class_keys)
    if inner is not root:
        return [_get_loose_source(root), *_find_sources(root.children[0], class_keys)]
    if _get_child_keys(root) & class_keys:
        return list_class_sources(root)
    if len(root.children) == 1 and is_placeholder_name(root.children[0].name):
        return [Source(root, None)]
    if _has_subjects_above_classes(root):
        return [_get_loose_source(root)] + [
            source._replace(subject=child.name)
            for child in root.children
            for source in list_class_sources(child)
        ]
    return list_class_sources(root)


def _has_subjects_above_classes(root: Directory) -> bool:
    """Detect `<patient>/<class>` and `<part>/<class>`: indexed siblings with the same classes."""
    if len(root.children) < 2 or not all(child.children for child in root.children):
        return False
    names = [child.name for child in root.children]
    inner_names = [inner.name for child in root.children for inner in child.children]
    class_count = len(set(inner_names))
    are_identifiers = class_count < len(names) and all(map(IDENTIFIER_PATTERN.fullmatch, names))
    return (
        (are_identifiers or are_enumerated(names))
        and 2 <= class_count <= len(inner_names) / 2
        and not are_enumerated(inner_names)
    )


def _unwrap_directory(root: Directory, class_keys: Collection[str] = ()) -> Directory:
    """Descend while the only subdirectory has subdirectories itself, and is not a known class."""
    while len(root.children) == 1 and (child := root.children[0]).children:
        is_class = get_spelling_key(child.name) in class_keys
        if is_class and _get_child_keys(child).isdisjoint(class_keys):
            break
        # `<class>/<patient>/<image>` with a single class is not a wrapper.
        names = [inner.name for inner in child.children]
        if are_enumerated(names, SUBJECT_WORDS) and not child.children[0].children:
            break
        root = child
    return root


def _get_loose_source(root: Directory) -> Source:
    return Source(Directory(root.path, root.name, root.image_paths), None)


def _report_unused(layout: Layout, root: Directory, used: Sequence[Directory]) -> Layout:
    if names := [child.name for child in root.children if child not in used]:
        layout.diagnostics.append(Diagnostic("Some directories are not used", names))
    if root.image_paths:
        text = f"Skipped {len(root.image_paths)} images outside the split directories"
        layout.diagnostics.append(Diagnostic(text, root.image_paths))
    return layout


def _select_by_role(directories: Sequence[Directory], *roles: str) -> list[Directory]:
    return [
        child for role in roles for child in directories if parse_split_name(child.name)[0] == role
    ]


def _get_qualifiers(directory: Directory) -> tuple[str, ...]:
    return parse_split_name(directory.name)[1]


def _get_child_keys(directory: Directory) -> set[str]:
    return {get_spelling_key(child.name) for child in directory.children}


def _get_class_keys(directory: Directory, class_keys: set[str] | None = None) -> set[str]:
    return _get_class_keys_of_sources(_find_sources(directory, class_keys or set()))


def _get_class_keys_of_sources(sources: Sequence[Source]) -> set[str]:
    return {get_spelling_key(source.label) for source in sources if source.label}
