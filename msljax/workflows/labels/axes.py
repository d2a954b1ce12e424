"""Giving a set of labels boxes whose axes mean the same in every case."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from msljax.cases import DOUBTFUL, Case
from msljax.errors import InputError
from msljax.geometry import rotations, stack
from msljax.geometry.alignment import Shape, agreeing_axes
from msljax.methods.fingerprint import agreeing_boxes
from msljax.workflows.labels.label_files import Label

_STEEP = np.sin(np.radians(60))  # an aim this far out of the slices gives no direction within them


def stays_in_slices(labels: Sequence[Label], tilt: str, on_world_axes: bool) -> bool:
    """Whether the masks' boxes keep their z axes on the slices' normal. One answer holds for all.

    Raises:
      InputError: `tilt` is "none", but the x axes are aimed across the slices.
    """
    masks = [(one.slicing, one.aim) for one in labels if one.outline and one.slicing]
    if not masks or tilt == "free":
        return False
    steep = sum(aim is not None and abs(aim @ own.normal) > _STEEP for own, aim in masks)
    coarse = sum(own.is_coarse for own, _ in masks)
    if tilt == "auto":
        return not on_world_axes and steep <= len(masks) / 2 < coarse
    if steep > len(masks) / 2:
        raise InputError(
            "`axes` aims x across the slices, but `tilt` keeps it within them; change one of them"
        )
    return True


def boxed(labels: Sequence[Label], on_world_axes: bool, in_slices: bool) -> list[Case]:
    """The cases with their boxes, on axes that agree."""
    cases = [one.case for one in labels]
    dims = collections.Counter(one.dim for one in labels)
    if len(dims) > 1:
        raise InputError(f"{dims[2]} labelled images are 2D and {dims[3]} are 3D; label them apart")
    names = list(dict.fromkeys(n for case in cases for n in case.landmarks))
    dim = max(dims, default=2)
    points = [[case.landmarks.get(name, np.full(dim, np.nan)) for name in names] for case in cases]
    landmarks = np.reshape(points, (len(cases), len(names), dim))

    if outlines := {number: one.outline for number, one in enumerate(labels) if one.outline}:
        shapes, steep = zip(
            *(_shape(labels[n], landmarks[n], in_slices) for n in outlines), strict=True
        )
        if on_world_axes:
            frames, doubts = np.array([_world_axes(s) for s in shapes]), np.zeros(len(shapes), bool)
        else:
            frames, doubts = agreeing_axes(shapes)
        for (n, outline), frame, doubt in zip(
            outlines.items(), frames, doubts | steep, strict=True
        ):
            columns = {**cases[n].columns, **({"note": DOUBTFUL} if doubt else {})}
            cases[n] = dataclasses.replace(cases[n], pose=outline.box(frame), columns=columns)

    for number, one in enumerate(labels):
        if one.aim is not None and one.case.pose is not None:  # renames the axes, and no more
            options = one.case.pose.relabellings()
            turns = rotations.angle_between(options.rotation, one.case.pose.rotation)
            best = (options.rotation[..., 0] @ one.aim - 1e-3 * turns).argmax()
            cases[number] = dataclasses.replace(one.case, pose=options[best])

    if loose := {n: case.pose for n, case in enumerate(cases) if case.undirected and case.pose}:
        poses, undirected = agreeing_boxes(stack(list(loose.values())), landmarks[list(loose)])
        for place, n in enumerate(loose):
            cases[n] = dataclasses.replace(cases[n], pose=poses[place], undirected=undirected)
    return cases


def _shape(label: Label, landmarks: np.ndarray, in_slices: bool) -> tuple[Shape, bool]:
    """A mask's shape, and whether its aim is too steep to trust within the slices."""
    assert label.outline is not None
    shape = Shape(label.outline.filling, landmarks, label.aim)
    if not in_slices or label.slicing is None:
        return shape, False
    shape = shape._replace(normal=(normal := label.slicing.normal))
    if label.aim is None:
        return shape, False
    within = label.aim - (rise := label.aim @ normal) * normal
    length = np.linalg.norm(within)
    aim = within / length if length > 1e-6 else _world_axes(shape)[:, 0]
    return shape._replace(aim=aim), bool(abs(rise) > _STEEP)


def _world_axes(shape: Shape) -> np.ndarray:
    """The world's axes, or the nearest ones that have z on the shape's normal."""
    if shape.normal is None:
        return np.eye(shape.points.shape[1])
    nearest = abs(shape.normal).argmax()
    z = shape.normal * np.sign(shape.normal[nearest])
    x = np.eye(3)[1 if nearest == 0 else 0]
    x = x - x @ z * z
    x /= np.linalg.norm(x)
    return np.column_stack([x, np.cross(z, x), z])
