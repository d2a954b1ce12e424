"""A case table from folders of images and of their masks, markups or boxes."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose, rotations, stack
from msljax.geometry.alignment import Shape, agreeing_axes
from msljax.imaging import Case, Image, Spacing
from msljax.imaging.outlines import Outline, outline_of
from msljax.io.files import PathLike
from msljax.io.images import image_of, unit_of
from msljax.io.labels import corners, markups
from msljax.io.labels.masks import ONE_FRAME, Mask, read_mask
from msljax.io.labels.pairing import pair_up
from msljax.io.naming import case_stem
from msljax.methods.survey import agreeing_boxes
from msljax.progress import Progress
from msljax.workflows.threads import map_ahead

DOUBTFUL = "the axes are doubtful; check their direction"
"""What the `note` column says of such a case."""


class Labelled(NamedTuple):
    """What `label` made, and what it could not use.

    Attributes:
      cases: one for each image or frame with a usable label.
      doubtful: those among them whose axes should be checked.
      unlabelled: the images without any label.
      problems: a line for each label that has no image or cannot be used.
      undirected: whether the boxes came without a direction, and should be trained so.
    """

    cases: list[Case]
    doubtful: list[Case]
    unlabelled: list[Case]
    problems: list[str]
    undirected: bool


class _Label(NamedTuple):
    """One case's files, read. It has a box or an outline."""

    case: Case
    dim: int
    outline: Outline | None
    aim: np.ndarray | None
    is_undirected: bool
    lacking: set[str]  # the values that were asked for and are not in its mask


