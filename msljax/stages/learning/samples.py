"""Positive and negative samples for a stage's classifier (2009 paper, equations 1 to 6)."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Float, Int

from msljax.geometry import Array, Pose, relabelled_like, rotations
from msljax.geometry.arrays import matmul, norm
from msljax.stages.learning.examples import hypotheses_of
from msljax.stages.learning.training_set import TrainingSet
from msljax.stages.spaces import Space


class Tolerance(NamedTuple):
    """How far a positive may be from the truth. A parameter with infinite tolerance is ignored.

    A negative is more than twice as far in some parameter. Poses in between are not trained on.

    Attributes:
      position: the distance along each world axis, for an image of scale 1.
      angle: the angle between the orientations, in radians.
      size: the difference in each side, for an image of scale 1.
    """

    position: float
    angle: float = np.inf
    size: float = np.inf

    def distance(
        self, poses: Pose, truth: Pose, scale: Float[Array, "..."] | float = 1.0
    ) -> Float[jax.Array, "..."]:
        """The largest error over its tolerance: at most 1 for a positive, above 2 for a
        negative.
        """
        lengths = [
            jnp.abs(a[..., axis] - b[..., axis]) / (limit * scale)
            for a, b, limit in (
                (poses.center, truth.center, self.position),
                (poses.size, truth.size, self.size),
            )
            for axis in range(poses.dim)
        ]
        angle = rotations.angle_between(poses.rotation, truth.rotation) / self.angle
        return functools.reduce(jnp.maximum, lengths, jnp.asarray(angle))


@struct.dataclass(eq=False)
class Samples:
    """Labelled poses on training images."""

    case: Int[Array, " samples"]
    pose: Pose
    is_positive: Bool[Array, " samples"]

    def __getitem__(self, index: int | Array) -> "Samples":
        """Selects samples."""
        return Samples(self.case[index], self.pose[index], self.is_positive[index])

    def __iter__(self) -> Iterator["Samples"]:
        return (self[number] for number in range(len(self.case)))


def draw_samples(
    key: jax.Array,
    space: Space,
    data: TrainingSet,
    parents: Pose,
    tolerance: Tolerance,
    *,
    positives: int,
    negatives: int,
    rotation_limit: Float[np.ndarray, " freedom"] | float = np.inf,
) -> Samples:
    """Draws a stage's samples and returns them on the host, each class sorted by case.

    Args:
      key: the PRNG key for the positives. The negatives are not random.
      space: the stage's hypotheses.
      data: the training set.
      parents: the previous stage's survivors, for the first cases of `data`.
      tolerance: defines the positives and the negatives.
      positives: about this many are drawn evenly within the tolerance of every case's truth.
      negatives: up to about this many are spread evenly over the hypotheses.
      rotation_limit: the largest angle about each box axis between a positive and the truth.
    """
    mined, cases = len(parents.center), len(data.landmarks)
    each = -(-negatives // mined)
    if isinstance(count := space.count(data.grid[0], parents[0]), int):
        each = min(each, count)
    poses = hypotheses_of(space, data.grid, parents, each)
    is_far = np.asarray(_distances(poses, data, tolerance) > 2)
    far = jax.device_get(poses)[is_far]
    near = _near(key, data, poses[0, 0], tolerance, rotation_limit, -(-positives // cases))
    near = jax.tree.map(lambda leaf: np.reshape(leaf, (-1, *leaf.shape[2:])), jax.device_get(near))
    case = np.concatenate([is_far.nonzero()[0], np.arange(cases).repeat(len(near.size) // cases)])
    pose = jax.tree.map(lambda *leaves: np.concatenate(leaves), far, near)
    return Samples(case.astype(np.int32), pose, np.arange(len(case)) >= len(far.size))


@jax.jit
def _distances(poses: Pose, data: TrainingSet, tolerance: Tolerance) -> Float[jax.Array, "cases n"]:
    def of_case(case: jax.Array) -> jax.Array:
        truth = data.pose[case]
        if data.symmetry.undirected:
            truth = relabelled_like(truth[None], poses[case])
        return tolerance.distance(poses[case], truth, data.grid.scale[case])

    return jax.lax.map(of_case, jnp.arange(len(poses.size)))


@functools.partial(jax.jit, static_argnames="count")
def _near(
    key: jax.Array,
    data: TrainingSet,
    usual: Pose,
    tolerance: Tolerance,
    rotation_limit: Array,
    count: int,
) -> Pose:
    """Draws `count` positives for each case.

    The parameters that the tolerance ignores are taken from `usual`, a hypothesis on the first
    case.
    """
    truth, scale, dim = data.pose[:, None], data.grid.scale[:, None, None], data.pose.dim
    shape = len(scale), count, 2 * dim + rotations.freedom(dim) + 1
    draws = jax.random.uniform(key, shape, minval=-1)
    shift, size_change, vector = (
        draws[..., :dim],
        draws[..., dim : 2 * dim],
        draws[..., 2 * dim : -1],
    )
    vector *= jnp.minimum(tolerance.angle, rotation_limit)
    vector *= jnp.minimum(tolerance.angle / norm(vector), 1)[..., None]
    rotation = matmul(truth.rotation, rotations.from_vector(vector))
    if data.symmetry.undirected:
        half_turns = rotations.half_turns(dim)
        which = (abs(draws[..., -1]) * len(half_turns)).astype(int) % len(half_turns)
        rotation = matmul(rotation, jnp.asarray(half_turns)[which])
    size = jnp.maximum(truth.size + size_change * tolerance.size * scale, truth.size / 2)
    return Pose(
        truth.center + shift * tolerance.position * scale,
        jnp.where(jnp.isinf(tolerance.angle), usual.rotation, rotation),
        jnp.where(jnp.isinf(tolerance.size), usual.size * scale / scale[0], size),
    )
