"""Reading each image's label files into a box or an outline, with its landmarks."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Image
from msljax.imaging.outlines import Outline, outline_of
from msljax.imaging.slices import Slicing, slicing_of
from msljax.io.images.reading import images_of, unit_of
from msljax.io.labels import corners, exif, markups
from msljax.io.labels.mask_values import words_of
from msljax.io.labels.masks import (
    ONE_FRAME,
    Mask,
    MaskFile,
    check_background,
    naming_errors,
    open_mask,
)


class Label(NamedTuple):
    """One case's files, read.

    Attributes:
      case: with its landmarks, and with its box unless it has an outline or is absent.
      dim: of its image.
      outline: of its mask, if it has no box.
      aim: the direction from one end of `axes` to the other.
      slicing: of its image, if that is a volume.
      lacking: the values or classes that were asked for and that it does not hold.
      exif_notice: what was done about its image's EXIF rotation, if that mattered.
      was_soft: whether its mask has been thresholded.
    """

    case: Case
    dim: int
    outline: Outline | None = None
    aim: np.ndarray | None = None
    slicing: Slicing | None = None
    lacking: frozenset[str] = frozenset()
    exif_notice: str = ""
    was_soft: bool = False


@dataclasses.dataclass
class _Contents:
    """What the files of one case hold."""

    boxes: list[Pose] = dataclasses.field(default_factory=list)
    points: list[tuple[str, np.ndarray]] = dataclasses.field(default_factory=list)
    masks: dict[Path, Mask] = dataclasses.field(default_factory=dict)
    has_corners: bool = False
    undirected: bool = False
    status: str = ""
    exif_notice: str = ""


def read_labels(
    pairs: Sequence[tuple[Case, list[Path]]], mask_values: str, ends: list[str]
) -> list[Label | str]:
    """The label, or else the problem, of each frame of one image. Each file is opened once.

    Args:
      pairs: the image's cases in the order of their frames, each with its label files.
      mask_values: the values, segments or classes that are the object; all if it is empty.
      ends: the two landmarks or mask values that the x axis runs between, or none.
    """
    cases, values = [case for case, _ in pairs], words_of(mask_values)
    first = cases[0]
    if first.spacing is not None and unit_of(dataclasses.replace(first, spacing=None)) != "px":
        cases = [dataclasses.replace(case, spacing=None) for case in cases]

    results: list[Label | str] = []
    with contextlib.ExitStack() as closing:
        cine_mask = functools.cache(lambda path: closing.enter_context(open_mask(path)))
        for case, (_, paths), image in zip(cases, pairs, images_of(cases), strict=True):
            try:
                if isinstance(image, InputError):
                    raise image
                contents = _read_files(case, image, paths, values, cine_mask, len(cases))
                where = ", ".join(map(str, paths))
                results.append(_label(case, image, contents, mask_values, ends, where))
            except InputError as error:
                results.append(str(error))
    return results


def _read_files(
    case: Case,
    image: Image,
    paths: list[Path],
    values: list[str],
    cine_mask: Callable[[Path], MaskFile],
    frames: int,
) -> _Contents:
    contents, source = _Contents(), Path(str(case.image))
    marked: list[markups.Markups] = []
    for path in paths:
        name = path.name.lower()
        frame = None if re.search(r"_frame\d+", f"{path.parent.name}/{name}") else case.frame
        with naming_errors(path):
            if frame is not None and name.endswith((*markups.SUFFIXES, *corners.SUFFIXES)):
                raise InputError(ONE_FRAME)
            if name.endswith(markups.SUFFIXES):
                marked.append(markups.read_markups(path, markups.as_slicer_places(image, source)))
                continue
            if name.endswith(corners.SUFFIXES):
                contents.boxes += corners.read_corners(path, image, values)
                contents.has_corners = contents.undirected = True
                notice = exif.AS_SHOWN if exif.orientation(source) != 1 else ""
            else:
                shared = frame is not None and contextlib.nullcontext(cine_mask(path))
                with shared or open_mask(path) as file:
                    contents.masks[path] = file.read(
                        image, source, frame, frames, is_named=bool(values)
                    )
                notice = contents.masks[path].exif_notice
            contents.exif_notice = contents.exif_notice or notice
    for found in _hand_made_first(marked, bool(contents.masks) or contents.has_corners):
        contents.boxes += found.boxes
        contents.points += found.points
        contents.status = "review" if found.status == "review" else contents.status
        contents.undirected |= found.undirected
        if (found.boxes or found.points) and exif.orientation(source) != 1:
            contents.exif_notice = contents.exif_notice or exif.AS_STORED
    return contents


def _hand_made_first(marked: list[markups.Markups], has_other_label: bool) -> list[markups.Markups]:
    """Drops an unedited detection and its unmoved points if a person has labelled the object."""
    is_detected = any(found.status for found in marked)
    is_drawn = any(found.boxes and not found.status for found in marked)
    if not (is_detected if is_drawn else has_other_label):
        return marked
    kept = []
    for found in marked:
        if found.status or not found.boxes:
            found = markups.Markups([], [p for p in found.points if p[0] not in found.unmoved])
        kept.append(found)
    return kept


def _label(
    case: Case, image: Image, contents: _Contents, mask_values: str, ends: list[str], where: str
) -> Label:
    boxes, masks, points = contents.boxes, contents.masks, dict(contents.points)
    values = words_of(mask_values)
    if not boxes and not masks:
        if not contents.has_corners or points:
            raise InputError(f"{where}: a box is needed, and there is none; add an ROI or a mask")
        absent = dataclasses.replace(case, status="absent")
        return Label(absent, image.dim, lacking=frozenset(values))
    if len(boxes) > 1 or len(masks) > 1:
        raise InputError(
            f"{where}: an image has one object; keep one, or choose with `mask_values`"
        )
    names = [name for name, _ in contents.points]
    if len({name.lower() for name in names} - {""}) < len(names):
        raise InputError(f"{where}: each point needs a label of its own, but they are {names}")

    outline, mask = None, next(iter(masks.values()), None)
    if mask:
        case = dataclasses.replace(case, mask=next(iter(masks)), mask_values=mask_values)
        values = words_of(mask_values, mask.names)
    if mask and not boxes:
        outline = outline_of(_object(mask, values, image, where))
    aim = None
    if ends:
        start, end = (_place(name, points, mask, where) for name in ends)
        if not (length := np.linalg.norm(end - start)):
            raise InputError(f"{where}: {ends[0]} and {ends[1]} lie in one place, and give no axis")
        aim = (end - start) / length
    case = dataclasses.replace(
        case,
        pose=boxes[0] if boxes else None,
        landmarks=points,
        status=contents.status,
        undirected=contents.undirected and bool(boxes) and aim is None,
    )
    lacking = [v for v in values if mask and len(values) > 1 and not mask.select([v]).voxels.any()]
    slicing = slicing_of(image) if image.dim == 3 else None
    notice, was_soft = contents.exif_notice, bool(mask and mask.was_soft)
    return Label(case, image.dim, outline, aim, slicing, frozenset(lacking), notice, was_soft)


def _object(mask: Mask, values: list[str], image: Image, where: str) -> Image:
    chosen = _selected(mask, values, where)
    with naming_errors(where):
        check_background(mask, chosen, image)
    return chosen


def _selected(mask: Mask, values: list[str], where: str) -> Image:
    if not (chosen := mask.select(values)).voxels.any():
        wanted = f" of {', '.join(values)}; it holds {mask.describe()}" if values else ""
        raise InputError(f"{where}: the mask is empty{wanted}")
    return chosen


def _place(name: str, points: dict[str, np.ndarray], mask: Mask | None, where: str) -> np.ndarray:
    for own, point in points.items():
        if own.lower() == name.lower():
            return point
    if mask is None:
        raise InputError(f"{where}: there is no landmark {name} for `axes`")
    chosen = _selected(mask, name.split("+"), where)
    return chosen.to_world(np.argwhere(chosen.voxels).mean(0))
