"""Which run may write into a folder now, and for which table its files were written."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from msljax.errors import InputError
from msljax.io.files import digest_of, flush, write_whole

LOCK, LEDGER = ".msljax-lock", ".msljax-files"


@contextlib.contextmanager
def locked(lock: Path, output: Path) -> Iterator[None]:
    """Keeps other runs away from an output. The system lets go of the lock if this run is killed.

    Folders that were made only to hold the lock are removed with it.
    """
    import filelock

    made = list(itertools.takewhile(lambda folder: not folder.exists(), lock.parents))
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is writing {output}; wait, or name another") from None
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from error
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # a folder that holds anything stays
                lock.unlink()
                for folder in made:
                    folder.rmdir()


def table_name(table: Path, folder: Path) -> str:
    """How a folder names its table: relative, so both can move together. Both are resolved."""
    return Path(os.path.relpath(table, folder) if table.drive == folder.drive else table).as_posix()


class Ledger:
    """Writes a table's files into a folder, and knows them again in a later run.

    The folder keeps a hidden list with a line for each file written: its name, its table and its
    digest. The line is added before the file is, so a kill leaves no file unaccounted for.
    """

    def __init__(self, folder: Path, table: Path) -> None:
        self.folder, self.table = folder, table_name(table, folder)
        self._list = folder / LEDGER
        self._files: dict[str, tuple[str, set[str]]] = {}
        for line in self._list.read_bytes().splitlines() if self._list.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # a kill may have cut it short
                self._note(*json.loads(line))

    def _note(self, name: str, table: str, digest: str) -> None:
        if self.table_of(name) != table:
            self._files[name] = table, set()
        self._files[name][1].add(digest)

    def table_of(self, name: str) -> str | None:
        """The table that a file was last written for, if that is known."""
        return self._files[name][0] if name in self._files else None

    def is_own(self, name: str) -> bool:
        """Whether the file was written for this table and is unchanged since."""
        table, digests = self._files.get(name, (None, set()))
        return table == self.table and digest_of(self.folder / name) in digests

    def write(self, name: str, content: bytes) -> None:
        """Writes or replaces a file, as this table's."""
        entry = name, self.table, hashlib.sha256(content).hexdigest()
        with self._list.open("a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(entry)}")
        self._note(*entry)
        write_whole(self.folder / name, content)

    def commit(self) -> None:
        """Has the list on the disk."""
        if self._list.exists():
            flush(self._list)
