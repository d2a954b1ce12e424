"""A run's results as they come, in an SQLite file beside its output, so that it can be resumed."""

import contextlib
import json
import sqlite3
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msljax.errors import InputError
from msljax.io.files import resolved


class Journal:
    """Rows by their number in the table, and named notes. Nothing counts until `commit`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS notes (name PRIMARY KEY, value)")
        database.execute(
            "CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, source, cells)"
        )

    def __getitem__(self, name: str) -> Any:
        found = self._database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else None

    def __setitem__(self, name: str, value: Any) -> None:
        self._database.execute("REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def start(self, identity: Mapping[str, Any], run: str | None = None) -> None:
        """Forgets any earlier run. The note "run" gets the given name, or a random one."""
        self._database.execute("DELETE FROM rows")
        self._database.execute("DELETE FROM notes")
        self["identity"], self["run"] = identity, run or uuid.uuid4().hex

    def check(self, identity: Mapping[str, Any], what: str) -> None:
        """Refuses to go on with another run. The keys of `identity` say what has changed."""
        if changed := [name for name in identity if identity[name] != self["identity"].get(name)]:
            raise InputError(
                f"{what} was begun with {' and '.join(changed)}, so it cannot be resumed; "
                "to start again, leave out `resume=True`, and add `overwrite=True` if need be"
            )

    def record(self, number: int, source: str, cells: Mapping[str, str]) -> None:
        """Keeps a row. `source` says what it was made from; if empty, it is never reused."""
        self._database.execute(
            "REPLACE INTO rows VALUES (?, ?, ?)", (number, source, json.dumps(cells))
        )

    def row(self, number: int, source: str) -> dict[str, str] | None:
        """The row, if it is there and was made from this source."""
        query = "SELECT cells FROM rows WHERE number = ? AND source = ?"
        found = self._database.execute(query, (number, source)).fetchone()
        return json.loads(found[0]) if found else None

    def rows(self, count: int) -> Iterator[dict[str, str]]:
        """The first rows, in order."""
        query = "SELECT cells FROM rows WHERE number < ? ORDER BY number"
        return (json.loads(cells) for (cells,) in self._database.execute(query, (count,)))

    def commit(self) -> None:
        """Has everything so far on the disk."""
        self._database.commit()


def journal_path(table: Path) -> Path:
    """Where a table's journal lies."""
    real = resolved(table)
    return real.with_name(f".{real.name}.journal")


@contextlib.contextmanager
def journal_of(table: Path) -> Iterator[Journal]:
    """Opens or makes the table's journal, and keeps every other run out of it meanwhile."""
    is_unused = False
    try:
        with contextlib.closing(sqlite3.connect(journal_path(table), timeout=0)) as database:
            # In this mode the lock of the first write is held until the process lets go or dies.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            database.execute("BEGIN EXCLUSIVE")
            journal = Journal(database)
            try:
                yield journal
            finally:
                is_unused = journal["identity"] is None
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"another run is writing {table}; wait, or name another output"
            ) from None
        is_damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = (
            "delete it and start again" if is_damaged else "make room, and go on with `resume=True`"
        )
        raise InputError(f"cannot write {journal_path(table)}: {error}; {remedy}") from error
    finally:
        if is_unused:
            journal_path(table).unlink(missing_ok=True)
