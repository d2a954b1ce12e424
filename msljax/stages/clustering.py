"""Averaging a stage's survivors into one answer."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Int

from msljax.geometry import Array, Pose, relabelled_like
from msljax.geometry.arrays import norm
from msljax.stages.candidates import Candidates


def neighbours(poses: Pose, radius: float) -> Bool[Array, "poses poses"]:
    """Entry (i, j) is true if box j is near box i.

    Near means that the RMS distance between their corners is below `radius` times i's diagonal.
    """
    half_axes = (poses.rotation * poses.size[:, None] / 2).reshape(len(poses.size), -1)
    coordinates = jnp.concatenate([poses.center, half_axes], 1).T
    squared = sum((values[:, None] - values) ** 2 for values in coordinates)
    return squared < (radius * norm(poses.size)[:, None]) ** 2


def cluster(
    candidates: Candidates,
    radius: float,
    *,
    undirected: bool = False,
    around: Int[Array, ""] | None = None,
) -> Candidates:
    """The weighted mean of the neighbourhood with the greatest weight, without a batch axis.

    Weights are the softmax of the scores. Averaging makes the answer more precise than any one
    candidate, and keeps it from jumping when rounding swaps two nearly equal scores. If no
    candidate is valid, neither is the answer.

    Args:
      candidates: the last stage's survivors.
      radius: the radius of a neighbourhood, as a share of the box's diagonal.
      undirected: whether boxes that differ only in the naming of their axes are the same.
      around: the index of a candidate whose neighbourhood is taken instead.
    """
    candidates = jax.tree.map(jnp.asarray, candidates)
    poses = candidates.pose
    if undirected:
        poses = relabelled_like(poses, poses[0])
    members = neighbours(poses, radius)
    best = (
        (members * jax.nn.softmax(candidates.score)).sum(1).argmax() if around is None else around
    )
    weights = jax.nn.softmax(candidates.score, where=members[best])

    def mean(values: Array) -> jax.Array:
        along = weights.reshape(-1, *(1,) * (values.ndim - 1))
        return jnp.where(along > 0, along * values, 0).sum(0)

    return Candidates(
        poses[best].moved(mean(poses[best].step_to(poses))),
        mean(candidates.landmarks),
        jnp.where(candidates.valid.any(), mean(candidates.score), -jnp.inf),
        mean(candidates.history),
    )
