"""What a run asks of each kind of output beside its table, such as crops or markups."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image, Unit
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
      name: unique to the run, and kept when it is resumed.
      earlier: the name of the last run for this table, if its journal is still there.
      may_replace: whether outputs that are not empty may be written to.
    """

    table: Path
    inputs: Sequence[PathLike]
    cases: Sequence[Case]
    dim: int
    unit: Unit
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

    def add(self, number: int, found: Detection, made: Any) -> dict[str, str]:
        """Takes what `export` made, or None for a row without a box. Gives cells for the row."""

    def commit(self) -> None:
        """Has everything so far on the disk."""

    def finish(self) -> None:
        """Completes the output, just before the table is written."""


def export_for(writers: Sequence[Writer]) -> Export | None:
    """One picklable function that gives a list with the result of each writer's `export`."""
    return functools.partial(_each, [writer.export for writer in writers]) if writers else None


def _each(exports: Sequence[Export], image: Image, found: Detection) -> list[Any]:
    return [export(image, found) for export in exports]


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

    def __init__(self, path: Path, suffix: str, export: Export) -> None:
        self.path, self.suffix, self.export = path, suffix, export
        self.folder = output_folder(path)
        self.lock = self.folder / LOCK

    def check(self, run: Run) -> None:
        """Refuses a folder that is in use, and reads which files are whose."""
        if not (run.may_replace or run.is_resumed or is_empty(self.folder)):
            raise InputError(f"{self.path} is not empty; name another, or use --overwrite")
        self.ledger = Ledger(self.folder, run.table)
        self.names = [stem + self.suffix for stem in run.stems]

    def open(self, run: Run) -> None:
        """The folder is there already, since it holds the lock."""

    def commit(self) -> None:
        """Each file is on the disk as soon as it is written, so only the ledger is left."""
        self.ledger.commit()

    def finish(self) -> None:
        """Each file is in its place already."""
