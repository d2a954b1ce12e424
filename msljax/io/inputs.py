"""What a user points detection at: images, folders and tables."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msljax.errors import InputError
from msljax.imaging import Case, Image
from msljax.io.files import PathLike
from msljax.io.formats import dicom
from msljax.io.formats.pictures import STILL_SUFFIXES
from msljax.io.formats.zarr import is_zarr
from msljax.io.images import FORMATS, frame_count, has_own_file
from msljax.io.table_reader import read_cases

_TABLES = (".csv", ".tsv", ".txt")


def is_table(path: Path) -> bool:
    """Whether the name is that of a table."""
    return path.suffix.lower() in _TABLES


def gather_cases(inputs: Iterable[PathLike], leave_out: Path | None = None) -> list[Case]:
    """An unlabelled case for each image, in order and without repeats.

    Folders are searched recursively, through links, passing over hidden files and folders, and
    the folder `leave_out`. If a table names an image too, its row is the one that counts.

    Raises:
      InputError: a table is bad or repeats an image, or a folder or table has no image.
    """
    cases: dict[object, Case] = {}
    rows: set[object] = set()
    skipped = [leave_out.resolve()] if leave_out else []
    for path in dict.fromkeys(map(Path, inputs)):
        from_table = is_table(path) and not path.is_dir()
        found = (
            read_cases(path, labels=False) if from_table else list(images_in(path, set(skipped)))
        )
        if not found:
            raise InputError(f"{path} holds no {FORMATS} image; check the path")
        for case in found:
            key = case.key
            if from_table and key in rows:
                raise InputError(f"{path}: {case.name} has a row already; keep one")
            if from_table:
                rows.add(key)
            if from_table or key not in cases:
                cases[key] = case
    return list(cases.values())


def images_in(path: Path, visited: set[Path] | None = None) -> Iterator[Case]:
    """A case for each image file, Zarr store and DICOM series at or below a path."""
    visited = set() if visited is None else visited
    if path.is_dir() and path.resolve() in visited:
        return
    if not path.is_dir() or is_zarr(path):
        yield Case(path)
    else:
        visited.add(path.resolve())
        entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(".")]
        stacks, singles, _ = dicom.contents([entry for entry in entries if not has_own_file(entry)])
        yield from (Case(path, series=series if len(stacks) > 1 else None) for series in stacks)
        for entry in entries:
            if has_own_file(entry) or entry in singles or entry.is_dir():
                yield from images_in(entry, visited)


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
