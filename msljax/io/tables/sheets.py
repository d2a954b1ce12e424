"""CSV files as spreadsheets save them and people type them. Knows nothing about boxes."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msljax.errors import InputError

_DELIMITERS = ",;\t"
_MAX_TITLE_ROWS = 50
_MAX_HEADER = csv.field_size_limit()
_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
_EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none")


def column_name(header: str) -> str:
    """A header without its letter case and spaces: " Center X" is `center_x`."""
    return re.sub(r"[\s_]+", "_", header.strip().lower())


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table's text.

    Attributes:
      header: the column titles as written.
      rows: the cells, by the row number that a spreadsheet shows.
      delimiter: what separated them.
    """

    header: list[str]
    rows: dict[int, list[str]]
    delimiter: str


def read_sheet(path: Path, key_column: str) -> Sheet:
    """Reads the rows below the header, which is the row that has `key_column` as a cell."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from error

    lines = text.split("\n")
    headers = [
        (number, header, delimiter)
        for number, line in enumerate(lines[:_MAX_TITLE_ROWS], 1)
        for delimiter in _DELIMITERS
        if key_column
        in map(column_name, header := next(_records(line[:_MAX_HEADER], delimiter), []))
    ]
    if not headers:
        raise InputError(f"{path}: no header row with an `{key_column}` column; add one")
    number, header, delimiter = max(headers, key=lambda found: (len(found[1]), -found[0]))

    rows = {}
    try:
        for cells in _records("\n".join(lines[number:]), delimiter, strict=True):
            number += 1
            if any(cells):
                rows[number] = cells
    except csv.Error as error:
        message = f"{path}, row {number + 1}: a quotation mark is unclosed or misplaced ({error})"
        raise InputError(message) from error
    return Sheet(header, rows, delimiter)


def _records(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    return ([_unguarded(cell.strip()) for cell in cells] for cells in reader)


def decimal_marks(cells: Iterable[str], delimiter: str) -> str:
    """The marks that these numeric cells prove to be decimal, not thousands, separators."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    used = {mark for mark in ".," if any(mark in cell for cell in numbers)}
    if used == {"."} or (used == {","} and delimiter != ","):
        return used.pop()
    clear = [cell for cell in numbers if not _MAYBE_THOUSANDS.fullmatch(cell)]
    proven = {mark for mark in used if any(mark in cell for cell in clear)}
    return proven.pop() if len(proven) == 1 else ""


def parse_number(cell: str, decimal_mark: str) -> float:
    """The cell's finite number, or NaN if it is empty. Raises `ValueError` with the cause."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if text.lower() in _EMPTY:
        return math.nan
    if not _NUMBER.fullmatch(text) or math.isinf(value := float(text.replace(",", "."))):
        remedy = "; save it without thousands separators" if _GROUPED.fullmatch(text) else ""
        raise ValueError(f"{cell!r} is not a number{remedy}")
    if _MAYBE_THOUSANDS.fullmatch(text) and not (decimal_mark and decimal_mark in text):
        raise ValueError(
            f"{cell!r} may have a thousands separator; use one decimal mark throughout"
        )
    return value


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, str]]) -> None:
    """Text that a spreadsheet would run gets an apostrophe."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_guarded, header))
        writer.writerows([_guarded(row.get(title, "")) for title in header] for row in rows)


def _guarded(cell: str) -> str:
    if cell[:1].isalnum():  # nearly every cell, and faster than the patterns
        return cell
    return f"'{cell}" if _FORMULA_START.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell
