"""What the formats have in common: a header's geometry, its limits, and the image that it makes."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image, Spacing
from msljax.imaging.image import MAX_VOXELS

T = TypeVar("T")

MAX_FIELD_OF_VIEW_MM = 10_000
"""Along any axis."""

RAS_FROM_LPS = np.diag([-1.0, -1, 1, 1])

_MM_PER_UNIT = {
    **dict.fromkeys(("m", "meter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("", "unknown", "mm", "millimeter"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "micron", "microns", "micrometer"), 1e-3),
    **dict.fromkeys(("nm", "nanometer"), 1e-6),
}


@dataclasses.dataclass(frozen=True)
class Opened:
    """A file whose header has been read. It refuses what is over a limit.

    Attributes:
      shape: of a frame, along x, y and z. With one slice, it is a 2D image.
      frames: how many.
      voxels: reads a frame, with the axes of `shape`; the last may be left out if it is 1.
      affine: RAS millimetres from voxel indices, or None if the file holds no spacing.
      is_placed: whether the affine places a 2D image in the patient, or holds its spacing alone.
      close: lets go of the file.
    """

    shape: tuple[int, ...]
    frames: int
    voxels: Callable[[int], np.ndarray]
    affine: np.ndarray | None = None
    is_placed: bool = True
    close: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        check_size(self.shape)

    def image(self, frame: int, spacing: Spacing | None) -> Image:
        """Reads a frame. `spacing` counts only if the file holds none."""
        dim = 2 if self.shape[2] == 1 else 3
        blank = np.zeros((1,) * dim)
        if self.affine is None:
            like = Image.from_spacing(blank, spacing)
        elif dim == 3:
            like = Image(blank, self.affine)
        else:
            steps = np.linalg.norm(self.affine[:3, :2], axis=0)
            like = Image.from_spacing(blank, tuple(steps))
            if self.is_placed:
                x, y = (self.affine[:3, :2] / steps).T
                plane = np.vstack([np.c_[x, y, np.cross(x, y), self.affine[:3, 3]], [0, 0, 0, 1]])
                like = dataclasses.replace(like, plane=plane)
        view = like.spacing * self.shape[:dim]
        if like.unit == "mm" and view.max() > MAX_FIELD_OF_VIEW_MM:
            raise InputError(
                f"its field of view of {' × '.join(f'{side:.4g}' for side in view)} mm is over the "
                f"limit of {MAX_FIELD_OF_VIEW_MM:,} mm a side; check its spacing and unit",
                "too_large",
            )
        voxels = self.voxels(frame)
        if voxels.shape[:2] != self.shape[:2]:
            raise InputError(f"its frame {frame} has another shape than its first", "unsupported")
        return Image(voxels.reshape(self.shape[:dim]), like.affine, like.unit, like.plane)


def once(read: Callable[[], T]) -> Callable[[], T]:
    """For a file that can only be read whole. A failure is kept too, or each frame would retry."""

    @functools.cache
    def outcome() -> T | Exception:
        try:
            return read()
        except Exception as error:
            return error

    def again() -> T:
        if isinstance(result := outcome(), Exception):
            raise result.with_traceback(None)
        return result

    return again


def stacked(planes: Iterator[np.ndarray], count: int) -> np.ndarray:
    """`np.stack`, without holding the volume twice."""
    first = next(planes)
    volume = np.empty((count, *first.shape), first.dtype)
    volume[0] = first
    for number, plane in enumerate(planes, 1):
        if not np.can_cast(plane.dtype, volume.dtype):  # slices may be scaled differently
            volume = volume.astype(np.result_type(volume, plane))
        volume[number] = plane
    return volume


def check_size(shape: tuple[int, ...]) -> None:
    """Refuses a shape before anything of that size is allocated."""
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"its shape {shape} is over {MAX_VOXELS:,} voxels; crop it", "too_large")


def millimetres(unit: str) -> float:
    """The length of a unit. A spacing without one is in millimetres."""
    if (name := unit.lower().replace("metre", "meter")) not in _MM_PER_UNIT:
        raise InputError(
            f"its unit of length, {unit!r}, is not known; save it in mm", "unsupported"
        )
    return _MM_PER_UNIT[name]


def grey(colours: np.ndarray) -> np.ndarray:
    """The luma of red, green and blue on the last axis. Equal channels keep their value."""
    luma = colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)
    return (luma if colours.dtype.kind == "f" else np.rint(luma)).astype(colours.dtype)
