"""What a user points detection at: images, folders and tables."""

import collections
import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.files import PathLike
from msljax.io.images.pictures import STILL_SUFFIXES
from msljax.io.images.reading import FORMATS, data_files, dicom_contents, frame_count, has_own_file
from msljax.io.images.zarr import is_zarr
from msljax.io.tables.reader import read_cases

_TABLES = (".csv", ".tsv", ".txt")
# Nobody takes these for scans, so passing over them is not worth a word.
_EXPECTED = (".csv", ".tsv", ".mrk.json", ".fcsv", "dicomdir", "thumbs.db", "desktop.ini")
_SIDECARS = (".txt", ".json")  # named after an image, as YOLO labels and BIDS metadata are

_UNREADABLE = "that could not be read"
_NO_IMAGE = f"that {{}} no {FORMATS} image"
_NO_SCAN = "that {} DICOM but no scan (a segmentation, a report or the like)"


def is_table(path: Path) -> bool:
    """Whether the name is that of a table."""
    return path.suffix.lower() in _TABLES


def gather_cases(
    inputs: Iterable[PathLike], leave_out: Iterable[Path] = (), *, dim: int = 3
) -> list[Case]:
    """An unlabelled case for each image, in order and without repeats.

    Folders are searched as by `images_in`, passing over the folders `leave_out`. If a table names
    an image too, its row is the one that counts.

    Raises:
      InputError: a table is bad or repeats an image, or a folder or table has no image.
    """
    search = _Search(dim)
    cases: dict[object, Case] = {}
    rows: set[object] = set()
    skipped = [folder.resolve() for folder in leave_out]
    for path in dict.fromkeys(map(Path, inputs)):
        from_table = is_table(path) and not path.is_dir()
        visited = set(skipped) - {path.resolve()}  # the writers refuse an input as their folder
        found = read_cases(path, labels=False) if from_table else list(search.cases(path, visited))
        if not found:
            search.announce()
            raise InputError(f"{path} holds no {FORMATS} image; check the path")
        for case in found:
            key = case.key
            if from_table and key in rows:
                raise InputError(f"{path}: {case.name} has a row already; keep one")
            if from_table:
                rows.add(key)
            if from_table or key not in cases:
                cases[key] = case
    search.announce()
    return list(cases.values())


def images_in(path: Path, visited: set[Path] | None = None, *, dim: int = 3) -> Iterator[Case]:
    """A case for each image file, Zarr store and DICOM series at or below a path.

    Links are followed. Hidden files and folders are left out in silence; a warning at the end
    counts the other files that were passed over, and the subfolders that could not be read.

    Args:
      path: a file or a folder.
      visited: the real paths of folders to leave out.
      dim: the model's dimension. Slices that each have their own series are one volume for 3,
        and stay apart for 2.

    Raises:
      InputError: the folder itself cannot be read.
    """
    search = _Search(dim)
    yield from search.cases(path, set() if visited is None else visited)
    search.announce()


class _Search:
    """A walk through folders that remembers what it passed over."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._passed: dict[tuple[str, str], set[Path]] = collections.defaultdict(set)

    def cases(self, path: Path, visited: set[Path]) -> Iterator[Case]:
        try:
            yield from self._below(path, visited) if path.is_dir() else [Case(path)]
        except OSError as error:
            message = f"{path} cannot be read ({error.strerror or error}); check its permissions"
            raise InputError(message, "unreadable") from error

    def _below(self, folder: Path, visited: set[Path]) -> Iterator[Case]:
        if (real := folder.resolve()) in visited:
            return
        if is_zarr(folder):
            yield Case(folder)
            return
        visited.add(real)
        entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
        dicom = dicom_contents(folder)
        stacks, singles = dicom.images(self._dim)
        for series in stacks:
            yield Case(folder, series=None if stacks == [dicom.default] else series)
        others = set(dicom.others)
        for entry in entries:
            try:
                if entry in singles or (has_own_file(entry) and not entry.is_dir()):
                    yield Case(entry)
                    with contextlib.suppress(OSError):  # reading the image will tell
                        others.difference_update(data_files(entry))
                elif entry.is_dir():
                    yield from self._below(entry, visited)
                elif not entry.exists():
                    self._passed["link", "to nothing"].add(entry)
            except OSError:
                self._passed["folder", _UNREADABLE].add(entry)
        if sidecars := {file for file in others if file.suffix.lower() in _SIDECARS}:
            stems = {Path(e.name.removesuffix(".gz")).stem for e in filter(has_own_file, entries)}
            stems |= {file.stem for file in singles}
            others -= {file for file in sidecars if file.stem in stems}
        for cause, files in ((_NO_IMAGE, others), (_NO_SCAN, dicom.no_scans)):
            self._passed["file", cause].update(
                file for file in files if not file.name.lower().endswith(_EXPECTED)
            )

    def announce(self) -> None:
        """One warning for each cause. The example is the largest, which is likeliest a scan."""
        for (noun, cause), paths in self._passed.items():
            if paths:
                example = max(sorted(paths), key=_size)
                if len(paths) == 1:
                    what = f"1 {noun} {cause.format('is')}: {example}"
                else:
                    what = f"{len(paths)} {noun}s {cause.format('are')}, such as {example}"
                warnings.warn(f"passed over {what}", stacklevel=3)


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0


def frames_of(case: Case) -> list[Case]:
    """A cine as one case for each frame; anything else, readable or not, as it is."""
    if isinstance(case.image, Image) or case.frame is not None:
        return [case]
    if os.fspath(case.image).lower().endswith(STILL_SUFFIXES):
        return [case]
    try:
        count = frame_count(case.image, case.series)
    except InputError:
        return [case]  # reading it meets the same error, and reports it for this case
    return [case] if count <= 1 else [dataclasses.replace(case, frame=n) for n in range(count)]
