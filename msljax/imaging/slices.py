"""How a volume was sliced, as far as its grid tells."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msljax.imaging.image import Image

_SQUARE = 0.01  # the sides of a square pixel differ by less than this share
# Cardiac short-axis stacks have 6 to 20 slices, each 2 to 8 pixels thick. They are planned along
# the organ, and are too coarse to show its tilt. CT that is as thick has far more slices.
_THICK, _FEW = 1.95, 30


class Slicing(NamedTuple):
    """The unit normal of a volume's slices, and whether they are thick and few."""

    normal: Float[np.ndarray, "3"]
    is_coarse: bool


def slicing_of(volume: Image) -> Slicing:
    """Slices have square pixels, wherever the file stores them; failing that, they are thickest.

    Cubic voxels leave no trace of the slices, which are then taken to lie along the last axis.
    """
    spacing = volume.spacing
    pixels = [np.delete(spacing, axis) for axis in range(3)]
    square = [axis for axis in range(3) if np.ptp(pixels[axis]) < _SQUARE * pixels[axis].max()]
    axis = square[-1] if square else int(spacing.argmax())
    # Under a gantry tilt, the step between slices is not their normal.
    normal = np.cross(*np.delete(volume.affine[:3, :3], axis, 1).T)
    is_coarse = spacing[axis] >= _THICK * pixels[axis].max() and volume.voxels.shape[axis] <= _FEW
    return Slicing(normal / np.linalg.norm(normal), bool(is_coarse))
