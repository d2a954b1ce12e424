"""Boxes laid over their image, as plain arrays that any renderer can draw."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from msljax.cases import Case
from msljax.geometry import Pose
from msljax.imaging import Image, crop, work_origin
from msljax.imaging.voxels import finite_samples

COLOURS = {"true": "#00d0ff", "found": "#ffb000"}

_CUTS = {"x-y": [0, 1, 2], "x-z": [0, 2, 1], "y-z": [1, 2, 0]}
_ZOOM = 1.9  # a cut's side, in the box's longest side


class Overlay(NamedTuple):
    """One box in a view, in pixels from the picture's top left corner.

    Attributes:
      role: a key of `COLOURS`.
      lines: its outline, and a stroke from its centre along its x axis.
      points: its landmarks, projected onto the view.
    """

    role: str
    lines: list[Float[np.ndarray, "points 2"]]
    points: Float[np.ndarray, "landmarks 2"]


class View(NamedTuple):
    """A square picture in rows and columns, the box axes that span it, and what lies over it."""

    pixels: UInt8[np.ndarray, "side side"]
    name: str
    overlays: list[Overlay]


def views_of(image: Image, cases: Mapping[str, Case], side: int) -> list[View]:
    """A 2D image whole, or three cuts of a volume along the axes of the first box.

    Args:
      image: the image.
      cases: by their role. Those without a box of its dimension are left out.
      side: of each picture, in pixels.
    """
    boxes = {
        role: (c.pose, c.landmarks)
        for role, c in cases.items()
        if c.pose and c.pose.dim == image.dim
    }
    frame = Pose(work_origin(image), np.eye(image.dim), image.field_of_view / _ZOOM)
    if image.dim == 3 and boxes:
        frame = next(iter(boxes.values()))[0]
    step, cuts = _ZOOM * frame.size.max() / side, []
    for name, order in _CUTS.items() if image.dim == 3 else [("", [0, 1])]:
        # Rows run down, so in a cut the second axis is negated to point up.
        axes = frame.rotation[:, order] * np.array([1, -1, 1] if image.dim == 3 else 1)
        plane = Pose(frame.center, axes, np.full(image.dim, step))
        spacing = [step, step, image.spacing.min()][: image.dim]
        shape = [side, side, 1][: image.dim]
        values = crop(image, plane, spacing=spacing, shape=shape).voxels.reshape(side, side).T
        cuts.append(
            (name, values, [_overlay(role, *box, plane, side) for role, box in boxes.items()])
        )
    values = finite_samples(np.stack([cut[1] for cut in cuts]))
    low, high = np.quantile(values, [0.005, 0.998])
    gain = 255 / max(high - low, 1e-30)
    return [View(((v - low) * gain).clip(0, 255).astype(np.uint8), n, o) for n, v, o in cuts]


def _overlay(
    role: str, pose: Pose, landmarks: Mapping[str, np.ndarray], plane: Pose, side: int
) -> Overlay:
    def seen(points: np.ndarray) -> np.ndarray:
        return np.asarray(plane.to_box(np.reshape(points, (-1, pose.dim))))

    corners = seen(np.asarray(pose.corners()))
    outline = corners if pose.dim == 2 else _section(corners)
    if len(outline):
        outline = outline[np.argsort(np.arctan2(*(outline - outline.mean(0)).T[:2]))]
    stroke = seen(np.asarray(pose.from_box(np.outer([0, 0.5], np.eye(pose.dim)[0]))))
    lines = [line[:, :2] + side / 2 for line in (np.r_[outline, outline[:1]], stroke)]
    return Overlay(role, lines, seen(np.array(list(landmarks.values())))[:, :2] + side / 2)


def _section(corners: np.ndarray) -> np.ndarray:
    """Where a box's edges cross the plane z = 0."""
    edges = [(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1]
    start, end = corners[np.transpose(edges)]
    crosses = (start[:, 2] > 0) != (end[:, 2] > 0)
    start, end = start[crosses], end[crosses]
    return np.asarray(start + (end - start) * start[:, 2:] / (start[:, 2:] - end[:, 2:]))
