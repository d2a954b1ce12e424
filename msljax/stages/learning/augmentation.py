"""Random warps and contrast changes.

No image is ever resampled. Warping the sampling pattern shows the network the same thing.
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
    """Standard deviations of the random changes to each example.

    Attributes:
      warp: of a smooth displacement, in box sides. It leaves the box's faces where they are.
      gamma: of the log of an exponent on the intensities.
      bias: of the log of a smooth gain.
      shear: of a symmetric shear. It teaches a network to read an outline's shear by itself,
        where it would otherwise infer it from how the anatomy inside is turned.
    """

    warp: float = 0.0
    gamma: float = 0.0
    bias: float = 0.0
    shear: float = 0.0

    def warped(
        self, noise: Float[Array, "poses fields knots"], points: Float[Array, "points dim"]
    ) -> Float[jax.Array, "poses points dim"]:
        """Where each pose samples in place of `points`."""
        basis = _warp_basis(points)
        shifts = [noise[:, axis] @ basis.T for axis in range(points.shape[-1])]
        shift = jnp.stack(shifts, -1) * (self.warp * _pinned(points))
        return points + shift + self._sheared(noise, points)

    def warped_position(
        self, noise: Float[Array, "poses fields knots"], original: Float[Array, "poses n dim"]
    ) -> Float[Array, "poses n dim"]:
        """Where places show in warped samples: the x for which x + shift(x) is the place."""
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
        """The samples under a random gamma and bias field. Signs are kept."""
        channels = (1,) * (samples.ndim - 2)
        exponent = jnp.exp(self.gamma * noise[:, -1, 0]).reshape(-1, 1, *channels)
        log_gain = self.bias * noise[:, -2] @ _smooth_basis(points).T
        log_magnitude = exponent * jnp.log(abs(samples) + 1e-6)
        return jnp.sign(samples) * jnp.exp(
            log_magnitude + log_gain.reshape(log_gain.shape + channels)
        )


def noise_shape(dim: int) -> tuple[int, int]:
    """The random numbers of one example: a field for each axis, the bias, and single numbers."""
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
    """Zero across each face of the box, so that a warped object still fills the same box."""
    return jnp.tanh(6 * (0.25 - points * points))
