"""Sampling patterns: points that a pose translates, rotates and scales."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from msljax.geometry import Array, Pose
from msljax.imaging import Grid, sample
from msljax.imaging.grid import LEVELS

Features: TypeAlias = Callable[[Grid, Pose, Array], jax.Array]
"""`features(grid, poses, points)` gives `[poses, points]` or `[poses, points, channels]`.

`points` are in the box frame: `[points, dim]` at detection, and `[poses, points, dim]` in training,
where each pose sees its own warped or mirrored pattern and its own image of `grid`.
`msljax.imaging.sample` handles both.
"""


@dataclasses.dataclass(frozen=True)
class Intensities:
    """The feature function of the 2015 paper: the image's intensity at each point.

    Attributes:
      level: the pyramid level.
      side: if not 0, `level` is for boxes of this mean side, times the grid's scale. A box twice
        as large reads the next level, so that objects of all sizes look equally sharp.
      linear: interpolate, or take the nearest voxel.
    """

    level: int = 0
    linear: bool = True
    side: float = 0.0

    def __call__(
        self, grid: Grid, poses: Pose, points: Float[Array, "... points dim"]
    ) -> Float[jax.Array, "... points"]:
        """Samples the grid under each pose."""
        level: int | jax.Array = self.level
        if self.side:
            octaves = jnp.log2(poses.size).mean(-1) - jnp.log2(self.side * grid.scale)
            level = jnp.clip(jnp.round(level + octaves).astype(jnp.int32), 0, LEVELS - 1)
        return sample(grid, poses, points, level=level, linear=self.linear)


def regular_pattern(side: int, reach: Float[np.ndarray, " dim"]) -> Float[np.ndarray, "points dim"]:
    """`side` points along each box axis, from -`reach` to `reach`, in C order."""
    lines = [np.linspace(-end, end, side, dtype=np.float32) for end in reach]
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(reach))
