"""What a user points detection at: images, folders and tables."""

from collections.abc import Iterable
from pathlib import Path

from msljax.errors import InputError
from msljax.imaging import Case
from msljax.io.files import PathLike
from msljax.io.images import is_image
from msljax.io.table_reader import read_cases

_TABLES = (".csv", ".tsv", ".txt")


def is_table(path: Path) -> bool:
    """Whether the name is that of a table."""
    return path.suffix.lower() in _TABLES


def gather_cases(inputs: Iterable[PathLike]) -> list[Case]:
    """An unlabelled case for each image, in order and without repeats.

    Folders are searched recursively, passing over hidden files and folders.

    Raises:
      InputError: a table is bad, or a folder or table has no image.
    """
    cases: dict[object, Case] = {}
    for path in map(Path, inputs):
        if path.is_dir():
            found = [Case(file) for file in sorted(path.rglob("*")) if _is_listed(file, path)]
        else:
            found = read_cases(path, labels=False) if is_table(path) else [Case(path)]
        if not found:
            raise InputError(f"{path} holds no NIfTI, PNG, JPEG or TIFF image; check the path")
        for case in found:
            cases.setdefault(case.key, case)
    return list(cases.values())


def _is_listed(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return is_image(file) and not hidden and not file.is_dir()
