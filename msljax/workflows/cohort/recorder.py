"""Writing a run's rows and other outputs, in an order that a kill cannot spoil."""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path

from msljax.errors import with_flags
from msljax.io.files import digest_of
from msljax.io.images.reading import files_of
from msljax.io.journal import Journal
from msljax.io.tables.writer import table_row, write_rows
from msljax.workflows.cohort.writers import Run, Writer
from msljax.workflows.inference.job import Outcome

_SECONDS_BETWEEN_COMMITS = 1.0


class Recorder:
    """Has every writer's part of a row on the disk before the row itself counts."""

    def __init__(self, journal: Journal, run: Run, writers: Sequence[Writer]) -> None:
        self.journal, self.run, self.writers = journal, run, writers
        self.folder, self.committed = run.table.parent, time.monotonic()
        self._file_states: dict[str, str] = {}
        for writer in writers:
            writer.open(run)

    def has(self, number: int) -> bool:
        """Whether an earlier run did the row, from the same file, and its outputs still exist."""
        source = self._source(number)
        row = self.journal.row(number, source) if source else None
        return row is not None and all(writer.has(number, row) for writer in self.writers)

    def add(self, number: int, outcome: Outcome) -> None:
        """Takes a row, with the list that `export_for` made of its box."""
        found = outcome.detection
        exported = outcome.exported or [None] * len(self.writers)
        for writer, made in zip(self.writers, exported, strict=True):
            found = writer.add(number, found, made)
        source = "" if found.status == "error" else self._source(number)
        row = table_row(found, self.folder)
        self.journal.record(number, source, row | {"message": with_flags(found.message)})
        if time.monotonic() - self.committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def _source(self, number: int) -> str:
        """Changes when a file of the row's image does. Empty if that cannot be told."""
        case = self.run.cases[number]
        path = str(case.image)
        if path not in self._file_states:  # all frames and series of a folder share its files
            self._file_states[path] = _file_state(Path(path))
        return self._file_states[path] and _short_digest((case.key, self._file_states[path]))

    def commit(self) -> None:
        """Has everything so far on the disk."""
        for writer in self.writers:
            writer.commit()
        self.journal.commit()
        self.committed = time.monotonic()

    def finish(self) -> None:
        """Completes the other outputs, and then writes the table."""

        def note(draft: Path) -> None:  # so that a kill around the rename is not taken for an edit
            self.journal["draft"] = digest_of(draft)
            self.journal.commit()

        for writer in self.writers:
            writer.finish()
        write_rows(lambda: self.journal.rows(len(self.run.cases)), self.run.table, note)
        self.journal["table"], self.journal["is_finished"] = self.journal["draft"], True
        self.journal["may_replace"] = False
        self.journal.commit()


def _file_state(image: Path) -> str:
    with contextlib.suppress(OSError):
        states = [file.stat() for file in files_of(image)]
        return _short_digest([(state.st_size, state.st_mtime_ns) for state in states])
    return ""


def _short_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
