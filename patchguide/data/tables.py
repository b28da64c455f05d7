"""List samples from a manifest of paths, labels, groups and split names."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from patchguide.data import columns
from patchguide.data.columns import AUTO, ColumnNames
from patchguide.data.labels import is_missing_value
from patchguide.data.names import TEST, TRAIN, VALIDATION
from patchguide.data.paths import PathResolver
from patchguide.data.samples import Diagnostic, Manifest, Sample, normalize_name
from patchguide.data.subjects import group_by_subdirectory
from patchguide.data.table_reader import Table, read_table
from patchguide.errors import InputError, format_list


def read_table_manifest(
    table_path: Path,
    image_directory: Path,
    names: ColumnNames,
    *,
    require_labels: bool,
    detects_split: bool,
    group_subdirectories: bool,
) -> Manifest:
    """Create one sample from each data row.

    Args:
        table_path: The manifest file.
        image_directory: The directory that relative image paths start from.
        names: The configured column names.
        require_labels: Whether every named column must exist and have no empty cell.
        detects_split: Whether a split column that `names` does not name is applied.
        group_subdirectories: Whether `<label>/<subject>/` paths are groups, if no column is.

    Returns:
        The samples in row order. A sample whose path does not resolve has its `error` set.

    Raises:
        InputError: The file is malformed, a required cell is empty, or no path resolves.
    """
    table = read_table(table_path, {*columns.USUAL_NAMES, names.path, names.label})
    resolver = PathResolver(image_directory)
    path_column = columns.select_path_column(table, names.path, resolver)
    if path_column is None:
        has_label = not require_labels or table.find_indices(names.label)
        raise _create_column_error(table, [names.path, *([] if has_label else [names.label])])
    _check_quotes(table, path_column, resolver)
    diagnostics = []
    if path_column != names.path:
        diagnostics.append(Diagnostic(f"Using data.path_column={path_column}"))
    split_column, roles = _read_roles(table, names.split)
    # Competitions withhold the labels of the test rows.
    is_required = [require_labels and role == TRAIN for role in roles]
    labels = _read_labels(table, names.label, require_labels, is_required, diagnostics)
    groups = _read_groups(table, names.group, labels, require_labels, diagnostics)
    listed_paths = table.get_column(path_column)
    _check_cells(table, path_column, listed_paths, is_required)

    samples = []
    for number, (path, error), label, group in zip(
        table.row_numbers, resolver.resolve_paths(listed_paths), labels, groups, strict=True
    ):
        error = error and f"{table_path}, row {number}: {error}"
        samples.append(Sample(path, label, group, error=error))
    if samples and all(sample.error for sample in samples):
        raise InputError(
            f"{samples[0].error}, and no other path resolves either. Paths are relative to "
            f"{image_directory}; set data.images to use another directory"
        )
    manifest = Manifest(samples, diagnostics=diagnostics)
    if group_subdirectories and names.group == AUTO and not any(groups):
        prefix = os.path.join(image_directory, "")
        group_by_subdirectory(manifest, [_get_subdirectories(each, prefix) for each in samples])
    if split_column and (detects_split or names.split != AUTO):
        _apply_split(manifest, split_column, roles)
    elif split_column:
        text = f"The column {split_column} is ignored, because split.* or data.test is given"
        diagnostics.append(Diagnostic(text))
    return manifest


def _read_roles(table: Table, name: str | None) -> tuple[str | None, Sequence[str | None]]:
    name = columns.detect_split_column(table) if name == AUTO else name
    if name is None:
        return None, [TRAIN] * len(table.rows)
    if not (roles := columns.read_split_roles(table, name)):
        raise InputError(
            f"{table.path}: data.split_column={name} requires the values train, and test or val"
        )
    return name, roles


def _read_labels(
    table: Table,
    name: str,
    require_labels: bool,
    is_required: Sequence[bool],
    diagnostics: list[Diagnostic],
) -> list[str | None]:
    if column := columns.select_label_column(table, name, require_labels):
        if column != name:
            diagnostics.append(Diagnostic(f"Using data.label_column={column}"))
        labels = [
            None if is_missing_value(cell) else cell.replace("\n", " ")
            for cell in table.get_column(column)
        ]
        _check_cells(table, column, labels, is_required)
        return labels
    class_names, one_hot_labels = columns.read_one_hot(table) if name == "label" else ([], [])
    if class_names and (require_labels or all(one_hot_labels)):
        if row_numbers := _find_empty_rows(table, one_hot_labels, is_required):
            raise InputError(
                f"{table.path}: an image needs exactly one class, but row "
                f"{format_list(row_numbers)} has none or several of {format_list(class_names)}. "
                f"To train on one column, set data.label_column={class_names[0]}"
            )
        text = f"Using the one-hot columns {format_list(class_names)} as the classes"
        diagnostics.append(Diagnostic(f"{text} (data.label_column selects one column)"))
        return [label or None for label in one_hot_labels]
    if require_labels:
        raise _create_column_error(table, [name])
    text = f"No metrics are computed, because there is no column {name}"
    diagnostics.append(Diagnostic(text, [str(table.path)]))
    return [None] * len(table.rows)


def _read_groups(
    table: Table,
    name: str | None,
    labels: Sequence[str | None],
    require_labels: bool,
    diagnostics: list[Diagnostic],
) -> Sequence[str | None]:
    if name == AUTO:
        if column := columns.detect_group_column(table, labels):
            text = f"Using the column {column} as groups, each on one side of every random split"
            diagnostics.append(Diagnostic(f"{text} (data.group_column=null disables this)"))
            return columns.read_groups(table, column, is_detected=True)
        for column in columns.find_usual_columns(table, columns.GROUP_NAMES):
            text = f"The column {column} has too few values to split by, so they are not groups"
            diagnostics.append(Diagnostic(text))
    elif name and table.find_indices(name):
        groups = columns.read_groups(table, name, is_detected=False)
        _check_cells(table, name, groups, [require_labels] * len(groups))
        return groups
    elif name and require_labels:
        raise _create_column_error(table, [name])
    elif name:
        text = f"Groups are unknown, because there is no column {name}"
        diagnostics.append(Diagnostic(text, [str(table.path)]))
    return [None] * len(table.rows)


def _apply_split(manifest: Manifest, column: str, roles: Sequence[str | None]) -> None:
    """Train on the train rows. Test on the test rows, or on the validation rows if labeled."""
    pairs = list(zip(manifest.samples, roles, strict=True))
    subsets = [[sample for sample, each in pairs if each == role] for role in (TEST, VALIDATION)]
    manifest.samples = [sample for sample, role in pairs if role == TRAIN]
    manifest.test = max(subsets, key=lambda subset: (any(s.label for s in subset), bool(subset)))
    counts = Counter(train=len(manifest.samples), test=len(manifest.test))
    counts["unused"] = len(pairs) - counts.total()
    summary = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    manifest.diagnostics.append(
        Diagnostic(
            f"Using the split in the column {column}: {summary} rows (data.split_column=null "
            "disables this)"
        )
    )


def _get_subdirectories(sample: Sample, prefix: str) -> list[str]:
    """Return the directories below the one that is named after the sample's class."""
    names = list(map(normalize_name, sample.path.removeprefix(prefix).split(os.sep)[:-1]))
    return names[names.index(sample.label) + 1 :] if sample.label in names else []


