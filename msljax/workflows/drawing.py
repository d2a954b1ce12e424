"""Pictures of boxes on their images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from msljax.geometry import Pose
from msljax.imaging import Case, work_origin
from msljax.io.images import image_of

_COLUMNS = 4
_TRUE, _FOUND = "#00d0ff", "#ffb000"
_CUT_PIXELS = 160


def draw_comparison(truth: Sequence[Case], found: Sequence[Case], path: Path) -> None:
    """Writes a picture of true and found boxes. A volume is cut along its true box's x and y."""
    rows = -(-len(truth) // _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 2.8 * rows + 0.4), layout="constrained")
    panels = figure.subplots(rows, _COLUMNS, squeeze=False).ravel()
    for panel in panels:
        panel.set_axis_off()
    for panel, label, answer in zip(panels, truth, found, strict=False):
        plane = _show_image(panel, label)
        _show_box(panel, plane, label, _TRUE, width=3)
        _show_box(panel, plane, answer, _FOUND, width=1)
    figure.suptitle("blue: true    orange: found    the line inside a box is its x axis")
    figure.savefig(path, dpi=100)


def _show_image(panel: Axes, case: Case) -> Pose:
    """Draws a plane of the image, and returns the frame whose x and y span that plane."""
    image = image_of(case)
    assert case.pose is not None
    if image.dim == 2:
        plane, reach = Pose(work_origin(image), np.eye(2), np.ones(2)), image.field_of_view / 2
    else:
        plane = Pose(case.pose.center, case.pose.rotation, np.ones(3))
        reach = np.full(2, 1.2 * case.pose.size.max())
    x, y = np.meshgrid(*(np.linspace(-end, end, _CUT_PIXELS) for end in reach))
    points = np.stack([x, y, 0 * x][: image.dim], -1).reshape(-1, image.dim)
    index = image.to_voxel(np.asarray(plane.from_box(points)))
    cut = ndimage.map_coordinates(image.voxels, index.T, float, order=1, cval=image.voxels.min())
    panel.imshow(cut.reshape(x.shape), "gray", extent=(-reach[0], reach[0], reach[1], -reach[1]))
    panel.autoscale(False)
    return plane


def _show_box(panel: Axes, plane: Pose, case: Case, colour: str, width: float) -> None:
    if case.pose is None:
        return
    stroke = np.array([[0, 0], [1, 0], [1, 1], [-1, 1], [-1, -1], [1, -1], [1, 0]]) / 2
    outline = plane.to_box(case.pose.from_box(stroke @ np.eye(2, plane.dim)))
    panel.plot(outline[:, 0], outline[:, 1], color=colour, linewidth=width)
    for point in case.landmarks.values():
        panel.plot(*plane.to_box(point[None])[0, :2], ".", color=colour, markersize=4 + 2 * width)
