"""What a user points detection at: images, folders and tables."""

from collections.abc import Iterable, Iterator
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

    Folders are searched recursively, through links, passing over hidden files and folders. If a
    table names an image too, its row is the one that counts.

    Raises:
      InputError: a table is bad or repeats an image, or a folder or table has no image.
    """
    cases: dict[object, Case] = {}
    rows: set[object] = set()
    for path in dict.fromkeys(map(Path, inputs)):
        from_table = is_table(path) and not path.is_dir()
        found = (
            read_cases(path, labels=False) if from_table else list(map(Case, _files(path, set())))
        )
        if not found:
            raise InputError(f"{path} holds no NIfTI, PNG, JPEG or TIFF image; check the path")
        for case in found:
            key = case.key
            if from_table and key in rows:
                raise InputError(f"{path}: {case.name} has a row already; keep one")
            if from_table:
                rows.add(key)
            if from_table or key not in cases:
                cases[key] = case
    return list(cases.values())


def _files(path: Path, visited: set[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith(".") and (is_image(entry) or entry.is_dir()):
                yield from _files(entry, visited)
