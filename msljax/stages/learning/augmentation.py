"""Random warps and contrast changes of a network's training examples, on the device.

No image is resampled: warping the sampling pattern gives the network the same input.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from msljax.geometry import Array
from msljax.geometry.arrays import matmul, namespace, transpose

_KNOTS_PER_AXIS = {2: 5, 3: 4}


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The strengths of the random changes to each example, as standard deviations.

    Attributes:
      warp: the strength of a smooth displacement field, in box sides. The box's faces stay fixed.
      gamma: the strength of the log of an exponent on the intensities.
      bias: the strength of the log of a smooth multiplicative bias field.
      shear: the strength of a symmetric shear. It teaches a network to measure the shear of an
        outline directly, and not to infer it from the rotation of the anatomy inside.
    """

    warp: float = 0.0
    gamma: float = 0.0
    bias: float = 0.0
    shear: float = 0.0

    def warped(
        self, noise: Float[Array, "poses fields knots"], points: Float[Array, "points dim"]
    ) -> Float[jax.Array, "poses points dim"]:
        """The warped pattern that each pose samples instead of `points`."""
        basis = _warp_basis(points)
        shifts = [noise[:, axis] @ basis.T for axis in range(points.shape[-1])]
        shift = jnp.stack(shifts, -1) * (self.warp * _pinned(points))
        return points + shift + self._sheared(noise, points)

    def warped_position(
        self, noise: Float[Array, "poses fields knots"], original: Float[Array, "poses n dim"]
    ) -> Float[Array, "poses n dim"]:
        """Where points of the image appear in the warped samples.

        This solves x + shift(x) = `original` for x by fixed-point iteration.
        """
        position = original
        for _ in range(2):
            shift = (noise[:, None, : original.shape[-1]] * _warp_basis(position)[:, :, None]).sum(
                -1
            )
            position = (
                original - shift * self.warp * _pinned(position) - self._sheared(noise, position)
            )
        return position

    def _sheared(self, noise: Array, points: Array) -> Array | float:
        if not self.shear:
            return 0.0
        dim = points.shape[-1]
        upper = jnp.triu(noise[:, -1, : dim * dim].reshape(-1, dim, dim), 1)
        return matmul(points, self.shear * (upper + transpose(upper)))

    def with_contrast(
        self,
        noise: Float[Array, "poses fields knots"],
        points: Float[Array, "points dim"],
        samples: Float[jax.Array, "poses points *channels"],
    ) -> Float[jax.Array, "poses points *channels"]:
        """The samples under a random gamma and bias field. Their signs are kept."""
        channels = (1,) * (samples.ndim - 2)
        exponent = jnp.exp(self.gamma * noise[:, -1, 0]).reshape(-1, 1, *channels)
        log_gain = self.bias * noise[:, -2] @ _smooth_basis(points).T
        log_magnitude = exponent * jnp.log(abs(samples) + 1e-6)
        return jnp.sign(samples) * jnp.exp(
            log_magnitude + log_gain.reshape(log_gain.shape + channels)
        )


def noise_shape(dim: int) -> tuple[int, int]:
    """The shape of one example's random numbers.

    There is a row of knot values for the warp along each axis and one for the bias field. The last
    row holds the gamma and the shear.
    """
    return dim + 2, _KNOTS_PER_AXIS[dim] ** dim


def _smooth_basis(points: Float[Array, "*batch dim"]) -> Float[Array, "*batch knots"]:
    """Gaussian bumps, scaled so that standard normal weights give a field of unit variance."""
    dim = points.shape[-1]
    line, gap = np.linspace(-0.75, 0.75, _KNOTS_PER_AXIS[dim], retstep=True)
    knots = np.array(list(itertools.product(line, repeat=dim)))
    squared = ((points[..., None, :] - knots) ** 2).sum(-1)
    xp = namespace(points)
    bumps = xp.exp((squared.min(-1, keepdims=True) - squared) / (2 * (0.8 * gap) ** 2))
    return bumps / xp.linalg.norm(bumps, axis=-1, keepdims=True)


def _warp_basis(points: Float[Array, "*batch dim"]) -> Float[Array, "*batch knots"]:
    """Fields that move the centres of opposite faces alike, so the axes keep their direction."""
    faces = np.eye(points.shape[-1]) / 2
    tilts = _smooth_basis(faces) - _smooth_basis(-faces)
    return _smooth_basis(points) @ (np.eye(tilts.shape[1]) - np.linalg.pinv(tilts) @ tilts)


def _pinned(points: Array) -> jax.Array:
    """A factor that stops the warp across each face, so the object still fills the same box."""
    return jnp.tanh(6 * (0.25 - points * points))
