"""DICOM files and folders: from slices to series, volumes and frames."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.io.formats.dicom_slices import Slice, is_dicom, read_pixels, read_slices
from msljax.io.formats.opened import RAS_FROM_LPS, Opened

_BARE = re.compile(r"[^.]*\d[\d.]*")  # as scanners name files; an empty one is a failed copy
_SAME_PLACE_MM = 0.02
_SAME_GEOMETRY = 2e-3  # in direction cosines, and in mm of spacing
_EVEN = 0.1  # a slice may lie this share of a step from where even steps put it


class Contents(NamedTuple):
    """The DICOM images among the files of a folder.

    Attributes:
      stacks: by SeriesInstanceUID, the slices of several files that make one image or cine.
      singles: the other files, such as X-rays, localisers and damaged files, with their series.
      damaged: those among them whose header cannot be read. Any series may be missing a slice.
    """

    stacks: dict[str, list[Slice]]
    singles: dict[Path, str]
    damaged: list[Path]


def contents(paths: Iterable[Path]) -> Contents:
    """Headers are read once for all of a folder's series and frames, unless a file changes."""
    files = [path for path in sorted(paths) if path.is_file() and not path.name.startswith(".")]
    return _contents(tuple((file, (s := file.stat()).st_size, s.st_mtime_ns) for file in files))


@functools.lru_cache(maxsize=16)
def _contents(files: tuple[tuple[Path, int, int], ...]) -> Contents:
    found = Contents({}, {}, [])
    by_series: dict[str, dict[object, Slice]] = collections.defaultdict(dict)
    for file, size, _ in files:
        try:
            for one in (
                read_slices(file)
                if is_dicom(file) or (not size and _BARE.fullmatch(file.name))
                else ()
            ):
                # A copy of a file is not another frame.
                by_series[one.series].setdefault(
                    (one.instance or file, one.position, one.time), one
                )
        except Exception as error:  # reading it alone will name the cause
            found.singles[file] = ""
            found.damaged.extend([] if isinstance(error, InputError) else [file])
    for series, unique in by_series.items():
        slices = list(unique.values())
        stack = _alike(slices)
        stacked = {one.path for one in stack}
        if len(stacked) > 1 and 2 * len(stack) > len(slices):
            found.stacks[series] = stack
            slices = [one for one in slices if one.path not in stacked]
        found.singles.update({one.path: series for one in slices})
    return found


def _alike(slices: Sequence[Slice]) -> list[Slice]:
    """The placed slices that have the usual shape, spacing and orientation."""
    placed = [
        one for one in slices if (len(one.position), len(one.axes), len(one.spacing)) == (3, 6, 2)
    ]
    if not placed:
        return []
    geometry = np.array([(*one.shape, *one.spacing, *one.axes) for one in placed])
    is_usual = abs(geometry - np.median(geometry, 0)).max(1) < _SAME_GEOMETRY
    return [one for one, usual in zip(placed, is_usual, strict=True) if usual]


def open_folder(folder: Path, series: str | None) -> Opened:
    """A series of the folder; `series` may be None if there is only one."""
    stacks, singles, damaged = contents(folder.iterdir())
    known = sorted({*stacks, *singles.values()} - {""})
    if not known and not singles:
        raise InputError("a folder without DICOM images; name a file or subfolder", "unsupported")
    if not series and len(stacks) == 1:
        series = next(iter(stacks))
    if (series and series not in known) or (not series and len(known) > 1):
        raise InputError(f"say which series in `series`; it holds: {', '.join(known)}")
    if series in stacks and damaged:
        message = (
            f"{damaged[0].name} is damaged, and may be one of its slices; replace or remove it"
        )
        raise InputError(message, "missing_slice")
    if series in stacks:
        return _opened(stacks[series])
    files = [file for file in singles if not series or singles[file] == series]
    if len(files) > 1:
        raise InputError(f"its images make no volume or cine; name one, such as {files[0].name}")
    return open_file(files[0], series)


def open_file(path: Path, series: str | None) -> Opened:
    """One file: a slice, a cine or an enhanced multi-frame volume."""
    if not (slices := read_slices(path)):
        raise InputError("this DICOM file holds no image", "unsupported")
    if series and series != slices[0].series:
        raise InputError(f"it belongs to the series {slices[0].series}, not {series}")
    if 0 < len(_alike(slices)) < len(slices):
        raise InputError("its frames differ in orientation or spacing", "unsupported")
    return _opened(slices)


def _opened(slices: Sequence[Slice]) -> Opened:
    first, affine = slices[0], np.eye(4)
    places, is_placed = [list(slices)], bool(_alike(slices[:1]))
    if is_placed:
        affine[:3, :2] = np.reshape(first.axes, (2, 3)).T
        affine[:3, 2] = np.cross(*affine[:3, :2].T)
        places = _by_place(slices, affine[:3, 2])
        affine[:3, 3] = places[0][0].position
        if max(np.ptp([one.position for one in place], 0).max() for place in places) > min(
            first.spacing
        ):
            raise InputError("its images lie side by side in one plane; stitch them", "unsupported")
        if len(places) > 1:  # the step need not be along the normal, as under a gantry tilt
            affine[:3, 2] = _even_step(places)
    affine[:, :2] *= first.spacing or 1
    frames = list(zip(*(sorted(place, key=lambda one: one.time) for place in places), strict=True))

    def voxels(frame: int) -> np.ndarray:
        return np.stack([_pixels(one, len(slices) > 1) for one in frames[frame]]).T

    shape, ras = (*first.shape, len(places)), RAS_FROM_LPS @ affine
    return Opened(shape, len(frames), voxels, ras if first.spacing else None, is_placed)


def _by_place(slices: Sequence[Slice], normal: np.ndarray) -> list[list[Slice]]:
    heights = np.array([one.position for one in slices]) @ normal
    order = np.argsort(heights)
    breaks = np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE_MM) + 1
    return [[slices[number] for number in place] for place in np.split(order, breaks)]


def _even_step(places: list[list[Slice]]) -> np.ndarray:
    """The step between slices. A volume with a gap is refused, never stretched."""
    counts, positions = [len(place) for place in places], np.array([p[0].position for p in places])
    if min(counts) < max(counts):
        raise InputError(
            f"slices are missing or repeated: the place of {places[np.argmin(counts)][0].path.name}"
            f" has {min(counts)}, and others have {max(counts)}; export the series again",
            "missing_slice",
        )
    step = (positions[-1] - positions[0]) / (len(places) - 1)
    strays = np.linalg.norm(positions - positions[0] - np.outer(range(len(places)), step), axis=1)
    if strays.max() > _EVEN * np.linalg.norm(step):
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        before, after = (places[gaps.argmax() + n][0].path.name for n in (0, 1))
        raise InputError(
            f"a slice is missing or misplaced: there is a gap of {gaps.max():.3g} mm "
            f"between {before} and {after}, where others are {gaps.min():.3g} mm apart; "
            "export the whole series again",
            "missing_slice",
        )
    return np.asarray(step)


def _pixels(one: Slice, is_named: bool) -> np.ndarray:
    try:
        return read_pixels(one)
    except Exception as error:
        raise ValueError(f"{one.path.name}: {error}" if is_named else str(error)) from error
