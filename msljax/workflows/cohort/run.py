"""From a cohort's files to its table, masks, crops and markups, in a run that can be resumed."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msljax
from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Spacing
from msljax.io.files import PathLike, check_output, digest_of, resolved
from msljax.io.inputs import frames_of, gather_cases
from msljax.io.journal import Journal, journal_of, journal_path
from msljax.io.models.folder import model_in
from msljax.io.models.manifest import read_manifest
from msljax.io.ownership import locked
from msljax.progress import Progress
from msljax.workflows.cohort.output_options import OutputOptions
from msljax.workflows.cohort.recorder import Recorder
from msljax.workflows.cohort.writers import Run, export_for
from msljax.workflows.executors import map_ahead
from msljax.workflows.image_mapping import reading_order
from msljax.workflows.inference.detection import as_case
from msljax.workflows.inference.streaming import check_workers, default_workers, stream

_ERRORS_KEPT = 10
_HEADERS_IN_A_TASK = 16  # a picture needs none read, and would not repay a task of its own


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
    outputs: OutputOptions = OutputOptions(),  # noqa: B008, it is frozen
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    begin: Callable[[bool], object] = lambda _: None,
    progress: Callable[[Progress], None] = lambda _: None,
) -> Tally:
    """`msljax detect`. Rows go to a journal as they come, and from there into the table at the end.

    With `resume`, only rows that are missing, were errors, or whose file has changed are done.
    `begin` is called once all checks have passed, with whether an earlier run goes on.
    For `workers` and `scheduler`, see `detect_all`.
    """
    check_output(output, overwrite or (resume and journal_path(output).exists()))
    check_workers(workers, scheduler)
    own_folders = outputs.image_folders  # refuses a loop of links before the model is loaded
    manifest = read_manifest(model_path)
    model = model_in(model_path, manifest, {})
    if outputs.boxes_only:
        model = model.without_boundary()
    writers = outputs.writers(model.dim, model.structures)
    gathered = gather_cases(inputs, own_folders, dim=model.dim)
    given = [as_case(case, spacing) for case in gathered]
    identity = _identity(manifest["checksum"], given, outputs)
    with contextlib.ExitStack() as held:
        journal = held.enter_context(journal_of(output))
        for lock, path in {writer.lock: writer.path for writer in writers}.items():
            held.enter_context(locked(lock, path))
        is_resumed = _is_resumed(journal, identity, output, resume, overwrite)
        cases = _frames(given)
        run = Run(
            resolved(output),
            inputs,
            cases,
            model.dim,
            model.unit,
            model.structures,
            name=journal["run"] if is_resumed else uuid.uuid4().hex,
            earlier=journal["run"],
            # A run that was allowed to replace files keeps that right until it is finished.
            may_replace=overwrite or bool(is_resumed and journal["may_replace"]),
        )
        for writer in writers:
            writer.check(run)
        if not is_resumed:
            journal.start(identity, run.name)
            journal["table"] = digest_of(output)
        journal["may_replace"] = run.may_replace
        journal.commit()
        begin(is_resumed)

        rows = Recorder(journal, run, writers)
        todo = [number for number in reading_order(cases) if not (is_resumed and rows.has(number))]
        outcomes = stream(
            model,
            (cases[number] for number in todo),
            len(todo),
            export=export_for(writers),
            workers=workers or default_workers(model.dim, len(todo)),
            scheduler=scheduler,
        )
        errors: list[str] = []
        with contextlib.closing(outcomes):
            for done, (number, outcome) in enumerate(zip(todo, outcomes, strict=True), 1):
                rows.add(number, outcome)
                if outcome.detection.status == "error" and len(errors) < _ERRORS_KEPT:
                    errors.append(f"{outcome.detection.name}: {outcome.detection.message}")
                progress(Progress("detecting", done / len(todo), items=len(todo)))
        rows.commit()

        statuses = collections.Counter(row["status"] for row in journal.rows(len(cases)))
        is_written = statuses["error"] < len(cases) or not output.exists()
        if is_written:
            rows.finish()
        return Tally(statuses, len(cases) - len(todo), errors, is_written)


def _frames(cases: Sequence[Case]) -> list[Case]:
    """A case for each frame. The files' headers are read on several threads."""
    starts = range(0, len(cases), _HEADERS_IN_A_TASK)
    tasks = (cases[start : start + _HEADERS_IN_A_TASK] for start in starts)
    results = map_ahead(lambda task: [frame for case in task for frame in frames_of(case)], tasks)
    return [frame for frames in results for frame in frames]


def _identity(checksum: str, cases: Sequence[Case], outputs: OutputOptions) -> dict[str, str]:
    """What must not change for a run to go on, under the words that a refusal uses."""
    digest = hashlib.sha256()
    for case in cases:
        digest.update(repr((case.key, case.group, case.spacing, dict(case.columns))).encode())
    options = [
        os.path.realpath(v) if isinstance(v, Path) else v for v in dataclasses.astuple(outputs)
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
        if not overwrite and digest_of(output) not in (None, journal["table"], journal["draft"]):
            raise InputError(f"{output} was edited since; move it away, or add `overwrite=True`")
        return True
    if earlier and not journal["is_finished"] and next(journal.rows(1), None) and not overwrite:
        raise InputError(
            f"{output} was begun; go on with `resume=True`, or start again with `overwrite=True`"
        )
    check_output(output, overwrite)
    return False
