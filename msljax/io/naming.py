"""The names by which labels and outputs go with their images: relative paths without a suffix."""

import collections
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msljax.cases import Case
from msljax.io.images.reading import SUFFIXES

_MOST_NAME_BYTES = 230  # of the 255 that file systems allow; a number and a suffix may follow


def stem_of(path: Path, root: Path, suffixes: Iterable[str] = SUFFIXES) -> str:
    """The path below `root`, without a known suffix. The root itself goes by its own name."""
    path, root = Path(os.path.abspath(path)), Path(os.path.abspath(root))  # noqa: PTH100, links stay
    name = path.name if path == root else path.relative_to(root).as_posix()
    lengths = [len(suffix) for suffix in suffixes if name.lower().endswith(suffix)]
    return name[: len(name) - max(lengths, default=0)]


def case_stem(case: Case, root: Path, suffixes: Iterable[str] = SUFFIXES) -> str:
    """The same for a case, with its series and its frame."""
    series = f"_{case.series}" if case.series else ""
    series = "".join(letter if letter.isalnum() or letter in "._" else "-" for letter in series)
    frame = "" if case.frame is None else f"_frame{case.frame}"
    return stem_of(Path(str(case.image)), root, suffixes) + series + frame


def common_root(paths: Iterable[Path]) -> Path:
    """The deepest folder that holds all of these folders."""
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))  # noqa: PTH100


def distinct_stems(cases: Sequence[Case], root: Path) -> list[str]:
    """A name for each case's outputs that no other has, whatever the letter case.

    Cases that would share one keep their suffix, and if that is not enough, get a number.
    """
    stems = [_shortened(case_stem(case, root)) for case in cases]
    counts = collections.Counter(stem.casefold() for stem in stems)
    taken = {stem for stem, count in counts.items() if count == 1}
    for number, case in enumerate(cases):
        if counts[stems[number].casefold()] > 1:
            stem = _shortened(case_stem(case, root, ()))
            while stem.casefold() in taken:
                stem += f"_{number}"
            stems[number] = stem
            taken.add(stem.casefold())
    return stems


def _shortened(stem: str) -> str:
    while len(os.fsencode(stem.rpartition("/")[2])) > _MOST_NAME_BYTES:
        stem = stem[:-1]
    return stem
