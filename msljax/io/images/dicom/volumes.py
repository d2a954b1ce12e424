"""From the slices of one DICOM series to its volume and its frames."""

import collections
import hashlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from msljax.errors import InputError
from msljax.io.images.dicom.contrasts import check_unmixed, has_inversions
from msljax.io.images.dicom.pixels import Pixels
from msljax.io.images.dicom.slices import Slice
from msljax.io.images.opened import RAS_FROM_LPS, Opened, check_size

SAME_PLACE_MM = 0.02
SAME_GEOMETRY = 2e-3
"""In direction cosines, and in mm of spacing."""

_EVEN = 0.1  # a slice may lie this share of a step from where even steps put it

Places: TypeAlias = list[list[Slice]]
"""The slices at each position, from the lowest position to the highest."""


def is_placed(one: Slice) -> bool:
    """Whether the header says where the slice lies."""
    return (len(one.position), len(one.axes), len(one.spacing)) == (3, 6, 2)


def geometry_of(one: Slice) -> tuple[float, ...]:
    """What the slices of a volume have in common."""
    return *one.shape, *one.spacing, *one.axes


def alike(slices: Sequence[Slice]) -> list[Slice]:
    """The placed slices that have the usual shape, spacing and orientation."""
    if not (placed := list(filter(is_placed, slices))):
        return []
    geometry = np.array([geometry_of(one) for one in placed])
    is_usual = abs(geometry - np.median(geometry, 0)).max(1) < SAME_GEOMETRY
    return [one for one, usual in zip(placed, is_usual, strict=True) if usual]


def heights_of(slices: Sequence[Slice]) -> np.ndarray:
    """The positions of parallel slices along their normal."""
    normal = np.cross(slices[0].axes[:3], slices[0].axes[3:])
    return np.asarray(np.array([one.position for one in slices]) @ normal)


def by_place(slices: Sequence[Slice]) -> Places:
    """Groups parallel slices by their position along the normal."""
    heights = heights_of(slices)
    order = np.argsort(heights, kind="stable")
    breaks = np.flatnonzero(np.diff(heights[order]) > SAME_PLACE_MM) + 1
    return [[slices[number] for number in place] for place in np.split(order, breaks)]


def open_slices(slices: Sequence[Slice]) -> Opened:
    """Slices that are alike, or that have no position at all, as an image or a cine."""
    first, affine, places = slices[0], np.eye(4), [list(slices)]
    check_size(first.shape)
    pixels = Pixels(names_files=any(one.path != first.path for one in slices))
    if is_placed(first):
        places = _without_copies(by_place(slices), pixels)
        affine[:3, :2] = np.reshape(first.axes, (2, 3)).T
        affine[:3, 2] = np.cross(*affine[:3, :2].T)
        affine[:3, 3] = places[0][0].position
        spread = max(np.ptp([one.position for one in place], 0).max() for place in places)
        if spread > min(first.spacing):
            raise InputError("its images lie side by side in one plane; stitch them", "unsupported")
        if len(places) > 1:  # the step need not be along the normal, as under a gantry tilt
            _check_frames(places)
            affine[:3, 2] = _even_step(places)
    affine[:, :2] *= first.spacing or 1
    frames = _frames(places)
    return Opened(
        (*first.shape, len(places)),
        len(frames),
        lambda frame: pixels.stack(frames[frame]).T,
        RAS_FROM_LPS @ affine if first.spacing else None,
        is_placed(first),
    )


def _moment(one: Slice) -> tuple[object, ...]:
    """All that a header offers to tell the slices of one place apart, the surest first."""
    return one.contrast, one.time, one.inversion, one.counters, one.number


def _frames(places: Places) -> list[tuple[Slice, ...]]:
    """Each frame's slices. They are matched by contrast and then by time, and run in time."""
    by_inversion = has_inversions(places)

    def order(one: Slice) -> tuple[object, ...]:
        return one.contrast, one.inversion if by_inversion else 0, _moment(one)

    frames = list(zip(*(sorted(place, key=order) for place in places), strict=True))
    check_unmixed(frames)
    return sorted(frames, key=lambda frame: _moment(frame[0])[1:])


def _without_copies(places: Places, pixels: Pixels) -> Places:
    """Drops slices that were stored twice, under new UIDs and perhaps with new numbers.

    Pixels are compared only where the headers raise a doubt. The empty slices of a cine are equal
    too, so nothing is dropped unless that leaves the same number of slices at every place.
    """
    is_uneven = len(set(map(len, places))) > 1

    def distinct(place: list[Slice]) -> list[Slice]:
        suspects = collections.defaultdict(list)
        for one in place:
            suspects[(one.contrast, one.time) if is_uneven else _moment(one)].append(one)
        kept: list[Slice] = []
        for group in suspects.values():
            if len(group) > 1:
                group = list({digest(one): one for one in reversed(group)}.values())
            kept += reversed(group)
        return kept

    def digest(one: Slice) -> bytes:
        return hashlib.sha256(pixels.stack([one]).tobytes()).digest()

    fewer = [distinct(place) for place in places]
    return fewer if len(set(map(len, fewer))) == 1 else places


def _check_frames(places: Places) -> None:
    """Refuses slices that do not sort into whole volumes in exactly one way."""
    for place in places:
        if 1 < len(series := sorted({one.series for one in place})) < len(place):
            raise InputError(
                f"its series {series[0]} and {series[1]} are cines of the same slice; "
                "move one of them to another folder",
                "unsupported",
            )
    fewest, most = min(places, key=len), max(places, key=len)
    if len(fewest) < len(most):
        raise InputError(
            f"slices are missing or repeated: the place of {fewest[0].path.name} has "
            f"{len(fewest)}, and that of {most[0].path.name} has {len(most)}; "
            "export the series again",
            "missing_slice",
        )
    for place in places:
        seen: dict[object, Slice] = {}
        for one in place:
            if (other := seen.setdefault(_moment(one), one)) is not one:
                raise InputError(
                    f"{other.path.name} and {one.path.name} lie at one place, and no echo, time or "
                    "number tells which volume each belongs to; put each volume in its own folder",
                    "unsupported",
                )


def _even_step(places: Places) -> np.ndarray:
    """The step between slices. A volume with a gap is refused, never stretched."""
    positions = np.array([place[0].position for place in places])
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
