"""Reading a case table."""

import collections
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose
from msljax.imaging import Spacing
from msljax.io.files import PathLike
from msljax.io.tables import columns
from msljax.io.tables.row import Row
from msljax.io.tables.sheets import Sheet, decimal_marks, read_sheet

_QUATERNION_TOLERANCE = 0.05
_SUMMARIES = ("total", "totals", "sum", "mean", "average")  # as a spreadsheet's last row begins
_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")


def read_cases(path: PathLike, *, labels: bool = True, strict: bool = True) -> list[Case]:
    """Reads a case table. No image is opened. Rows that `detect` wrote come as `Detection`s.

    Args:
      path: the CSV file.
      labels: whether to read boxes, landmarks, masks and statuses at all.
      strict: if false, numbers that make no valid box or landmark, such as a size below 0, are
        left out and are no error. Text that is no number is always an error.

    Raises:
      InputError: with the row and column of every bad value.
    """
    path = Path(path)
    sheet = read_sheet(path, "image")
    results = _result_columns(sheet, labels)
    header = columns.names(sheet.header, results)
    repeated = [
        title for title, count in collections.Counter(header).items() if title and count > 1
    ]
    if repeated:
        raise InputError(f"{path}: the column {repeated[0]} is there twice; keep one")
    layout = _Layout(path, header, results, labels, strict)
    numeric = [index for index, title in enumerate(header) if title in layout.numeric]
    cells = (row[index] for row in sheet.rows.values() for index in numeric if index < len(row))
    mark = decimal_marks(cells, sheet.delimiter)

    rows = [dict(zip(header, cells, strict=False)) for cells in sheet.rows.values()]
    if rows and not any(row.get("image") for row in rows):
        raise InputError(
            f"{path}: column image: empty in every row, as for images that were in memory; "
            "name the files there, or in Python pass the cases themselves instead of their table"
        )

    cases, problems = [], []
    for (number, cells_of_row), by_title in zip(sheet.rows.items(), rows, strict=True):
        row = Row(by_title, mark)
        if any(cells_of_row[len(header) :]):
            row.problems.append("it has more cells than the header; quote text that holds commas")
        else:
            cases.append(layout.case(row))
        problems += [f"{path}, row {number}: {problem}" for problem in row.problems]
    raise_if_any(problems)
    return cases


def _result_columns(sheet: Sheet, labels: bool) -> tuple[str, ...]:
    """Which of `columns.WRITTEN_BY_DETECT` have their msljax meaning, and are not the user's own.

    Where labels are read, a status decides what is trained on, so it is always ours. Where they are
    not, our columns are dropped, so the table must show that `detect` wrote them.
    """
    header = columns.names(sheet.header, columns.WRITTEN_BY_DETECT)
    has_results = "status" in header and "confidence" in header
    if labels:
        return columns.WRITTEN_BY_DETECT if has_results else ("status",)
    rows = (Row(dict(zip(header, cells, strict=False)), "") for cells in sheet.rows.values())
    is_detected = has_results and "center_x" in header and any(map(_looks_detected, rows))
    return columns.WRITTEN_BY_DETECT if is_detected else ()


def _looks_detected(row: Row) -> bool:
    _result(row)
    row.choice("status", columns.STATUSES)
    return not row.problems


def _result(row: Row) -> dict[str, Any]:
    """The fields that a `Detection` has beyond a `Case`."""
    row.decimal_mark = ".,"[("," in row.text("confidence"))]  # at most 1, so never thousands
    numbers = row.numbers(["confidence"])
    confidence = None if numbers is None else float(numbers[0])
    if confidence is not None and not 0 <= confidence <= 1:
        row.problems.append(f"column confidence: must be from 0 to 1, not {row.text('confidence')}")
    return {
        "confidence": confidence,
        "unit": row.choice("unit", columns.UNITS) or "mm",
        "reason": row.text("reason"),
        "message": row.text("message"),
    }


