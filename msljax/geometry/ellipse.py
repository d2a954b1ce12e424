"""The turn of a nearly round object, read from the shear of its outline.

Seen from a slightly turned box, an ellipse inscribed in the true box looks sheared, by an amount
proportional to its elongation. A network can measure that shear alike for every shape. The turn
itself it can only guess, since the rounder the ellipse, the less the same turn shows.

In the plane of box axes i and j, with true sides a and b turned by θ, the ellipse's second moment
is (a² - b²) sin(2θ) / 2. Divided by twice the hypothesis's sides, that is the shear.
"""

import numpy as np
from jaxtyping import Float

from msljax.geometry.arrays import Array, namespace, norm
from msljax.geometry.pose import Pose, split_step

# The axes i and j that each component of a rotation vector turns from and toward.
_PLANES = {2: (np.array([0]), np.array([1])), 3: (np.array([1, 2, 0]), np.array([2, 0, 1]))}
_RIM = (np.arange(8) + 0.5) * np.pi / 4


def _elongation(poses: Pose, log_stretch: Array) -> Array:
    """The shear for each radian of a small turn."""
    i, j = _PLANES[poses.dim]
    squares = (poses.size * namespace(log_stretch).exp(log_stretch)) ** 2
    return (squares[..., i] - squares[..., j]) / (2 * poses.size[..., i] * poses.size[..., j])


def shear_of(
    poses: Pose, step: Float[Array, "*batch parameters"]
) -> Float[Array, "*batch freedom"]:
    """How sheared the ellipse of `poses.moved(step)` looks from `poses`."""
    _, turn, log_stretch = split_step(step, poses.dim)
    return _elongation(poses, log_stretch) * namespace(step).sin(2 * turn) / 2


def rim(dim: int) -> Float[np.ndarray, "freedom*points dim"]:
    """Points on the inscribed ellipse in each plane of two box axes, in the box frame."""
    first, second = (np.eye(dim)[axes, None] for axes in _PLANES[dim])
    return (first * np.cos(_RIM)[:, None] + second * np.sin(_RIM)[:, None]).reshape(-1, dim) / 2


def shear_of_rim(moved: Float[Array, "poses points dim"]) -> Float[Array, "poses freedom"]:
    """The shear of `rim`'s points once they have moved: their radius goes as 1 + shear · sin 2φ."""
    radii = 2 * norm(moved).reshape(len(moved), -1, len(_RIM))
    return 2 * (radii * np.sin(2 * _RIM)).mean(-1)


def with_shear(
    poses: Pose,
    step: Float[Array, "*batch parameters"],
    shear: Float[Array, "*batch freedom"],
    step_variance: Float[Array, "*batch parameters"],
    shear_variance: Float[Array, "*batch freedom"],
) -> Float[Array, "*batch parameters"]:
    """The step with its turn combined, by inverse variance, with the one the shear implies."""
    xp = namespace(step)
    shift, turn, log_stretch = split_step(step, poses.dim)
    elongation = _elongation(poses, log_stretch)
    implied = xp.arctan2(2 * shear * xp.sign(elongation), abs(elongation)) / 2
    trust = split_step(step_variance, poses.dim)[1] * (elongation**2 + 4 * shear**2)
    turn = turn + (implied - turn) * trust / (trust + shear_variance)
    return xp.concatenate([shift, turn, log_stretch], -1)