def _check_quotes(table: Table, path_column: str, resolver: PathResolver) -> None:
    """Reject a multi-line cell that contains other rows, which a stray quote causes."""
    path_index = table.find_indices(path_column)[0]
    for number, row in zip(table.row_numbers, table.rows, strict=True):
        for line in (line for cell in row for line in cell.split("\n")[1:] if table.delimiter):
            cells = [cell.strip(' "') for cell in line.split(table.delimiter)]
            # The row that closes the quote may end before the last column.
            if len(cells) > max(path_index, len(row) > 1) and (
                columns.has_image_extension(cells[path_index])
                or not resolver.resolve_paths([cells[path_index]])[0][1]
            ):
                raise InputError(
                    f"{table.path}, row {number}: a cell contains the next row, so a quote is "
                    "unclosed"
                )


def _find_empty_rows(
    table: Table, cells: Sequence[str | None], is_required: Sequence[bool]
) -> list[int]:
    rows = zip(table.row_numbers, cells, is_required, strict=True)
    return [number for number, cell, required in rows if required and not cell]


def _check_cells(
    table: Table, column: str, cells: Sequence[str | None], is_required: Sequence[bool]
) -> None:
    if row_numbers := _find_empty_rows(table, cells, is_required):
        marker = table.get_column(column)[table.row_numbers.index(row_numbers[0])]
        raise InputError(
            f"{table.path}: column {column} is empty{f' or {marker}' if marker else ''} in row "
            f"{format_list(row_numbers)}; complete or delete these rows"
        )


def _create_column_error(table: Table, missing_names: Sequence[str]) -> InputError:
    # Quote the row only if it is certainly a header: a data row may contain patient names.
    is_header = columns.find_usual_columns(table, columns.USUAL_NAMES)
    names = format_list(filter(None, table.header), 20)
    detail = f"; row {table.header_number} has {names}" if is_header else ""
    advice = "" if is_header else "Add the header path,label and separate the cells with commas. "
    return InputError(
        f"{table.path}: no header row contains the column {format_list(missing_names)}{detail}. "
        f"{advice}Set other names with data.path_column, data.label_column or data.group_column"
    )