class _Layout:
    """What a header says, and how to read a row under it."""

    def __init__(
        self, path: Path, header: list[str], results: tuple[str, ...], labels: bool, strict: bool
    ) -> None:
        self.folder = path.resolve().parent
        self.labels, self.strict = labels, strict
        self.dim = 3 if set(header) & (set(columns.box(3)) - set(columns.box(2))) else 2
        self.landmarks = tuple(dict.fromkeys(filter(None, map(columns.landmark_of, header))))
        self.is_result = labels and "confidence" in results

        geometry = columns.box(self.dim) + [
            column
            for name in self.landmarks
            for column in columns.vector(f"landmark_{name}", self.dim)
        ]
        missing = [column for column in geometry if column not in header]
        if labels and 0 < len(missing) < len(geometry):
            raise InputError(
                f"{path}: a {self.dim}D table also needs the columns {', '.join(missing)}"
            )
        self.measures = columns.measures(header) if "confidence" in results else []
        self.numeric = {*columns.SPACING, *(geometry + self.measures if labels else ())}
        ours = {
            *columns.KEY,
            "group",
            *columns.SPACING,
            "undirected",
            *(name for name in results if name != "crop" or not labels),
            *columns.box(2),
            *columns.box(3),
            *columns.MASK,
            *self.measures,
        }
        self.others = [t for t in header if t and t not in ours and not columns.landmark_of(t)]

    def case(self, row: Row) -> Case:
        if not row.text("image"):
            row.problems.append("column image: empty; name the file or remove the row")
        if row.text("image").lower() in _SUMMARIES and not self._path(row.text("image")).exists():
            row.problems.append(f"column image: {row.text('image')} is no file; remove the row")
        fields: dict[str, Any] = {
            "image": self._path(row.text("image")),
            "group": row.text("group") or None,
            "series": row.text("series") or None,
            "frame": self._frame(row),
            "spacing": self._spacing(row),
            "columns": {title: row.text(title) for title in self.others},
        }
        if not self.labels:
            fields["columns"] = columns.set_apart(fields["columns"], columns.WRITTEN_BY_DETECT)
            return Case(**fields)
        for title in filter(lambda title: columns.is_path(title, row.text(title)), self.others):
            fields["columns"][title] = str(self._path(row.text(title)))

        fields["mask"] = self._path(row.text("mask")) if row.text("mask") else None
        fields["mask_values"] = row.text("mask_values")
        fields["status"] = row.choice("status", columns.STATUSES)
        fields["undirected"] = row.choice("undirected", _TRUE + _FALSE) in _TRUE
        if fields["status"] not in ("absent", "error"):
            row.is_strict = self.strict
            fields |= {"pose": self._pose(row), "landmarks": self._landmarks(row)}
        if not self.is_result:
            return Case(**fields)
        sizes = {title: row.numbers([title]) for title in self.measures}
        fields["measures"] = {t: float(size[0]) for t, size in sizes.items() if size is not None}
        return Detection(**fields, **_result(row), dim=self.dim, landmark_names=self.landmarks)

    def _path(self, text: str) -> Path:
        text = text.replace("\\", "/")
        path = Path(os.path.normpath(self.folder / text))
        if text.isascii() or os.path.lexists(path):
            return path
        # macOS may spell an accent as a character of its own, and other systems tell the two apart.
        spellings = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
        others = (os.path.normpath(self.folder / spelling) for spelling in spellings)
        return Path(next(filter(os.path.lexists, others), path))

    def _frame(self, row: Row) -> int | None:
        if (numbers := row.numbers(["frame"])) is None:
            return None
        if numbers[0] < 0 or numbers[0] % 1:
            row.problems.append(f"column frame: {row.text('frame')} is not a whole number from 0")
        return int(numbers[0])

    def _spacing(self, row: Row) -> Spacing | None:
        one = row.numbers(["spacing"], positive=("spacing",))
        pair = row.numbers(columns.vector("spacing", 2), positive=("spacing",))
        if pair is None:
            return None if one is None else float(one[0])
        if one is not None and (pair != one).any():
            row.problems.append("column spacing: differs from spacing_x and spacing_y; keep one")
        return tuple(pair.tolist())

    def _pose(self, row: Row) -> Pose | None:
        if (numbers := row.numbers(columns.box(self.dim), positive=("size",))) is None:
            return None
        length = np.linalg.norm(numbers[3:7])
        if self.dim == 3 and abs(length - 1) > _QUATERNION_TOLERANCE:
            row.invalid(f"columns quat_w to quat_z: the length is {length:.3g}, not 1")
            return None
        return columns.pose_from_numbers(numbers, self.dim)

    def _landmarks(self, row: Row) -> dict[str, np.ndarray]:
        points = {n: row.numbers(columns.vector(f"landmark_{n}", self.dim)) for n in self.landmarks}
        return {name: point for name, point in points.items() if point is not None}