def label(
    images: PathLike,
    labels: PathLike,
    *,
    mask_values: Sequence[int | str] = (),
    group_pattern: str | None = None,
    axes: str = "principal",
    spacing: Spacing | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Labelled:
    """Makes cases from masks, Slicer markups, or YOLO-OBB or DOTA files.

    Args:
      images: a folder, searched recursively.
      labels: a folder with the same relative paths, and `_frameN` for a frame of a cine.
      mask_values: the values, segment names or classes that are the object; by default all.
      group_pattern: a regular expression. Its match in the relative path, or its first group, is
        the patient.
      axes: of a mask's box. "principal" axes are made to agree across the set, "world" keeps the
        world's, and "FROM:TO" aims x from one mask value, segment or landmark to another.
      spacing: mm per pixel, for files that hold none.
      progress: called after each image.

    Raises:
      InputError: a folder or an option is wrong, or 2D and 3D images are mixed.
    """
    ends = [end.strip() for end in axes.split(":")]
    if axes not in ("principal", "world") and (len(ends) != 2 or not all(ends)):
        raise InputError(f"--axes is principal, world or FROM:TO, not {axes!r}")
    try:
        pattern = re.compile(group_pattern) if group_pattern else None
    except re.error as error:
        raise InputError(f"--group_pattern is no regular expression: {error}") from None
    pairing, values = pair_up(Path(images), Path(labels)), [str(v).strip() for v in mask_values]

    def read(pair: tuple[Case, list[Path]]) -> _Label | str:
        case, paths = pair
        try:
            if pattern and not (match := pattern.search(case_stem(case, Path(images), ()))):
                raise InputError(f"{case.name}: --group_pattern does not match its path")
            group = match[min(pattern.groups, 1)] if pattern and match else None
            case = dataclasses.replace(case, group=group, spacing=spacing)
            return _read(case, paths, values, ends if len(ends) == 2 else [])
        except InputError as error:
            return str(error)

    results = []
    for result in map_ahead(read, pairing.pairs):
        results.append(result)
        if progress:
            progress(Progress("reading labels", len(results) / len(pairing.pairs)))
    problems = list(dict.fromkeys(result for result in results if isinstance(result, str)))
    problems += [f"{path}: no image goes by this name" for path in pairing.unpaired]
    usable = [result for result in results if not isinstance(result, str)]
    if usable and (unknown := set.intersection(*(one.lacking for one in usable))):
        raise InputError(f"--mask_values: no mask holds {', '.join(sorted(unknown))}")
    cases, undirected = _boxed(usable, axes == "world")
    doubtful = [case for case in cases if case.columns.get("note")]
    return Labelled(cases, doubtful, pairing.unlabelled, problems, undirected)


def _read(case: Case, paths: list[Path], values: list[str], ends: list[str]) -> _Label:
    image = image_of(case)
    boxes: list[Pose] = []
    points: list[tuple[str, np.ndarray]] = []
    masks: dict[Path, Mask] = {}
    is_undirected = False
    for path in paths:
        name = path.name.lower()
        frame = None if re.search(r"_frame\d+", f"{path.parent.name}/{name}") else case.frame
        is_slicers = name.endswith((*markups.SUFFIXES, ".seg.nrrd"))
        seen = markups.as_slicer_places(image, case.image) if is_slicers else image
        try:
            if frame is not None and name.endswith((*markups.SUFFIXES, *corners.SUFFIXES)):
                raise InputError(ONE_FRAME)
            if name.endswith(markups.SUFFIXES):
                found = markups.read_markups(path, seen)
                boxes, points = boxes + found.boxes, points + found.points
            elif name.endswith(corners.SUFFIXES):
                boxes, is_undirected = boxes + corners.read_corners(path, image, values), True
            else:
                masks[path] = read_mask(path, seen, frame)
        except InputError as error:
            named = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
            raise InputError(named) from None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: cannot be read ({type(error).__name__}: {error})") from None

    where, names = ", ".join(map(str, paths)), [name for name, _ in points]
    if not boxes and not masks:
        raise InputError(f"{where}: a box is needed, and there is none; add an ROI or a mask")
    if len(boxes) > 1 or len(masks) > 1:
        raise InputError(
            f"{where}: an image has one object; keep one, or choose with --mask_values"
        )
    if len({name.lower() for name in names} - {""}) < len(names):
        raise InputError(f"{where}: each point needs a label of its own, but they are {names}")
    columns, outline, mask = {}, None, next(iter(masks.values()), None)
    if mask:
        columns = {"mask": str(next(iter(masks))), "mask_values": ",".join(values)}
    if mask and not boxes:
        outline = outline_of(_selected(mask, values, where))
    aim = None
    if ends:
        start, end = (_place(name, dict(points), mask, where) for name in ends)
        if not (length := np.linalg.norm(end - start)):
            raise InputError(f"{where}: {ends[0]} and {ends[1]} lie in one place, and give no axis")
        aim = (end - start) / length
    case = dataclasses.replace(
        case,
        pose=boxes[0] if boxes else None,
        landmarks=dict(points),
        spacing=case.spacing if unit_of(dataclasses.replace(case, spacing=None)) == "px" else None,
        columns={name: text for name, text in columns.items() if text},
    )
    lacking = {v for v in values if mask and len(values) > 1 and not mask.select([v]).voxels.any()}
    return _Label(case, image.dim, outline, aim, is_undirected and aim is None, lacking)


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
        raise InputError(f"{where}: there is no landmark {name} for --axes")
    chosen = _selected(mask, name.split("+"), where)
    return chosen.to_world(np.argwhere(chosen.voxels).mean(0))


def _boxed(labels: list[_Label], on_world_axes: bool) -> tuple[list[Case], bool]:
    """The cases with their boxes, on axes that agree, and whether those have no direction."""
    cases = [one.case for one in labels]
    dims = collections.Counter(one.dim for one in labels)
    if len(dims) > 1:
        raise InputError(f"{dims[2]} labelled images are 2D and {dims[3]} are 3D; label them apart")
    names = list(dict.fromkeys(n for case in cases for n in case.landmarks))
    dim = max(dims, default=2)
    points = [[case.landmarks.get(name, np.full(dim, np.nan)) for name in names] for case in cases]
    landmarks = np.reshape(points, (len(cases), len(names), dim))

    outlines = {number: one.outline for number, one in enumerate(labels) if one.outline}
    frames, doubts = np.array([np.eye(dim)] * len(outlines)), np.zeros(len(outlines), bool)
    if outlines and not on_world_axes:
        shapes = [Shape(own.filling, landmarks[n], labels[n].aim) for n, own in outlines.items()]
        frames, doubts = agreeing_axes(shapes)
    for (number, outline), frame, doubt in zip(outlines.items(), frames, doubts, strict=True):
        columns = {**cases[number].columns, **({"note": DOUBTFUL} if doubt else {})}
        cases[number] = dataclasses.replace(cases[number], pose=outline.box(frame), columns=columns)

    for number, one in enumerate(labels):
        if one.aim is not None and one.case.pose is not None:  # renames the axes, and no more
            options = one.case.pose.relabellings()
            turns = rotations.angle_between(options.rotation, one.case.pose.rotation)
            best = (options.rotation[..., 0] @ one.aim - 1e-3 * turns).argmax()
            cases[number] = dataclasses.replace(one.case, pose=options[best])

    loose = {n: o.case.pose for n, o in enumerate(labels) if o.is_undirected and o.case.pose}
    if not loose:
        return cases, False
    poses, undirected = agreeing_boxes(stack(list(loose.values())), landmarks[list(loose)])
    for place, number in enumerate(loose):
        cases[number] = dataclasses.replace(cases[number], pose=poses[place])
    return cases, undirected
