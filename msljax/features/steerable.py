"""Steerable features (2009 paper, section 3.2, and its reference 15).

A regular pattern of points is translated, rotated and scaled by the pose, and each point gives
local features of the intensity and the gradient. The reference also lists their powers and
logarithms. Those are left out, since thresholding them is the same as thresholding the feature.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array, Pose
from msljax.imaging import Grid
from msljax.imaging.grid import WHITE, gather, unfused
from msljax.imaging.raster import GRADIENT_ZERO

INTENSITY, MAGNITUDE, SLOPE, COSINE = range(4)
"""The kinds: I, ‖g‖, n · g along a box axis n, and the cosine of the angle between n and g."""


@struct.dataclass(eq=False)
class Steerable:
    """A set of features, each read from the voxel nearest to its point.

    Intensities run from 0 to 1, and gradients are per voxel of their level.

    Attributes:
      point: in the box frame.
      level: the pyramid level.
      kind: `INTENSITY`, `MAGNITUDE`, `SLOPE` or `COSINE`.
      direction: n, a unit vector on the box's axes.
    """

    point: Float[Array, "features dim"]
    level: Int[Array, " features"]
    kind: Int[Array, " features"]
    direction: Float[Array, "features dim"]

    def __call__(self, grid: Grid, poses: Pose) -> Float[jax.Array, "poses features"]:
        """The features under each pose, on one raster or on one for each pose."""
        gradients, axes = grid.gradients, range(poses.dim)
        assert gradients is not None, "steerable features need a GridPlan with a raster"
        center, size, rotation = poses.center.T, poses.size.T, jnp.moveaxis(poses.rotation, 0, -1)

        def at_level(table: Array) -> jax.Array:
            """Looks up each feature's level in a `[(poses,) levels]` table: `[features, poses]`."""
            return jnp.atleast_2d(table).T[self.level]

        def locate() -> jax.Array:
            index, stride = at_level(grid.start), jnp.ones((), jnp.int32)
            for a in reversed(axes):
                work = center[a] + sum(
                    rotation[a, k] * size[k] * self.point[:, k, None] for k in axes
                )
                row, length = grid.voxel_from_work[..., a, :], at_level(grid.shape[..., a])
                voxel = (at_level(row[..., a]) * work + at_level(row[..., -1]) + 0.5).astype(
                    jnp.int32
                )
                index, stride = index + jnp.clip(voxel, 0, length - 1) * stride, stride * length
            return index

        index = unfused(grid.voxels, locate)
        words = unfused(grid.voxels, lambda: gather(gradients, index)).astype(jnp.int32)
        slopes = [((words >> 8 * (a + 1) & 255) - GRADIENT_ZERO).astype(jnp.float32) for a in axes]
        along = sum(
            slopes[a] * sum(rotation[a, k] * self.direction[:, k, None] for k in axes) for a in axes
        )
        magnitude = jnp.sqrt(sum(slope * slope for slope in slopes))
        kind = self.kind[:, None]
        value = jnp.where(
            kind == INTENSITY, words & 255, jnp.where(kind == MAGNITUDE, magnitude, along)
        )
        return (value / jnp.where(kind == COSINE, jnp.maximum(magnitude, 1), WHITE)).T


def steerable_pool(points: Float[np.ndarray, "points dim"], levels: Sequence[int]) -> Steerable:
    """Every local feature at each point of a pattern, on each of the levels. Host only."""
    axes = np.eye(points.shape[1], dtype=np.float32)
    local = [(INTENSITY, 0), (MAGNITUDE, 0), *itertools.product((SLOPE, COSINE), range(len(axes)))]
    point, level, which = np.indices((len(points), len(levels), len(local))).reshape(3, -1)
    kind, axis = np.array(local, np.int32)[which].T
    return Steerable(points[point], np.array(levels, np.int32)[level], kind, axes[axis])
