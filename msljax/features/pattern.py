"""Sampling patterns: points that a pose moves, turns and stretches."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from msljax.geometry import Array, Pose
from msljax.imaging import Grid, sample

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
      linear: interpolate, or take the nearest voxel.
    """

    level: int = 0
    linear: bool = True

    def __call__(
        self, grid: Grid, poses: Pose, points: Float[Array, "... points dim"]
    ) -> Float[jax.Array, "... points"]:
        """Samples the grid under each pose."""
        return sample(grid, poses, points, level=self.level, linear=self.linear)


def regular_pattern(side: int, reach: Float[np.ndarray, " dim"]) -> Float[np.ndarray, "points dim"]:
    """`side` points along each box axis, from -`reach` to `reach`, in C order."""
    lines = [np.linspace(-end, end, side, dtype=np.float32) for end in reach]
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(reach))
