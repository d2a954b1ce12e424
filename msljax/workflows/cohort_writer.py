"""Writing a run's rows, crops and markups, in an order that a kill cannot spoil."""

import contextlib
import dataclasses
import hashlib
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msljax.imaging import Case, Image
from msljax.imaging.cropping import per_axis
from msljax.io.crop_store import CropStore
from msljax.io.files import PathLike, write_whole
from msljax.io.images import files_of
from msljax.io.journal import Journal
from msljax.io.naming import common_root, distinct_stems
from msljax.io.table_writer import table_row, write_rows
from msljax.workflows.exports import Exported, Exports
from msljax.workflows.runner import Outline
from msljax.workflows.streaming import Outcome

_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_HELD_BYTES = 2**27  # of crops that wait for a commit


def _source(case: Case) -> str:
    """Changes when a file of the case's image does. Empty if that cannot be told."""
    with contextlib.suppress(OSError):
        states = [file.stat() for file in files_of(Path(str(case.image)))]
        marks = case.key, [(state.st_size, state.st_mtime_ns) for state in states]
        return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]
    return ""


def digest_of(path: Path) -> str | None:
    """A file's SHA-256, if it exists."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Writer:
    """Writes a row's crop and markups before the row itself counts."""

    def __init__(
        self,
        journal: Journal,
        model: Outline,
        cases: Sequence[Case],
        inputs: Sequence[PathLike],
        output: Path,
        exports: Exports,
    ) -> None:
        self.journal, self.cases, self.output, self.exports = journal, cases, output, exports
        self.folder, self.committed = output.resolve().parent, time.monotonic()
        self.waiting: dict[int, Image | None] = {}
        self.store, self.stems, self.may_replace = None, [], journal["may_replace"]
        if exports.crops and exports.has_store:
            shape = per_axis("shape", exports.shape or 1, model.dim).tolist()
            self.store = CropStore(exports.crops, journal["run"], len(cases), shape, model.unit)
        if exports.slicer or (exports.crops and not self.store):
            folders = [path for path in map(Path, inputs) if path.is_dir()]
            root = common_root([*folders, *{Path(str(case.image)).parent for case in cases}])
            self.stems = distinct_stems(cases, root)

    def has(self, number: int) -> bool:
        """Whether an earlier run did the row, from the same file, and its crop is still there."""
        source = _source(self.cases[number])
        row = self.journal.row(number, source) if source else None
        if row is None or (self.store and self.store.is_new):
            return False
        return bool(self.store or not row.get("crop") or (self.folder / row["crop"]).exists())

    def add(self, number: int, outcome: Outcome) -> None:
        """Writes a row's files, or removes those of an earlier box that it no longer has."""
        found, made = outcome.detection, outcome.exported or Exported(None, None, None)
        cells: dict[str, Any] = {"crop": ""} if self.exports.crops else {}
        if self.exports.slicer and found.status != "error":
            self._write_markups(
                self.exports.slicer / f"{self.stems[number]}.mrk.json", made.markups_file
            )
        if self.exports.crops and not self.store:
            path = self.exports.crops / f"{self.stems[number]}.nii.gz"
            if made.crop_file:
                write_whole(path, made.crop_file)
                cells["crop"] = path
            elif found.status == "absent":
                path.unlink(missing_ok=True)
        if self.store:
            self.waiting[number], cells["crop"] = made.crop, number if made.crop else ""
        row = table_row(
            dataclasses.replace(found, columns={**found.columns, **cells}) if cells else found,
            self.folder,
        )
        self.journal.record(
            number, "" if found.status == "error" else _source(self.cases[number]), row
        )
        held = len(self.waiting) * made.crop.voxels.nbytes if made.crop else 0
        if held > _MOST_HELD_BYTES or time.monotonic() - self.committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def _write_markups(self, path: Path, content: bytes | None) -> None:
        if path.exists() and not self.may_replace:
            if path.read_bytes() != content:  # it may hold someone's corrections
                warnings.warn(f"{path} is kept as it is; --overwrite replaces it", stacklevel=1)
        elif content:
            write_whole(path, content)
        else:
            path.unlink(missing_ok=True)

    def commit(self) -> None:
        """Has everything so far on the disk."""
        if self.store:
            self.store.write(self.waiting)
        self.journal.commit()
        self.waiting, self.committed = {}, time.monotonic()

    def finish(self) -> None:
        """Writes the table."""

        def note(draft: Path) -> None:  # so that a kill around the rename is not taken for an edit
            self.journal["draft"] = digest_of(draft)
            self.journal.commit()

        if self.store:
            self.store.finish()
        write_rows(lambda: self.journal.rows(len(self.cases)), self.output, note)
        self.journal["table"], self.journal["is_finished"] = self.journal["draft"], True
        self.journal["may_replace"] = False
        self.journal.commit()
