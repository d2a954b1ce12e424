"""Reading a case table."""

import collections
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose
from msljax.imaging import Case, Detection, Spacing
from msljax.io import columns
from msljax.io.files import PathLike
from msljax.io.sheets import decimal_marks, parse_number, read_sheet

_QUATERNION_TOLERANCE = 0.05
_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")


def read_cases(path: PathLike, *, labels: bool = True, strict: bool = True) -> list[Case]:
    """Reads a case table. No image is opened. Rows that `detect` wrote come as `Detection`s.

    Args:
      path: the CSV file.
      labels: whether to read boxes, landmarks, masks and statuses at all.
      strict: if false, a box or landmark that is not valid is left out and is no error.

    Raises:
      InputError: with the row and column of every bad value.
    """
    path = Path(path)
    sheet = read_sheet(path, "image")
    header = [columns.canonical(title) for title in sheet.header]
    repeated = [
        title for title, count in collections.Counter(header).items() if title and count > 1
    ]
    if repeated:
        raise InputError(f"{path}: the column {repeated[0]} is there twice; keep one")
    layout = _Layout(path, header, labels, strict)
    numeric = [index for index, title in enumerate(header) if title in layout.numeric]
    cells = (row[index] for row in sheet.rows.values() for index in numeric if index < len(row))
    mark = decimal_marks(cells, sheet.delimiter)

    cases, problems = [], []
    for number, cells_of_row in sheet.rows.items():
        row = _Row(dict(zip(header, cells_of_row, strict=False)), mark)
        if any(cells_of_row[len(header) :]):
            row.problems.append("it has more cells than the header; quote text that holds commas")
        else:
            cases.append(layout.case(row))
        problems += [f"{path}, row {number}: {problem}" for problem in row.problems]
    raise_if_any(problems)
    return cases


class _Row:
    """One row's cells, and what is wrong with them."""

    def __init__(self, cells: dict[str, str], decimal_mark: str) -> None:
        self.cells = cells
        self.decimal_mark = decimal_mark
        self.problems: list[str] = []

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def numbers(self, names: list[str], *, positive: tuple[str, ...] = ()) -> np.ndarray | None:
        """The numbers of columns that are filled together; None if all are empty or one is bad."""
        values, before = [], len(self.problems)
        for name in names:
            try:
                values.append(parse_number(self.text(name), self.decimal_mark))
                if name.startswith(positive) and values[-1] <= 0:
                    raise ValueError(f"must be above 0, not {self.text(name)}")
            except ValueError as error:
                self.problems.append(f"column {name}: {error}")
        if len(self.problems) > before:
            return None
        empty = [name for name, value in zip(names, values, strict=True) if math.isnan(value)]
        if 0 < len(empty) < len(names):
            self.problems.append(
                f"column {empty[0]}: empty; fill or clear all of {', '.join(names)}"
            )
        return None if empty else np.array(values)

    def choice(self, column: str, allowed: tuple[str, ...]) -> str:
        if (value := self.text(column).lower()) and value not in allowed:
            self.problems.append(f"column {column}: {value!r} is not one of {', '.join(allowed)}")
        return value


class _Layout:
    """What a header says, and how to read a row under it."""

    def __init__(self, path: Path, header: list[str], labels: bool, strict: bool) -> None:
        self.folder = path.resolve().parent
        self.labels, self.strict = labels, strict
        self.dim = 3 if set(header) & (set(columns.box(3)) - set(columns.box(2))) else 2
        self.landmarks = tuple(dict.fromkeys(filter(None, map(columns.landmark_of, header))))
        self.is_result = labels and "status" in header and "confidence" in header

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
        self.numeric = {*columns.SPACING, *(geometry if labels else ())}
        ours = {
            *columns.KEY,
            "group",
            *columns.SPACING,
            "undirected",
            *columns.RESULT,
            *columns.box(2),
            *columns.box(3),
        }
        if not labels:
            ours |= {*columns.MASK, "crop"}
        self.others = [t for t in header if t and t not in ours and not columns.landmark_of(t)]

    def case(self, row: _Row) -> Case:
        if not row.text("image"):
            row.problems.append("column image: empty; name the file or remove the row")
        fields: dict[str, Any] = {
            "image": self._path(row.text("image")),
            "group": row.text("group") or None,
            "series": row.text("series") or None,
            "frame": self._frame(row),
            "spacing": self._spacing(row),
            "columns": {title: row.text(title) for title in self.others},
        }
        for title in filter(lambda title: columns.is_path(title, row.text(title)), self.others):
            fields["columns"][title] = str(self._path(row.text(title)))
        if not self.labels:
            return Case(**fields)

        fields["status"] = row.choice("status", columns.STATUSES)
        fields["undirected"] = row.choice("undirected", _TRUE + _FALSE) in _TRUE
        before = len(row.problems)
        if fields["status"] not in ("absent", "error"):
            fields |= {"pose": self._pose(row), "landmarks": self._landmarks(row)}
        if not self.strict:
            del row.problems[before:]
        if not self.is_result:
            return Case(**fields)
        row.decimal_mark = ".,"[("," in row.text("confidence"))]  # at most 1, so never thousands
        confidence = row.numbers(["confidence"])
        fields |= {
            "confidence": None if confidence is None else float(confidence[0]),
            "unit": row.choice("unit", ("mm", "px")) or "mm",
            "reason": row.text("reason"),
            "message": row.text("message"),
        }
        return Detection(**fields, dim=self.dim, landmark_names=self.landmarks)

    def _path(self, text: str) -> Path:
        return Path(os.path.normpath(self.folder / text.replace("\\", "/")))

    def _frame(self, row: _Row) -> int | None:
        if (numbers := row.numbers(["frame"])) is None:
            return None
        if numbers[0] < 0 or numbers[0] % 1:
            row.problems.append(f"column frame: {row.text('frame')} is not a whole number from 0")
        return int(numbers[0])

    def _spacing(self, row: _Row) -> Spacing | None:
        one = row.numbers(["spacing"], positive=("spacing",))
        pair = row.numbers(columns.vector("spacing", 2), positive=("spacing",))
        if pair is None:
            return None if one is None else float(one[0])
        if one is not None and (pair != one).any():
            row.problems.append("column spacing: differs from spacing_x and spacing_y; keep one")
        return tuple(pair.tolist())

    def _pose(self, row: _Row) -> Pose | None:
        if (numbers := row.numbers(columns.box(self.dim), positive=("size",))) is None:
            return None
        length = np.linalg.norm(numbers[3:7])
        if self.dim == 3 and abs(length - 1) > _QUATERNION_TOLERANCE:
            row.problems.append(f"columns quat_w to quat_z: the length is {length:.3g}, not 1")
            return None
        return columns.pose_from_numbers(numbers, self.dim)

    def _landmarks(self, row: _Row) -> dict[str, np.ndarray]:
        points = {n: row.numbers(columns.vector(f"landmark_{n}", self.dim)) for n in self.landmarks}
        return {name: point for name, point in points.items() if point is not None}
