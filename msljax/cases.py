"""An image with its labels, or with what was found in it."""

import dataclasses
import functools
import os
from collections.abc import Mapping

import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging.image import Image, Spacing, Unit
from msljax.imaging.structures import Structure

DOUBTFUL = "the axes are doubtful; check their direction"
"""What `label` writes into the `note` column of a case whose axes a person should check."""


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One row of a case table: an image, and its labels if it has any.

    Attributes:
      image: an `Image`, or the path of one.
      pose: the box in world coordinates.
      landmarks: world points by name. One that is NaN counts as not labelled.
      group: the patient. Internal splits never separate a group.
      spacing: mm per pixel, for a file that holds none.
      series: which series of a folder.
      frame: which frame of a cine, from 0.
      status: "" for a label, or what detection said. Only "" and "ok" are trained on.
      undirected: the box has no direction, so any naming of its axes is the same box.
      mask: a label map of the object, as an `Image` or the path of one.
      mask_values: picks, names and merges the mask's structures, as in "rv=1,lv=2+3". By default,
        each value but 0 is one.
      columns: the row's other cells, which pass through to the tables written from it.
    """

    image: Image | str | os.PathLike[str]
    pose: Pose | None = None
    landmarks: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    group: str | None = None
    spacing: Spacing | None = None
    series: str | None = None
    frame: int | None = None
    status: str = ""
    undirected: bool = False
    mask: Image | str | os.PathLike[str] | None = None
    mask_values: str = ""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.image, Image | str | os.PathLike):
            raise InputError(
                f"expected an Image or a path, not {type(self.image).__name__}; "
                "wrap an array in msljax.Image or Image.from_pixels"
            )
        points = {name: np.asarray(point, float) for name, point in (self.landmarks or {}).items()}
        labelled = {name: point for name, point in points.items() if np.isfinite(point).all()}
        object.__setattr__(self, "landmarks", labelled)

    @property
    def key(self) -> tuple[int | str, str | None, int]:
        """What identifies a row: its image, series and frame."""
        image = id(self.image) if isinstance(self.image, Image) else self._real_path
        return image, self.series, self.frame or 0

    @functools.cached_property
    def _real_path(self) -> str:
        assert not isinstance(self.image, Image)
        return os.path.realpath(self.image)

    @property
    def name(self) -> str:
        """How messages refer to the case."""
        where = "an image in memory" if isinstance(self.image, Image) else os.fspath(self.image)
        return where if self.frame is None else f"{where} (frame {self.frame})"

    @property
    def short_name(self) -> str:
        """The same without the folder."""
        return os.path.basename(self.name)  # noqa: PTH119

    def without_name(self, message: str) -> str:
        """A message about the case, for a row that names it already and should hold no path."""
        return message.removeprefix(f"{self.name}: ").removeprefix(f"{self.image}: ")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Detection(Case):
    """The answer for one image. It is a `Case`, so a corrected one can be trained on.

    Attributes:
      status: "ok", "review", "absent" or "error". The last two have no pose.
      confidence: from 0 to 1.
      reason: a stable code for any status but "ok".
      message: the same for people.
      unit: of the pose and landmarks, "mm" or "px".
      dim: the model's dimension.
      landmark_names: the model's landmarks. With `dim`, they give a table its columns even if
        nothing was found.
      structures: the model's structures, if it gave a mask or would have. `mask` then holds their
        values on the image's grid, and its voxels are computed when they are first read.
      measures: each structure's size, under the names of the table's columns.
    """

    confidence: float | None = None
    reason: str = ""
    message: str = ""
    unit: Unit = "mm"
    dim: int = 2
    landmark_names: tuple[str, ...] = ()
    structures: tuple[Structure, ...] = ()
    measures: Mapping[str, float] = dataclasses.field(default_factory=dict)
