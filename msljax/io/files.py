"""Replacing an output only with permission, and only once its replacement is whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from msljax.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def check_output(path: Path, overwrite: bool) -> None:
    """Raises `InputError` now if `path` may not or cannot be written later."""
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists; choose another name, or replace it with --overwrite (overwrite=True)"
        )
    with scratch_beside(path):
        pass


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary folder from which a rename to `path` is atomic."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name[:60]}.", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def flush(path: Path) -> None:
    """Has the file's content on the disk before a rename makes it count."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` in one rename."""
    with scratch_beside(path) as scratch:
        yield (draft := scratch / path.name)
        flush(draft)
        draft.replace(path)


def write_whole(path: Path, content: bytes) -> None:
    """Writes or replaces a file, whole or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)
