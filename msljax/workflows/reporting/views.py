"""Boxes and outlines laid over their image, as plain arrays that any renderer can draw."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Image, crop, work_origin
from msljax.imaging.contours import contours
from msljax.imaging.resampling import sampled
from msljax.imaging.structures import LabelMap
from msljax.imaging.voxels import finite_samples
from msljax.imaging.windows import windowed
from msljax.io.labels.structures import LabelMapReader

COLOURS = {"true": "#00d0ff", "found": "#ffb000"}

_CUTS = {"x-y": [0, 1, 2], "x-z": [0, 2, 1], "y-z": [1, 2, 0]}
_ZOOM = 1.9  # a cut's side, in the box's longest side
_VERTEX_STEP = 3  # an outline keeps every third vertex, which makes a report a third as large
_FEWEST_VERTICES = 12  # unless it would then have fewer than these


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
    """A square picture and what lies over it.

    Attributes:
      pixels: in rows and columns.
      name: the box axes that span it.
      overlays: one for each box.
      outlines: the closed lines around the structures of each role's mask, in the same pixels.
    """

    pixels: UInt8[np.ndarray, "side side"]
    name: str
    overlays: list[Overlay]
    outlines: dict[str, list[Float[np.ndarray, "_ 2"]]]


def label_maps_of(
    image: Image, cases: Mapping[str, Case], read: LabelMapReader
) -> tuple[dict[str, LabelMap], list[str]]:
    """The cases' masks by their role, and the problem of each that cannot be read."""
    label_maps, problems = {}, []
    for role, case in cases.items():
        try:
            if case.mask is not None:
                label_maps[role] = read(case, image)
        except InputError as error:
            problems.append(str(error))
    return label_maps, problems


def views_of(
    image: Image,
    cases: Mapping[str, Case],
    side: int,
    label_maps: Mapping[str, LabelMap] | None = None,
) -> list[View]:
    """A 2D image whole, or three cuts of a volume along the axes of the first box.

    Args:
      image: the image.
      cases: by their role. Those without a box of its dimension are left out.
      side: of each picture, in pixels.
      label_maps: the masks to outline, by their role.
    """
    regions = {role: _regions(own) for role, own in (label_maps or {}).items()}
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
        cut = crop(image, plane, spacing=spacing, shape=shape)
        overlays = [_overlay(role, *box, plane, side) for role, box in boxes.items()]
        outlines = {role: _outlines(own, cut) for role, own in regions.items()}
        cuts.append((cut.voxels.reshape(side, side).T, (name, overlays, outlines)))
    values = finite_samples(np.stack([values for values, _ in cuts]))
    low, high = np.quantile(values, [0.005, 0.998])
    gain = 255 / max(high - low, 1e-30)
    return [View(((v - low) * gain).clip(0, 255).astype(np.uint8), *rest) for v, rest in cuts]


def _regions(label_map: LabelMap) -> list[Image]:
    """Each structure as a mask of its own."""
    numbers = windowed(label_map.numbers)
    masks = (numbers.voxels == index + 1 for index in range(len(label_map.structures)))
    return [windowed(Image(mask, numbers.affine), margin=1) for mask in masks]


def _outlines(regions: list[Image], cut: Image) -> list[np.ndarray]:
    lines = []
    for region in regions:
        shares = sampled(region, cut.affine, cut.voxels.shape, nearest=False, fill=0)
        lines += contours(shares.reshape(shares.shape[:2]), 0.5)
    steps = [np.clip(len(line) // _FEWEST_VERTICES, 1, _VERTEX_STEP) for line in lines]
    return [np.r_[line[:-1:step], line[:1]] + 0.5 for line, step in zip(lines, steps, strict=True)]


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
