"""How large boxes are, and how far one is from another."""

import jax
import numpy as np
from jaxtyping import Float

from msljax.geometry.arrays import Array, namespace, norm
from msljax.geometry.pose import Pose

MISS_SHARE = 0.25
"""A miss is a corner distance above this share of the true box's diagonal."""


def corner_distance(a: Pose, b: Pose) -> Float[Array, "..."]:
    """The mean distance between corresponding corners (2009 paper, equation 7)."""
    return norm(a.corners() - b.corners()).mean(-1)


def relabelled_like(pose: Pose, like: Pose) -> Pose:
    """`pose` with its axes renamed so that its corners are nearest to those of `like`."""
    xp = namespace(pose, like)
    options = pose.relabellings()
    like = Pose(like.center[..., None, :], like.rotation[..., None, :, :], like.size[..., None, :])
    best = corner_distance(options, like).argmin(-1)

    def choose(leaf: Array) -> Array:
        index = best.reshape(best.shape + (1,) * (leaf.ndim - best.ndim))
        return xp.take_along_axis(leaf, index, best.ndim).squeeze(best.ndim)

    return jax.tree.map(choose, options)


def mean_side(sizes: Float[Array, "... dim"]) -> float:
    """The geometric mean of all sides, rounded to three digits.

    The value becomes a constant of compiled programs, and rounding lets similar sets share them.
    """
    return float(f"{np.exp(np.log(sizes).mean()):.3g}")
