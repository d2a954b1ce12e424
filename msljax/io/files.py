"""Replacing an output only with permission, and only once its replacement is whole."""

import contextlib
import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from msljax.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def resolved(path: PathLike) -> Path:
    """The absolute path without links. It need not exist, but a loop of links is refused."""
    try:
        Path(path).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path} leads into a loop of links; name another") from None
    return Path(os.path.realpath(path))


def digest_of(path: Path) -> str | None:
    """A file's SHA-256, if it exists."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_output(path: Path, overwrite: bool) -> None:
    """Raises `InputError` now if `path` may not or cannot be written later."""
    if resolved(path).exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or replace it with `overwrite=True`")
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
