"""Estimating the rotation of a nearly round object from the shear of its outline.

In the frame of a slightly rotated box, the ellipse inscribed in the true box appears sheared in
proportion to its elongation. A network can measure that shear equally well for every shape. It
cannot measure the rotation as well, since a rounder ellipse changes less under the same rotation.

In the plane of box axes i and j, with true sides a and b rotated by θ, the ellipse's mixed second
moment is (a² - b²) sin(2θ) / 2. The shear is that, divided by twice the product of the hypothesis's
sides.
"""

import numpy as np
from jaxtyping import Float

from msljax.geometry.arrays import Array, namespace, norm
from msljax.geometry.pose import Pose, split_step

# The axes i and j that each component of a rotation vector rotates from and toward.
_PLANES = {2: (np.array([0]), np.array([1])), 3: (np.array([1, 2, 0]), np.array([2, 0, 1]))}
_RIM = (np.arange(8) + 0.5) * np.pi / 4


def _elongation(poses: Pose, log_scale: Array) -> Array:
    """The shear for each radian of a small rotation."""
    i, j = _PLANES[poses.dim]
    squares = (poses.size * namespace(log_scale).exp(log_scale)) ** 2
    return (squares[..., i] - squares[..., j]) / (2 * poses.size[..., i] * poses.size[..., j])


def shear_of(
    poses: Pose, step: Float[Array, "*batch parameters"]
) -> Float[Array, "*batch freedom"]:
    """The shear of the ellipse of `poses.moved(step)` in the box frame of `poses`."""
    _, rotation_vector, log_scale = split_step(step, poses.dim)
    return _elongation(poses, log_scale) * namespace(step).sin(2 * rotation_vector) / 2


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
    """The step, with its rotation and the shear's estimate averaged by inverse variance."""
    xp = namespace(step)
    shift, rotation_vector, log_scale = split_step(step, poses.dim)
    elongation = _elongation(poses, log_scale)
    implied = xp.arctan2(2 * shear * xp.sign(elongation), abs(elongation)) / 2
    weight = split_step(step_variance, poses.dim)[1] * (elongation**2 + 4 * shear**2)
    rotation_vector = rotation_vector + (implied - rotation_vector) * weight / (
        weight + shear_variance
    )
    return xp.concatenate([shift, rotation_vector, log_scale], -1)
