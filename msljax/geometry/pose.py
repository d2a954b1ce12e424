"""The directed box, and the steps that move one box onto another."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from msljax.geometry import rotations
from msljax.geometry.arrays import Array, matmul, namespace, transpose


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Pose:
    """A directed box in 2D or 3D: a pytree with free leading batch axes.

    The *box frame* has its origin at the centre and measures along each box axis in units of
    that side, so the box itself spans -0.5 to 0.5.

    Attributes:
      center: the centre.
      rotation: the box axes as columns; the determinant is +1.
      size: full side lengths along the box axes.
    """

    center: Float[Array, "*batch dim"]
    rotation: Float[Array, "*batch dim dim"]
    size: Float[Array, "*batch dim"]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple):
                object.__setattr__(self, name, np.asarray(value, float))

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.center.shape[-1]

    def __getitem__(self, index: Any) -> "Pose":
        """Indexes the leading batch axes."""
        return Pose(self.center[index], self.rotation[index], self.size[index])

    def __iter__(self) -> Iterator["Pose"]:
        """Iterates over the first batch axis.

        Without this, Python would index until an `IndexError`, which JAX arrays never raise.
        """
        if self.center.ndim == 1:
            raise TypeError("a single pose is not iterable; read its center, rotation and size")
        return (self[number] for number in range(len(self.center)))

    def from_box(self, points: Float[Array, "... points dim"]) -> Float[Array, "... points dim"]:
        """Carries points from the box frame to the frame that the pose is given in."""
        rotated = matmul(points * self.size[..., None, :], transpose(self.rotation))
        return rotated + self.center[..., None, :]

    def to_box(self, points: Float[Array, "... points dim"]) -> Float[Array, "... points dim"]:
        """The inverse of `from_box`."""
        return matmul(points - self.center[..., None, :], self.rotation) / self.size[..., None, :]

    def corners(self) -> Float[Array, "*batch corners dim"]:
        """The 4 or 8 corners, with the last box axis changing fastest."""
        return self.from_box(np.array(list(itertools.product((-0.5, 0.5), repeat=self.dim))))

    def moved(self, step: Float[Array, "... parameters"]) -> "Pose":
        """The pose after a step; see `split_step`."""
        shift, rotation_vector, log_scale = split_step(step, self.dim)
        return Pose(
            self.from_box(shift[..., None, :])[..., 0, :],
            matmul(self.rotation, rotations.from_vector(rotation_vector)),
            self.size * namespace(step).exp(log_scale),
        )

    def step_to(self, other: "Pose") -> Float[Array, "... parameters"]:
        """The step for which `self.moved(step)` is `other`."""
        xp = namespace(self, other)
        shift = self.to_box(other.center[..., None, :])[..., 0, :]
        rotation_vector = rotations.to_vector(matmul(transpose(self.rotation), other.rotation))
        return xp.concatenate([shift, rotation_vector, xp.log(other.size / self.size)], -1)

    def relabellings(self) -> "Pose":
        """The same box under every right-handed naming of its axes, on a new last batch axis."""
        namings = rotations.axis_relabellings(self.dim)
        size = matmul(self.size[..., None, None, :], abs(namings))[..., 0, :]
        center = namespace(self).broadcast_to(self.center[..., None, :], size.shape)
        return Pose(center, matmul(self.rotation[..., None, :, :], namings), size)


def parameter_count(dim: int) -> int:
    """The number of parameters of a pose: 5 in 2D and 9 in 3D."""
    return 2 * dim + rotations.freedom(dim)


def split_step(step: Float[Array, "... parameters"], dim: int) -> tuple[Array, Array, Array]:
    """A step's shift in the box frame, rotation vector about the box axes, and log size ratios."""
    return step[..., :dim], step[..., dim:-dim], step[..., -dim:]


def join_step(
    dim: int, shift: Any, rotation_vector: Any, log_scale: Any
) -> Float[np.ndarray, " parameters"]:
    """One step from its three parts, each a number or a vector. Host only."""
    lengths = (dim, rotations.freedom(dim), dim)
    parts = zip((shift, rotation_vector, log_scale), lengths, strict=True)
    return np.concatenate([np.broadcast_to(part, length) for part, length in parts])


def mirror_signs(dim: int, axis: int) -> Float[np.ndarray, " parameters"]:
    """What a step is multiplied by when the scene is mirrored across a box axis."""
    flip = np.where(np.arange(dim) == axis, -1.0, 1.0)
    return join_step(dim, flip, -flip if dim == 3 else -1.0, 1.0)


def stack(poses: Sequence[Pose]) -> Pose:
    """Stacks poses along a new leading axis."""
    xp = namespace(poses)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *poses)
