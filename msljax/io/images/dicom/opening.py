"""Opening DICOM files and folders. A folder's headers are read once for all its series."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from msljax.errors import InputError
from msljax.io.images.dicom.series import Contents, read_contents
from msljax.io.images.dicom.slices import read_slices
from msljax.io.images.dicom.volumes import alike, open_slices
from msljax.io.images.opened import Opened

_FOLDERS_KEPT = 16  # a few more than the threads that read at once
_CLOCK_TICK_NS = 20_000_000  # two changes this close may leave a folder with the same time stamp
_SERIES_SHOWN = 20


class _Folder:
    """A folder's contents, which are read again only after a change."""

    def __init__(self, path: Path, is_other_format: Callable[[Path], bool]) -> None:
        self._path, self._is_other_format = path, is_other_format
        self._contents = Contents()
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._own_stamp: tuple[int, ...] | None = None
        self._lock = threading.Lock()

    def contents(self, series: str | None) -> Contents:
        """For a series that it knows, only the folder itself and that series' files are checked."""
        with self._lock:
            own_stamp, own = _stamp(self._path), self._contents.files.get(series or "")
            if series and own and own_stamp == self._own_stamp:
                watched = (*own, *self._contents.damaged)
                if all(_stamp(file) == self._stamps[file] for file in watched):
                    return self._contents
            is_settled = abs(time.time_ns() - self._path.stat().st_mtime_ns) > _CLOCK_TICK_NS
            shown = (entry for entry in self._path.iterdir() if not entry.name.startswith("."))
            named = (entry for entry in shown if not self._is_other_format(entry))
            # Unlike `Path.is_file`, this raises nothing for a link into a forbidden folder.
            candidates = sorted(filter(os.path.isfile, named))
            stamps = {file: _stamp(file) for file in candidates}
            if stamps != self._stamps:
                self._contents, self._stamps = read_contents(candidates), stamps
            self._own_stamp = own_stamp if is_settled else None
            return self._contents


@functools.lru_cache(maxsize=_FOLDERS_KEPT)
def _folder(path: Path, is_other_format: Callable[[Path], bool]) -> _Folder:
    return _Folder(path, is_other_format)


def _stamp(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError):
        state = path.stat()
        return state.st_ino, state.st_size, state.st_mtime_ns
    return ()


def contents(
    folder: Path, is_other_format: Callable[[Path], bool], series: str | None = None
) -> Contents:
    """What a folder holds, apart from hidden files and those of the other formats.

    With `series`, the answer is quick in a large folder, but up to date only for that series.
    """
    return _folder(folder, is_other_format).contents(series)


def open_series(found: Contents, series: str | None) -> Opened:
    """A series of a folder; `series` may be None if there is only one."""
    if not found.files:
        for file, refusal in found.no_scans.items():
            raise InputError(f"{file.name}: {refusal}", "unsupported")
        raise InputError("a folder without DICOM images; name a file or subfolder", "unsupported")
    series = series or found.default
    is_unclear = series not in found.files if series else len(found.files.keys() - {""}) > 1
    if is_unclear:
        known = sorted(filter(None, found.files))
        more = f" and {len(known) - _SERIES_SHOWN} more" if len(known) > _SERIES_SHOWN else ""
        shown = ", ".join(known[:_SERIES_SHOWN])
        raise InputError(f"say which series in `series`; it holds: {shown}{more}")
    if slices := found.stacks.get(series or "") or found.joined.get(series or ""):
        for file in found.damaged:
            message = f"{file.name} is damaged, and may be one of its slices; replace or remove it"
            raise InputError(message, "missing_slice")
        return open_slices(slices)
    files = found.files[series] if series else list(found.singles)
    if len(files) > 1:
        raise InputError(f"its images make no volume or cine; name one, such as {files[0].name}")
    return open_file(files[0], series)


def open_file(path: Path, series: str | None) -> Opened:
    """One file: a slice, a cine or an enhanced multi-frame volume."""
    slices = read_slices(path)
    if series and series != slices[0].series:
        raise InputError(f"it belongs to the series {slices[0].series}, not {series}")
    if 0 < len(alike(slices)) < len(slices):
        raise InputError("its frames differ in orientation or spacing", "unsupported")
    return open_slices(slices)
