"""What a run asks of each kind of output beside its table, such as crops or masks."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image, Unit
from msljax.imaging.structures import Structure
from msljax.io.files import PathLike, resolved
from msljax.io.naming import common_root, distinct_stems
from msljax.io.ownership import LEDGER, LOCK, Ledger
from msljax.io.tables.reader import read_cases
from msljax.workflows.inference.job import Export


@dataclasses.dataclass(frozen=True)
class Run:
    """What writers know of a run of `detect`.

    Attributes:
      table: the output, resolved.
      inputs: as the user gave them.
      cases: one for each row.
      dim: the model's.
      unit: the model's.
      structures: the model's. There are none if the run makes no masks.
      name: unique to the run, and kept when it is resumed.
      earlier: the name of the last run for this table, if its journal is still there.
      may_replace: whether outputs that are not empty may be written to.
    """

    table: Path
    inputs: Sequence[PathLike]
    cases: Sequence[Case]
    dim: int
    unit: Unit
    structures: Sequence[Structure]
    name: str
    earlier: str | None
    may_replace: bool

    @property
    def is_resumed(self) -> bool:
        """Whether it goes on from the earlier run."""
        return self.name == self.earlier

    @functools.cached_property
    def stems(self) -> list[str]:
        """The name of each row's files, without a suffix."""
        folders = [path for path in map(Path, self.inputs) if path.is_dir()]
        root = common_root([*folders, *{Path(str(case.image)).parent for case in self.cases}])
        return distinct_stems(self.cases, root)

    @functools.cached_property
    def earlier_rows(self) -> list[Case]:
        """The rows of the table that is being replaced, if it can be read."""
        try:
            return read_cases(self.table, strict=False)
        except InputError:
            return []


class Writer(Protocol):
    """One kind of output. A run holds its `lock`, and calls the methods in this order.

    Attributes:
      path: as the user gave it.
      lock: a file that every run for this output would lock.
      export: the work that needs the image. It runs on other threads and in other processes, so it
        must be picklable and keep no state.
    """

    path: Path
    lock: Path
    export: Export

    def check(self, run: Run) -> None:
        """Raises `InputError` for what would fail or destroy. It changes nothing on the disk."""

    def open(self, run: Run) -> None:
        """Gets ready to write, once every writer's check has passed."""

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Whether what was written for this row, before the run was resumed, is still there."""

    def add(self, number: int, found: Detection, made: Any) -> Detection:
        """Takes what `export` made, or None without a box. Gives the row, naming its output."""

    def commit(self) -> None:
        """Has everything so far on the disk."""

    def finish(self) -> None:
        """Completes the output, just before the table is written."""


def export_for(writers: Sequence[Writer]) -> Export:
    """One picklable function that gives a list with the result of each writer's `export`."""
    return functools.partial(_each, [writer.export for writer in writers])


def _each(exports: Sequence[Export], image: Image, found: Detection) -> list[Any]:
    return [export(image, found) for export in exports]


def has_box(row: Mapping[str, str]) -> bool:
    """Whether a row of the journal has a box, and so should have outputs."""
    return row["status"] in ("ok", "review")


def check_outside_inputs(path: Path, run: Run, what: str) -> None:
    """Refuses a folder for crops or masks that holds any of the run's images."""
    folder = path.resolve()
    if any(Path(image).is_relative_to(folder) for image in {str(c.key[0]) for c in run.cases}):
        raise InputError(f"{path} holds inputs; put the {what} outside the input folders")


def of_another_table(path: Path, table: str | None, column: str) -> InputError:
    """The refusal to replace files that another table names in this column."""
    name = os.path.relpath(path.resolve() / table) if table else "another table"
    return InputError(
        f"{path} is not empty: it holds the {column}s of {name}, whose `{column}` column would "
        f"then point at other {column}s; name another place for these, or delete those"
    )


def is_empty(folder: Path) -> bool:
    """Whether it is missing, or holds only msljax's own records."""
    return not folder.exists() or all(
        entry.name in (LOCK, LEDGER) or entry.match(".*.journal") for entry in folder.iterdir()
    )


def output_folder(path: Path) -> Path:
    """The resolved path, unless it cannot be a folder."""
    folder = resolved(path)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{path} is a file; name a folder")
    return folder


class FolderWriter:
    """The common part of writers that put a file for each row into a folder."""

    def __init__(self, path: Path, export: Export) -> None:
        self.path, self.export = path, export
        self.folder = output_folder(path)
        self.lock = self.folder / LOCK

    def check(self, run: Run) -> None:
        """Refuses a folder that is in use, and reads which files are whose."""
        if not (run.may_replace or run.is_resumed or is_empty(self.folder)):
            raise InputError(f"{self.path} is not empty; name another, or use `overwrite=True`")
        self.ledger = Ledger(self.folder, run.table)

    def open(self, run: Run) -> None:
        """The folder is there already, since it holds the lock."""

    def commit(self) -> None:
        """Each file is on the disk as soon as it is written, so only the ledger is left."""
        self.ledger.commit()

    def finish(self) -> None:
        """Each file is in its place already."""


class EditableWriter(FolderWriter):
    """For files that people draw or correct. Only this table's own, unchanged ones are replaced."""

    def __init__(self, path: Path, what: str, export: Export) -> None:
        super().__init__(path, export)
        self.what = what
        self.kept: list[str] = []

    def update(self, name: str, content: bytes | None) -> bool:
        """Writes the file, or without content removes it. Says whether it now has that content."""
        file = self.folder / name
        # A link is the user's, whether it leads to a file of this table or to nothing at present.
        if file.is_symlink() or (file.exists() and not self.ledger.is_own(name)):
            if not file.is_file() or file.read_bytes() != content:
                self.kept.append(name)
                return False
        elif content:
            self.ledger.write(name, content)
        else:
            file.unlink(missing_ok=True)
        return content is not None

    def finish(self) -> None:
        """Tells of the files that do not show what was found."""
        if self.kept:
            warnings.warn(
                f"{self.what} that were edited, or not written for this table, are kept as they "
                f"are: {len(self.kept)}, such as {self.path / self.kept[0]}; "
                f"the table does not name them. To get the new {self.what}, delete them or name "
                "another folder",
                stacklevel=1,
            )
