"""The ranking features of section 6.1."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Float

from msljax.geometry import Array, Pose, corner_distance, overlap, rotations
from msljax.geometry.arrays import norm
from msljax.stages import Candidates


def relations(a: Pose, b: Pose) -> Float[jax.Array, "... 4"]:
    """The centre distance, orientation distance in radians, overlap ratio and vertex distance."""
    angle = rotations.angle_between(a.rotation, b.rotation)
    return jnp.stack([norm(a.center - b.center), angle, overlap(a, b), corner_distance(a, b)], -1)


def ranking_features(
    boxes: Candidates, parts: Sequence[Candidates], part_centers: Float[Array, "parts dim"]
) -> Float[jax.Array, "boxes features"]:
    """For each of K boxes, 1 + 5(K - 1) + 3KP features, if each of P parts has K candidates too.

    They are the box's score; then for each other box, nearest first by vertex distance, its score
    and the four `relations`; then for each part's candidates, nearest first to where the box
    expects the part, the score, that distance and the orientation distance.

    Args:
      boxes: the whole object's candidates in one image.
      parts: each part's candidates.
      part_centers: the mean position of each part's centre in the object's box frame.
    """
    boxes = _filled(boxes)
    poses, count = boxes.pose, len(boxes.score)
    related = relations(poses[:, None], poses[None])
    distance = jnp.where(jnp.eye(count, dtype=bool), jnp.inf, related[..., -1])
    groups = [boxes.score[:, None], _nearest_first(boxes.score, related, distance, count - 1)]
    expected = poses.from_box(part_centers)
    for number, part in enumerate(map(_filled, parts)):
        distance = jnp.asarray(norm(expected[:, number, None] - part.pose.center))
        angle = rotations.angle_between(poses.rotation[:, None], part.pose.rotation)
        related = jnp.stack([distance, angle], -1)
        groups.append(_nearest_first(part.score, related, distance, len(part.score)))
    return jnp.concatenate(groups, 1)


def _filled(candidates: Candidates) -> Candidates:
    """Padding, which comes last, is replaced by the last real candidate."""
    index = jnp.minimum(jnp.arange(len(candidates.score)), candidates.valid.sum() - 1)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], candidates)


def _nearest_first(score: Array, related: Array, distance: Array, count: int) -> jax.Array:
    scores = jnp.broadcast_to(score[:, None], (*distance.shape, 1))
    # Lattices make exact ties. Rounding lets the better score win those on every backend.
    order = jax.lax.top_k(-jnp.round(distance, 2), count)[1]
    rows = jnp.take_along_axis(jnp.concatenate([scores, related], -1), order[..., None], 1)
    return rows.reshape(len(rows), count * rows.shape[-1])
