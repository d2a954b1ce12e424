"""Remembering facts from a file's header, which every frame of a cine asks for again."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

R = TypeVar("R")

_MOST_FILES = 64  # more than the threads have open at once


def once_per_file(read: Callable[[Path], R]) -> Callable[[Path], R]:
    """Keeps a function's answers for the latest files, as long as those do not change."""
    cached = functools.lru_cache(_MOST_FILES)(lambda path, *_: read(path))

    @functools.wraps(read)
    def remembered(path: Path) -> R:
        stat = path.stat()
        return cached(path, stat.st_ino, stat.st_size, stat.st_mtime_ns)

    return remembered
