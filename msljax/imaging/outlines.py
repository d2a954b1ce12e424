"""From a mask's voxels to points in the world, and to the box around them. Host only."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage, spatial

from msljax.geometry import Pose
from msljax.imaging.image import Image
from msljax.imaging.voxels import content

_SPECK = 0.02  # an island below this share of the largest is a slip of the brush
_FILLING = 1500


class Outline(NamedTuple):
    """What is kept of a mask: points that fill it evenly, and the corners of its convex hull."""

    filling: Float[np.ndarray, "points dim"]
    hull: Float[np.ndarray, "corners dim"]

    def box(self, rotation: Float[np.ndarray, "dim dim"]) -> Pose:
        """The tight box on these axes."""
        along = self.hull @ rotation
        low, high = along.min(0), along.max(0)
        return Pose(rotation @ (low + high) / 2, rotation, high - low)


def outline_of(mask: Image) -> Outline:
    """Of a mask that is not empty. It runs halfway between the voxels inside and outside."""
    first, stop = content(mask.voxels, 0)
    islands, _ = ndimage.label(
        mask.voxels[tuple(map(slice, first, stop))], np.ones((3,) * mask.dim)
    )
    sizes = np.bincount(islands.ravel())
    sizes[0] = 0
    inside = (sizes >= _SPECK * sizes.max())[islands]

    faces = [
        np.argwhere(np.diff(inside, axis=axis, prepend=False, append=False))
        - np.eye(mask.dim)[axis] / 2
        for axis in range(mask.dim)
    ]
    border = np.concatenate(faces)
    voxels = np.argwhere(inside)
    # Multiples of the golden ratio are in step with no row length.
    picks = (np.arange(_FILLING) * (5**0.5 - 1) / 2 % 1 * len(voxels)).astype(int)
    filling = voxels if len(voxels) <= 4 * _FILLING else voxels[picks]
    hull = border[spatial.ConvexHull(border).vertices]
    return Outline(mask.to_world(filling + first), mask.to_world(hull + first))
