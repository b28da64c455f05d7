"""Read a CSV or Excel file as spreadsheet programs export it."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from patchguide.data.samples import casefold_name, normalize_name
from patchguide.errors import InputError, format_list

EXCEL_EXTENSIONS = (".xlsx", ".xlsm")
TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", *EXCEL_EXTENSIONS)
DELIMITERS = ",;\t"
MAX_HEADER_SEARCH_ROWS = 30
MAX_HEADER_SEARCH_CHARACTERS = 65536


@dataclass
class Table:
    """The stripped cells of a file, without titles, blank rows and repeated headers.

    Attributes:
        path: The file's path.
        header: The column names.
        header_number: The 1-based row number of the header.
        rows: The data rows, each as long as `header`.
        row_numbers: The 1-based number of each data row.
        delimiter: The delimiter of a text file. Empty for a workbook.
    """

    path: Path
    header: list[str]
    header_number: int
    rows: list[list[str]]
    row_numbers: list[int]
    delimiter: str

    def find_indices(self, name: str) -> list[int]:
        """Return the columns called `name` in any case, or else with any word separators."""
        for get_key in (casefold_name, get_column_key):
            if indices := [i for i, c in enumerate(self.header) if get_key(c) == get_key(name)]:
                return indices
        return []

    def get_column(self, name: str) -> list[str]:
        """Return the cells of the column `name`, or raise `InputError` unless there is one."""
        indices = self.find_indices(name)
        if len(indices) != 1:
            problem = "duplicate column" if indices else "there is no column"
            raise InputError(f"{self.path}, row {self.header_number}: {problem} {name}")
        return [row[indices[0]] for row in self.rows]


def get_column_key(name: str) -> str:
    """Return a key that is equal for `Image ID`, `image_id` and `imageId`."""
    return re.sub(r"[\W_]+", "", casefold_name(name)) or name


def read_table(path: Path, expected_names: Collection[str]) -> Table:
    """Read a file, detecting its delimiter or worksheet, and its header row.

    Args:
        path: A UTF-8 text file or an Excel workbook.
        expected_names: Column names. The header is the row with the most of them.

    Returns:
        The table.

    Raises:
        InputError: The file is malformed, or several worksheets fit equally.
    """
    keys = set(map(get_column_key, expected_names))
    if path.suffix.lower() in EXCEL_EXTENSIONS:
        sheets = _read_worksheets(path)
        scores = {title: _score_header(rows, keys) for title, rows in sheets.items()}
        title = max(scores, key=scores.__getitem__)
        titles = [name for name, score in scores.items() if score[0] == scores[title][0] > 0]
        if len(titles) > 1:
            raise InputError(
                f"{path}: the worksheets {format_list(titles)} each list images; save the one to "
                "use as a separate file"
            )
        return _create_table(path, sheets[title], -scores[title][2], "")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f'{path}: the file is not UTF-8 text; save it as "CSV UTF-8"') from None
    prefix = text[:MAX_HEADER_SEARCH_CHARACTERS]
    scores = {each: _score_header(_parse_csv(prefix, each), keys) for each in DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    return _create_table(path, _parse_csv(text, delimiter), -scores[delimiter][2], delimiter)


def _create_table(
    path: Path, rows: Iterable[Sequence[str]], header_number: int, delimiter: str
) -> Table:
    numbered_rows = islice(enumerate(rows, 1), header_number - 1, None)
    row_number = header_number - 1
    try:
        row_number, raw_header = next(numbered_rows, (1, []))
        header = list(map(normalize_name, raw_header))
        header_keys = [name.casefold() for name in header]
        table = Table(path, header, header_number, [], [], delimiter)
        for row_number, raw_cells in numbered_rows:
            cells = [*map(normalize_name, raw_cells), *[""] * (len(header) - len(raw_cells))]
            if delimiter and any(cells[len(header) :]):
                raise InputError(
                    f"{path}, row {row_number}: the row has more cells than the header; "
                    f"quote any cell that contains {delimiter!r}"
                )
            cells = cells[: len(header)]
            if any(cells) and [cell.casefold() for cell in cells] != header_keys:
                table.rows.append(cells)
                table.row_numbers.append(row_number)
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row_number + 1}: a quote may be unclosed ({error})"
        ) from None
    return table


def _parse_csv(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _read_worksheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the cell values of each visible worksheet, as text."""
    from openpyxl import load_workbook

    sheets = {}
    try:
        # openpyxl warns about styles and extensions, which do not affect the values.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                # Some programs write wrong dimensions, which would truncate the sheet.
                sheet.reset_dimensions()
                if sheet.sheet_state == "visible":
                    sheets[sheet.title] = [list(map(_format_cell, row)) for row in sheet.values]
    except Exception as error:  # A corrupt workbook raises ZIP, XML or lookup errors.
        raise InputError(f"{path}: cannot read this workbook ({error})") from None
    return sheets or {"": []}


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _score_header(rows: Iterable[Sequence[str]], keys: set[str]) -> tuple[int, int, int]:
    """Return the best row's count of `keys`, its count of cells, and its negated number."""
    return max(
        (
            (len(keys.intersection(map(get_column_key, cells))), sum(map(bool, cells)), -number)
            for number, cells in enumerate(islice(rows, MAX_HEADER_SEARCH_ROWS), 1)
        ),
        default=(0, 0, -1),
    )
