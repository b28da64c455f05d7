"""Resolve the `data` config keys to a manifest of samples."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchguide.data.columns import ColumnNames
from patchguide.data.directories import ARCHIVE_EXTENSIONS, DirectoryOptions, scan_directory
from patchguide.data.labels import describe_combined_labels, merge_label_spellings
from patchguide.data.named_datasets import DATASET_LOADERS, list_digits_samples
from patchguide.data.samples import Diagnostic, Manifest, Sample, normalize_name
from patchguide.data.table_reader import TABLE_EXTENSIONS
from patchguide.data.tables import read_table_manifest
from patchguide.errors import InputError, format_list
from patchguide.validation import check_bool, check_choice

UNSUPPORTED_SPREADSHEET_EXTENSIONS = (".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class DatasetConfig:
    """Selects the images. The fields are the `data` config keys of the same names.

    Args:
        name: A key of `DATASET_LOADERS`, or None.
        root: A directory, a manifest or an image file. Without `root` and `name`, the dataset
            is scikit-learn's digits.
        test: A separate test set, in any form that `root` accepts.
        classes: The class name or names to include. None includes all.
        exclude: The class name or names to exclude.
        path_column: The manifest's column of image paths.
        label_column: The manifest's column of class names.
        group_column: The manifest's column of group keys, `auto` or None.
        split_column: The manifest's column of values such as train and test, `auto` or None.
        images: The base directory of the manifest's paths. None selects the manifest's directory.
        group_subdirectories: Whether the subdirectories of the classes are groups.
        detect_layout: Whether split directories, wrappers and adjacent manifests are detected.
        skip_masks: Whether masks that have a matching image are skipped.
        merge_spellings: Whether labels such as `Cat` and `cat` are one class.
    """

    name: str | None = None
    root: str | None = None
    test: str | None = None
    classes: Any = None
    exclude: Any = None
    path_column: str = "path"
    label_column: str = "label"
    group_column: str | None = "auto"
    split_column: str | None = "auto"
    images: str | None = None
    group_subdirectories: bool = True
    detect_layout: bool = True
    skip_masks: bool = True
    merge_spellings: bool = True

    def __post_init__(self) -> None:
        if self.name is not None:
            check_choice("name", self.name, DATASET_LOADERS)
        for key in ("group_subdirectories", "detect_layout", "skip_masks", "merge_spellings"):
            check_bool(key, getattr(self, key))

    def list_training_samples(self, has_split_settings: bool = False) -> Manifest:
        """List the labeled samples of the selected classes, and the predefined test set, if any.

        Args:
            has_split_settings: Whether a `split` key is given. It overrides a detected column.

        Returns:
            The manifest, with `samples` sorted by label and path.

        Raises:
            InputError: There are fewer than 2 classes, or the predefined test set is empty.
        """
        manifest = self._list_root(None, detects_split=not has_split_settings and self.test is None)
        if self.test is not None:
            labels = {sample.label for sample in manifest.samples if sample.label}
            test_manifest = self._list_path("data.test", self.test, labels)
            manifest.test = test_manifest.test or test_manifest.samples
            manifest.diagnostics += test_manifest.diagnostics
        if self.merge_spellings:
            merge_label_spellings(manifest)
        labeled_samples = [sample for sample in manifest.samples if sample.label is not None]
        if labeled_samples and (unlabeled_count := len(manifest.samples) - len(labeled_samples)):
            manifest.diagnostics.append(
                Diagnostic(f"Skipped {unlabeled_count} images outside any class directory")
            )
        is_selected = self._create_class_filter({sample.label for sample in labeled_samples})
        # A canonical order gives a directory and a CSV manifest of the same images equal splits.
        manifest.samples = sorted(
            filter(is_selected, labeled_samples),
            key=lambda sample: (sample.label, sample.path.split(os.sep)),
        )
        if manifest.test is not None:
            manifest.test = list(filter(is_selected, manifest.test))
        class_names = sorted({str(sample.label) for sample in manifest.samples})
        if len(class_names) < 2:
            raise InputError(
                f"{self.root or self.name or 'digits'}: training needs at least two classes, each "
                "a directory of images or a label in a CSV manifest, got "
                f"{f'only {class_names[0]}' if class_names else 'none'}{manifest.advice}"
            )
        manifest.diagnostics += describe_combined_labels(class_names)
        if manifest.test == []:
            raise InputError(
                f"{self.test or self.root}: there is no test image of the selected classes"
            )
        return manifest

    def list_prediction_samples(self, classes: Sequence[str]) -> Manifest:
        """List the samples to predict: the predefined test set of `root`, or else all of them.

        Args:
            classes: The model's class names.

        Returns:
            The manifest, whose samples may be unlabeled and whose `test` is None.
        """
        if self.root is None and self.name is None and list(classes) != list("0123456789"):
            raise InputError("data.root is required: a directory, a CSV manifest or an image file")
        manifest = self._list_root(classes)
        manifest = Manifest(manifest.test or manifest.samples, diagnostics=manifest.diagnostics)
        if self.merge_spellings:
            merge_label_spellings(manifest, classes)
        samples = manifest.samples
        is_selected = self._create_class_filter({sample.label for sample in samples} | set(classes))
        samples = list(filter(is_selected, samples))
        if not samples:
            raise InputError(f"{self.root}: there is no image of the selected classes")
        return Manifest(samples, diagnostics=manifest.diagnostics)

    def _list_root(self, classes: Collection[str] | None, detects_split: bool = True) -> Manifest:
        """List `root`. `classes` is None for a training set, which requires labels."""
        if self.name is not None:
            root = None if self.root is None else _expand_path(self.root)
            return DATASET_LOADERS[self.name](root)
        if self.root is None:
            return list_digits_samples()
        if classes is None and _expand_path(self.root).is_dir():
            for key in ("group_column", "split_column"):
                if _parse_column_name(getattr(self, key)) not in (None, "auto"):
                    raise InputError(
                        f"data.{key} requires data.root to be a CSV manifest, got a directory"
                    )
        return self._list_path("data.root", self.root, classes, detects_split)

    def _list_path(
        self, key: str, value: str, classes: Collection[str] | None, detects_split: bool = True
    ) -> Manifest:
        path = _expand_path(value)
        if not str(value) or not path.exists():
            raise InputError(f"{key}={value}: no such file or directory")
        if path.is_dir():
            options = DirectoryOptions(
                self.detect_layout, self.skip_masks, self.group_subdirectories
            )
            manifest = scan_directory(path, options, classes, key)
        elif path.suffix.lower() in TABLE_EXTENSIONS:
            names = ColumnNames(
                str(self.path_column),
                str(self.label_column),
                _parse_column_name(self.group_column),
                _parse_column_name(self.split_column),
            )
            manifest = read_table_manifest(
                path,
                _expand_path(self.images) if self.images else path.parent,
                names,
                require_labels=classes is None,
                detects_split=detects_split,
                group_subdirectories=self.group_subdirectories,
            )
        elif path.suffix.lower() in UNSUPPORTED_SPREADSHEET_EXTENSIONS:
            raise InputError(f'{key}={value}: save this spreadsheet as .xlsx or "CSV UTF-8"')
        elif path.name.lower().endswith(ARCHIVE_EXTENSIONS):
            raise InputError(f"{key}={value}: extract this archive, and set {key} to the directory")
        else:
            manifest = Manifest([Sample(str(path))], advice=". It is a single file")
        if not manifest.samples:
            raise InputError(f"{key}={value}: it contains no images{manifest.advice}")
        return manifest

    def _create_class_filter(self, known_labels: set[str | None]) -> Callable[[Sample], bool]:
        included_classes = _parse_class_names("data.classes", self.classes, known_labels)
        excluded_classes = _parse_class_names("data.exclude", self.exclude, known_labels)
        return lambda sample: (
            sample.label not in excluded_classes
            and (not included_classes or sample.label in included_classes)
        )


def _expand_path(value: object) -> Path:
    # The config parser returns a number for a path such as 2024.
    return Path(str(value)).expanduser()


def _parse_column_name(value: object) -> str | None:
    # The command line quotes column names, so `false` arrives as a string.
    return None if str(value).lower() in ("", "none", "false") else str(value)


def _parse_class_names(key: str, value: Any, known_labels: set[str | None]) -> set[str]:
    if value is None:
        return set()
    names = set(map(normalize_name, value if isinstance(value, list | tuple) else [value]))
    if unknown_names := sorted(names - known_labels):
        raise InputError(
            f"{key}: there is no class {format_list(unknown_names)}; the classes are "
            f"{format_list(sorted(filter(None, known_labels)), 20)}"
        )
    return names
