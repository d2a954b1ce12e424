"""Reading the cells of one row, and collecting what is wrong with them."""

import math

import numpy as np

from msljax.io.tables.sheets import parse_number


class Row:
    """One row's cells, and what is wrong with them.

    Attributes:
      is_strict: whether numbers that can be read, but are out of range or
        incomplete, are a problem.
    """

    def __init__(self, cells: dict[str, str], decimal_mark: str) -> None:
        self.cells = cells
        self.decimal_mark = decimal_mark
        self.is_strict = True
        self.problems: list[str] = []

    def invalid(self, problem: str) -> None:
        """Notes a problem that counts only if `is_strict`."""
        if self.is_strict:
            self.problems.append(problem)

    def text(self, column: str) -> str:
        """A cell, which is empty if the row or the table lacks it."""
        return self.cells.get(column, "")

    def numbers(self, names: list[str], *, positive: tuple[str, ...] = ()) -> np.ndarray | None:
        """The numbers of columns that are filled together; None if all are empty or one is bad."""
        values = {}
        for name in names:
            try:
                value = parse_number(self.text(name), self.decimal_mark)
            except ValueError as error:
                self.problems.append(f"column {name}: {error}")
                continue
            if name.startswith(positive) and value <= 0:
                self.invalid(f"column {name}: must be above 0, not {self.text(name)}")
            else:
                values[name] = value
        if len(values) < len(names):
            return None
        empty = [name for name in names if math.isnan(values[name])]
        if 0 < len(empty) < len(names):
            self.invalid(f"column {empty[0]}: empty; fill or clear all of {', '.join(names)}")
        return None if empty else np.array(list(values.values()))

    def choice(self, column: str, allowed: tuple[str, ...]) -> str:
        """A cell in lower case, which must be empty or one of these words."""
        if (value := self.text(column).lower()) and value not in allowed:
            self.problems.append(
                f"column {column}: {value!r} is not one of {', '.join(allowed)}; "
                "correct it, or rename the column if it has a meaning of your own"
            )
        return value
