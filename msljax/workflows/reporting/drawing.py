"""Boxes and outlines on their images, drawn with Matplotlib."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.images.reading import image_of
from msljax.io.labels.structures import read_label_map
from msljax.workflows.reporting.views import COLOURS, View, label_maps_of, views_of

_SIDE, _INCHES = 320, 3.0
_LEGEND = "blue: true    orange: found    the line inside a box is its x axis"


def plot(case: Case, truth: Case | None = None, *, image: Image | None = None) -> Figure:
    """The overlay of `msljax report`: a 2D image whole, or three cuts along the box's axes.

    Each structure of a mask is outlined. A mask that cannot be read gives a warning.
    A notebook shows the figure as a cell's result; elsewhere, call its `savefig`.

    Args:
      case: a detection, or a labelled case.
      truth: the labels to draw beside a detection.
      image: the case's image, if it has been read already.

    Raises:
      InputError: the image cannot be read.
    """
    from matplotlib import pyplot  # this starts a notebook's backend

    if not isinstance(case, Case):
        raise InputError(f"expected a detection or a Case, not {type(case).__name__}")
    cases = {"found" if case.status else "true": case} | ({"true": truth} if truth else {})
    views = _views(image or image_of(case), cases)
    figure = pyplot.figure(figsize=(_INCHES * len(views), _INCHES), layout="constrained")
    pyplot.close(figure)  # or a notebook would show it twice
    for panel, view in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        _draw(panel, view)
    return figure


def draw_comparison(truth: Sequence[Case], found: Sequence[Case], path: Path) -> None:
    """Writes a picture of the true and found boxes and outlines of several cases."""
    pairs = zip(truth, found, strict=True)
    views = [v for t, f in pairs for v in _views(image_of(t), {"true": t, "found": f})]
    columns = 4 if len(views) == len(truth) else 6
    rows = -(-len(views) // columns)
    figure = Figure(figsize=(12, 12 / columns * rows + 0.4), layout="constrained")
    panels = np.ravel(figure.subplots(rows, columns, squeeze=False))
    for panel in panels[len(views) :]:
        panel.set_axis_off()
    for panel, view in zip(panels, views, strict=False):
        _draw(panel, view)
    figure.suptitle(_LEGEND)
    figure.savefig(path, dpi=100)


def _views(image: Image, cases: Mapping[str, Case]) -> list[View]:
    label_maps, problems = label_maps_of(image, cases, read_label_map)
    for problem in problems:
        warnings.warn(f"a mask is not drawn: {problem}", stacklevel=3)
    return views_of(image, cases, _SIDE, label_maps)


def _draw(panel: Axes, view: View) -> None:
    panel.imshow(view.pixels, "gray", vmin=0, vmax=255, extent=(0, _SIDE, _SIDE, 0))
    panel.autoscale(False)
    panel.set_axis_off()
    panel.text(4, 4, view.name, color="white", va="top")
    for role, lines in view.outlines.items():
        for line in lines:
            panel.plot(*line.T, color=COLOURS[role], linewidth=0.8)
    for overlay in view.overlays:
        for line in overlay.lines:
            panel.plot(*line.T, color=COLOURS[overlay.role], linewidth=1.2)
        panel.plot(*overlay.points.T, ".", color=COLOURS[overlay.role])
