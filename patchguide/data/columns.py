"""Select the columns of a manifest that hold the paths, labels, groups and split."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from patchguide.data.labels import get_spelling_key, is_missing_value
from patchguide.data.names import SUBJECT_WORDS, TRAIN, parse_split_name
from patchguide.data.paths import PathResolver
from patchguide.data.reading import DICOM_EXTENSIONS, RASTER_EXTENSIONS
from patchguide.data.subjects import MIN_GROUPS_PER_CLASS, has_enough_groups
from patchguide.data.table_reader import Table, get_column_key
from patchguide.errors import InputError, format_list

AUTO = "auto"
PATH_NAMES = {"path", "paths", "fname", "idcode", "isicid", "imageindex", "relativepath"} | {
    noun + suffix
    for noun in ("file", "image", "img", "imagefile", "photo", "picture")
    for suffix in ("", "s", "name", "names", "path", "paths", "id")
}
IDENTIFIER_NAMES = {"id", "name"}
LABEL_NAMES = {"labels", "classes", "classification", "dx", "groundtruth", "findinglabels"} | {
    noun + suffix
    for noun in ("label", "class", "category", "target", "diagnosis", "breed", "species")
    for suffix in ("", "name", "id", "index", "label")
}
SUBJECT_NAMES = {"pid", "mrn"} | {
    noun + suffix
    for noun in (*SUBJECT_WORDS, "subj", "pat")
    for suffix in ("", "id", "uid", "uuid", "no", "nr", "nbr", "num", "number", "name", "code")
}
GROUP_NAMES = {*SUBJECT_NAMES, "group", "groupid", "studyid", "slideid", "specimenid", "videoid"}
SPLIT_NAMES = {"split", "set", "subset", "partition", "dataset", "datasplit", "usage", "phase"} | {
    *("splitname", "traintest", "traintestsplit", "fold", "mode", "stage")
}
USUAL_NAMES = PATH_NAMES | IDENTIFIER_NAMES | LABEL_NAMES
PLACEHOLDER_GROUPS = {"na", "none", "unknown", "anonymous", "anonymized", "-", "-1", "?"}
BINARY_VALUES = {"0": False, "1": True, "false": False, "true": True}
PROBE_ROW_COUNT = 20


class ColumnNames(NamedTuple):
    """The `data.*_column` config keys. `group` and `split` may be `auto` or None."""

    path: str
    label: str
    group: str | None
    split: str | None


def find_usual_columns(table: Table, keys: Collection[str]) -> list[str]:
    """Return the names in the header whose `get_column_key` is among `keys`."""
    return [name for name in table.header if get_column_key(name) in keys]


def has_image_extension(cell: str) -> bool:
    """Return whether `cell` ends with the extension of an image file."""
    extension = os.path.splitext(cell)[1].lower()
    return extension in RASTER_EXTENSIONS or extension in DICOM_EXTENSIONS


def select_path_column(table: Table, name: str, resolver: PathResolver) -> str | None:
    """Return `name`, or if the default is absent, the one column that identifies the files.

    Raises:
        InputError: Several columns identify different files.
    """
    if table.find_indices(name):
        return name
    if name != "path" or not find_usual_columns(table, USUAL_NAMES):
        return None
    first_row = zip(table.header, table.rows[0], strict=True) if table.rows else ()
    tiers = [
        find_usual_columns(table, PATH_NAMES),
        [column for column, cell in first_row if column and has_image_extension(cell)],
        find_usual_columns(table, IDENTIFIER_NAMES),
    ]
    for columns in tiers:
        files_by_column = {}
        for column in columns:
            results = resolver.resolve_paths(table.get_column(column)[:PROBE_ROW_COUNT])
            if files := tuple(path for path, error in results if not error):
                files_by_column[column] = files
        if len(set(files_by_column.values())) > 1:
            raise _create_ambiguity_error(table, list(files_by_column), "path")
        if files_by_column:
            return next(iter(files_by_column))
    return next((column for columns in tiers for column in columns), None)


def select_label_column(table: Table, name: str, require_labels: bool) -> str | None:
    """Return `name`, or if the default is absent, the one column with a usual name.

    Raises:
        InputError: Labels are required, and several columns define different classes.
    """
    if table.find_indices(name):
        return name
    names = find_usual_columns(table, LABEL_NAMES) if name == "label" else []
    columns = [table.get_column(each) for each in names]
    class_count = len(set(zip(*columns, strict=True)))
    if any(len(set(column)) != class_count for column in columns):
        if require_labels:
            raise _create_ambiguity_error(table, names, "label")
        return None
    # Of equivalent columns, class names are more readable than class indices.
    return min(names, key=lambda each: "".join(table.get_column(each)).isdigit(), default=None)


def read_one_hot(table: Table) -> tuple[list[str], list[str]]:
    """Read the labels from the binary columns.

    Returns:
        The names of these columns, and each row's label, which is empty unless exactly one of them
        is set. Both lists are empty if there are fewer than two such columns.
    """
    indices = [
        index
        for index, name in enumerate(table.header)
        if name
        and any(row[index] for row in table.rows)
        and all(get_spelling_key(row[index] or "0") in BINARY_VALUES for row in table.rows)
    ]
    if len(indices) < 2:
        return [], []
    labels = []
    for row in table.rows:
        names = [table.header[i] for i in indices if BINARY_VALUES[get_spelling_key(row[i] or "0")]]
        labels.append(names[0] if len(names) == 1 else "")
    return [table.header[index] for index in indices], labels


def read_groups(table: Table, name: str, is_detected: bool) -> list[str | None]:
    """Return the group of each row, or None. In a detected column, `unknown` is no group."""
    keys = [
        "" if is_missing_value(cell) else get_spelling_key(cell) for cell in table.get_column(name)
    ]
    return [None if is_detected and key in PLACEHOLDER_GROUPS else key or None for key in keys]


def detect_group_column(table: Table, labels: Sequence[str | None]) -> str | None:
    """Return the coarsest column of patients or groups that has enough of them to split."""
    group_counts = {}
    for name in find_usual_columns(table, GROUP_NAMES):
        groups = read_groups(table, name, is_detected=True)
        is_subject = get_column_key(name) in SUBJECT_NAMES
        if has_enough_groups(labels, groups, 2 if is_subject else MIN_GROUPS_PER_CLASS):
            group_counts[name] = not is_subject, len(set(groups)) + groups.count(None)
    return min(group_counts, key=group_counts.__getitem__, default=None)


def read_split_roles(table: Table, name: str) -> list[str | None]:
    """Return the role of each row, or an empty list unless there are train and test rows."""
    roles = [parse_split_name(cell)[0] for cell in table.get_column(name)]
    return roles if TRAIN in roles and set(roles) - {TRAIN, None} else []


def detect_split_column(table: Table) -> str | None:
    """Return the column with a usual name and values such as train and test.

    Raises:
        InputError: Several such columns disagree.
    """
    names = [
        name
        for name in table.header
        if (get_column_key(name) in SPLIT_NAMES or "split" in name.lower())
        and read_split_roles(table, name)
    ]
    if len({tuple(read_split_roles(table, name)) for name in names}) > 1:
        raise _create_ambiguity_error(table, names, "split")
    return names[0] if names else None


def _create_ambiguity_error(table: Table, names: Sequence[str], kind: str) -> InputError:
    return InputError(
        f"{table.path}: each of the columns {format_list(names)} could be the {kind}; select one, "
        f"as in data.{kind}_column={names[0]}"
    )
