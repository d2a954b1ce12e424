"""From a cohort's files to its table, crops and markups, in a run that can be resumed."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msljax
from msljax.errors import InputError
from msljax.imaging import Case, Image, Spacing
from msljax.imaging.cropping import per_axis
from msljax.io import model_folder
from msljax.io.crop_store import CropStore
from msljax.io.files import PathLike, check_output, write_whole
from msljax.io.inputs import frames_of, gather_cases, is_table
from msljax.io.journal import Journal, journal_of, journal_path
from msljax.io.naming import common_root, distinct_stems
from msljax.io.table_writer import table_row, write_rows
from msljax.methods import Model, Progress
from msljax.workflows.detection import as_case
from msljax.workflows.exports import Exported, Exports
from msljax.workflows.streaming import Outcome, stream

_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_HELD_BYTES = 2**27  # of crops that wait for a commit
_ERRORS_KEPT = 10


class Tally(NamedTuple):
    """The rows by status, how many were resumed, the first errors, and whether it was written."""

    statuses: collections.Counter[str]
    resumed: int
    errors: list[str]
    is_written: bool


def detect_cohort(
    model_path: PathLike,
    inputs: Sequence[PathLike],
    output: Path,
    *,
    spacing: Spacing | None = None,
    exports: Exports = Exports(),  # noqa: B008, it is frozen
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    begin: Callable[[], object] = lambda: None,
    progress: Callable[[Progress], None] = lambda _: None,
) -> Tally:
    """`msljax detect`. Rows go to a journal as they come, and from there into the table at the end.

    With `resume`, only rows that are missing, were errors, or whose file has changed are done.
    `begin` is called once all checks have passed.
    """
    check_output(output, overwrite or (resume and journal_path(output).exists()))
    given, manifest = (
        [as_case(case, spacing) for case in gather_cases(inputs)],
        model_folder.read_manifest(model_path),
    )
    identity = _identity(manifest["checksum"], given, exports)
    with journal_of(output) as journal:
        is_resumed = _is_resumed(journal, identity, output, resume, overwrite)
        exports.check(
            manifest["dim"], (Path(str(case.key[0])) for case in given), overwrite or is_resumed
        )
        if not is_resumed:
            journal.start(identity)
            journal["table"] = _digest(output)
        journal.commit()
        begin()

        model, cases = (
            model_folder.load(model_path),
            [one for case in given for one in frames_of(case)],
        )
        writer = _Writer(journal, model, cases, inputs, output, exports)
        is_lost = writer.store is not None and writer.store.is_new
        todo = [n for n, case in enumerate(cases) if is_lost or not journal.has(n, _source(case))]
        export = exports if exports.crops or exports.slicer else None
        outcomes = stream(
            model, (cases[n] for n in todo), len(cases), export=export, scheduler=scheduler
        )
        errors: list[str] = []
        with contextlib.closing(outcomes):
            for done, (number, outcome) in enumerate(zip(todo, outcomes, strict=True), 1):
                writer.add(number, outcome)
                if outcome.detection.status == "error" and len(errors) < _ERRORS_KEPT:
                    errors.append(f"{outcome.detection.name}: {outcome.detection.message}")
                progress(Progress("detecting", done / len(todo), items=len(todo)))
        writer.commit()

        statuses = collections.Counter(row["status"] for row in journal.rows(len(cases)))
        is_written = statuses["error"] < len(cases) or not output.exists()
        if is_written:
            writer.finish()
        return Tally(statuses, len(cases) - len(todo), errors, is_written)


def _identity(checksum: str, cases: Sequence[Case], exports: Exports) -> dict[str, str]:
    """What must not change for a run to go on, under the words that a refusal uses."""
    digest = hashlib.sha256()
    for case in cases:
        digest.update(repr((case.key, case.group, case.spacing, dict(case.columns))).encode())
    options = [
        os.path.realpath(v) if isinstance(v, Path) else v for v in dataclasses.astuple(exports)
    ]
    return {
        "another model": checksum,
        "other inputs or another spacing": digest.hexdigest(),
        "other options": hashlib.sha256(repr(options).encode()).hexdigest(),
        "another version of msljax": msljax.__version__,
    }


def _is_resumed(
    journal: Journal, identity: dict[str, str], output: Path, resume: bool, overwrite: bool
) -> bool:
    earlier = journal["identity"]
    if earlier and resume:
        journal.check(identity, str(output))
        if not overwrite and _digest(output) not in (None, journal["table"], journal["draft"]):
            raise InputError(f"{output} was edited since; move it away, or add --overwrite")
        return True
    if earlier and not journal["is_finished"] and next(journal.rows(1), None) and not overwrite:
        raise InputError(
            f"{output} was begun; go on with --resume, or start again with --overwrite"
        )
    check_output(output, overwrite)
    return False


def _source(case: Case) -> str:
    """Changes when the case's file does."""
    with contextlib.suppress(OSError):
        state = os.stat(str(case.image))  # noqa: PTH116, this runs twice for every row
        return f"{case.short_name} {case.series} {state.st_size} {state.st_mtime_ns}"
    return "gone"


def _digest(path: Path) -> str | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Writer:
    """Writes a row's crop and markups before the row itself counts."""

    def __init__(
        self,
        journal: Journal,
        model: Model,
        cases: Sequence[Case],
        inputs: Sequence[PathLike],
        output: Path,
        exports: Exports,
    ) -> None:
        self.journal, self.cases, self.output, self.exports = journal, cases, output, exports
        self.folder, self.committed = output.resolve().parent, time.monotonic()
        self.waiting: dict[int, Image | None] = {}
        self.store, self.stems = None, []
        if exports.crops and exports.has_store:
            shape = per_axis("shape", exports.shape or 1, model.dim).tolist()
            self.store = CropStore(exports.crops, journal["run"], len(cases), shape, model.unit)
        if exports.slicer or (exports.crops and not self.store):
            folders = [path for path in map(Path, inputs) if path.is_dir() and not is_table(path)]
            root = common_root([*folders, *{Path(str(case.image)).parent for case in cases}])
            self.stems = distinct_stems(cases, root)

    def add(self, number: int, outcome: Outcome) -> None:
        found, made = outcome.detection, outcome.exported or Exported(None, None, None)
        cells: dict[str, Any] = {"crop": ""} if self.exports.crops else {}
        if self.exports.slicer and made.markups_file:
            write_whole(self.exports.slicer / f"{self.stems[number]}.mrk.json", made.markups_file)
        if self.exports.crops and made.crop_file:
            cells["crop"] = self.exports.crops / f"{self.stems[number]}.nii.gz"
            write_whole(cells["crop"], made.crop_file)
        if self.store:
            self.waiting[number], cells["crop"] = made.crop, number if made.crop else ""
        row = table_row(
            dataclasses.replace(found, columns={**found.columns, **cells}) if cells else found,
            self.folder,
        )
        self.journal.record(number, "" if found.status == "error" else _source(found), row)
        held = len(self.waiting) * made.crop.voxels.nbytes if made.crop else 0
        if held > _MOST_HELD_BYTES or time.monotonic() - self.committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        if self.store:
            self.store.write(self.waiting)
        self.journal.commit()
        self.waiting, self.committed = {}, time.monotonic()

    def finish(self) -> None:
        def note(draft: Path) -> None:  # so that a kill around the rename is not taken for an edit
            self.journal["draft"] = _digest(draft)
            self.journal.commit()

        if self.store:
            self.store.finish()
        write_rows(lambda: self.journal.rows(len(self.cases)), self.output, note)
        self.journal["table"], self.journal["is_finished"] = self.journal["draft"], True
        self.journal.commit()
