"""Writing a case table."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.imaging.structures import measure_names
from msljax.io.files import PathLike, check_output, replacing, resolved
from msljax.io.tables import columns
from msljax.io.tables.sheets import write_sheet

_DECIMALS = 6


def write_cases(cases: Iterable[Case], path: PathLike, *, overwrite: bool = False) -> None:
    """Writes cases or detections as a table, with image paths relative to it.

    An image or a mask that is only in memory has no path, so its cell is empty.

    Raises:
      InputError: the file exists and `overwrite` is false, it cannot be written, or 2D and 3D
        boxes are mixed.
    """
    path = Path(path)
    check_output(path, overwrite)
    folder = path.resolve().parent
    rows = [table_row(case, folder) for case in cases]
    write_rows(lambda: rows, path)


def write_rows(
    rows: Callable[[], Iterable[Mapping[str, str]]],
    path: Path,
    before_rename: Callable[[Path], None] | None = None,
) -> None:
    """Writes or replaces a table. `rows` is called twice, so they need not be in memory."""
    layouts = dict.fromkeys(tuple(row) for row in rows())
    titles = list(dict.fromkeys(itertools.chain(*layouts)))
    # Measures are known by their place, even where the first rows have none.
    if measures := [title for layout in layouts for title in columns.measures(layout)]:
        titles = [title for title in titles if title not in measures]
        place = min(n for n, title in enumerate(titles) if title in ("unit", "confidence"))
        titles[place:place] = measures
    if "angle_deg" in titles and "quat_w" in titles:
        raise InputError(f"{path}: 2D and 3D boxes cannot share a table; write two")
    first = [t for t in (*columns.KEY, "group", *columns.SPACING) if t in titles or t == "image"]
    with replacing(resolved(path)) as draft:  # its paths are relative to where a link leads
        write_sheet(draft, list(dict.fromkeys([*first, *titles])), rows())
        if before_rename:
            before_rename(draft)


def table_row(case: Case, folder: Path) -> dict[str, str]:
    """A case's cells, for a table in this resolved folder."""
    row = {"image": "" if isinstance(case.image, Image) else _relative(case.image, folder)}
    given = {"series": case.series, "frame": case.frame, "group": case.group}
    row |= {title: str(value) for title, value in given.items() if value is not None}
    if case.spacing is not None:
        steps = np.atleast_1d(case.spacing).tolist()
        titles = ["spacing"] if len(steps) == 1 else columns.vector("spacing", 2)
        row |= dict(zip(titles, map(repr, steps), strict=True))

    if isinstance(case, Detection):
        row |= dict.fromkeys(columns.box(case.dim), "")
        for name in case.landmark_names:
            row |= dict.fromkeys(columns.vector(f"landmark_{name}", case.dim), "")
    if case.pose is not None:
        row |= _numbers(columns.box(case.pose.dim), columns.numbers_from_pose(case.pose))
    for name, point in case.landmarks.items():
        row |= _numbers(columns.vector(f"landmark_{name}", len(point)), point)
    if case.undirected:
        row["undirected"] = "true"
    if case.mask is not None and not isinstance(case.mask, Image):
        row["mask"] = _relative(case.mask, folder)
    if case.mask_values:
        row["mask_values"] = case.mask_values

    measures: dict[str, str] = {}
    if isinstance(case, Detection):
        expected = measure_names(case.structures, case.dim, case.unit)
        measures = dict.fromkeys(itertools.chain(*expected), "")
        measures |= _numbers(list(case.measures), np.array(list(case.measures.values())))
        row |= measures
        confidence = "" if case.confidence is None else f"{case.confidence:.4f}"
        result = case.unit, confidence, case.status, case.reason, case.message
        row |= dict(zip(columns.RESULT, result, strict=True))
    elif case.status:
        row["status"] = case.status
    taken = [*measures, *(title for title in columns.RESULT if title in row)]
    own = columns.set_apart(case.columns, taken)
    others = {title: str(text) for title, text in own.items() if title not in row}
    for title in filter(lambda title: columns.is_path(title, others[title]), others):
        others[title] = _relative(others[title], folder)
    return row | others


def _numbers(titles: list[str], values: np.ndarray) -> dict[str, str]:
    rounded = np.asarray(values, float).round(_DECIMALS) + 0.0  # adding 0 turns -0 into 0
    return dict(zip(titles, map(repr, rounded.tolist()), strict=True))


def _relative(file: PathLike, folder: Path) -> str:
    # The file itself may be a link, whose name the user knows it by; only its folder is resolved.
    parent, name = os.path.split(Path(file).absolute())
    text = _relative_folder(parent, folder) + name
    # With "./" in front, a spreadsheet sees no formula and every program still finds the file.
    return text if text[0].isalnum() or text[0] in "./_" else f"./{text}"


@functools.lru_cache(maxsize=1024)
def _relative_folder(parent: str, folder: Path) -> str:
    real = Path(parent).resolve()
    text = Path(os.path.relpath(real, folder) if real.drive == folder.drive else real).as_posix()
    return "" if text == "." else f"{text}/"
