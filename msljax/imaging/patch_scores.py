"""The structures' logits on a patch: their probabilities, bounds and perimeters."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from msljax.geometry import Array, Pose

_LARGEST_OFFSET = 1.5


class PatchScores(NamedTuple):
    """A mask on a lattice that fills a box. A point takes its highest score that is above 0.

    Attributes:
      box: the lattice's box, in the working frame.
      scores: for each structure.
      bounds: the least and the greatest index, along each axis, of a point of any structure.
    """

    box: Pose
    scores: Float[Array, "structures *shape"]
    bounds: Array

    @classmethod
    def of(cls, box: Pose, scores: Float[Array, "structures *shape"]) -> "PatchScores":
        """Finds the bounds. They are in reverse order if there is no such point."""
        top, bounds = functools.reduce(jnp.maximum, scores), []
        for axis, length in enumerate(top.shape):
            is_used = top.max(tuple(other for other in range(top.ndim) if other != axis)) > 0
            index = np.arange(length)
            bounds.append([jnp.where(is_used, index, length).min(), (is_used * index).max()])
        return cls(box, scores, jnp.array(bounds).T)


def probabilities(logits: Float[Array, "structures *shape"]) -> jax.Array:
    """Each structure's. The rest is the background's, whose logit is 0."""
    top = jnp.maximum(functools.reduce(jnp.maximum, logits), 0)
    odds = jnp.exp(logits - top)
    return odds / functools.reduce(jnp.add, odds, jnp.exp(-top))


def unbiased_offsets(
    logits: Float[np.ndarray, "masks structures *shape"], on_slices: bool = False
) -> np.ndarray:
    """What to add to each structure's logits for its masks to have the expected size.

    The likeliest label alone erodes thin structures, of which few points are likelier than not.
    `on_slices` says that the planes along the first axis lie on the image's slices.
    """
    rng, count = np.random.default_rng(0), logits.shape[1]
    wanted = np.asarray(jax.jit(jax.vmap(probabilities))(logits)).mean((0, *range(2, logits.ndim)))
    # An image's voxels lie between the points, where interpolation erodes a little more.
    for axis in range(2 + on_slices, logits.ndim):
        share = rng.random((len(logits), *(1,) * (logits.ndim - 1)), np.float32)
        logits = logits + share * (np.roll(logits, 1, axis) - logits)
    scores = np.moveaxis(logits, 1, -1).reshape(-1, count)
    wanted, scores = wanted * len(scores), scores[scores.max(1) > -_LARGEST_OFFSET]
    offsets = np.zeros(count, np.float32)
    for step in _LARGEST_OFFSET / 4 * 0.75 ** np.arange(24):  # these add up to the largest
        shifted = scores + offsets
        sizes = np.bincount(shifted.argmax(1)[shifted.max(1) > 0], minlength=count)
        offsets += step * np.sign(wanted - sizes) * (wanted > 1)
    return offsets


def perimeters(mask: PatchScores) -> Float[jax.Array, " structures"]:
    """The length of each structure's outline in 2D, by marching squares, so without staircases."""
    scores = jnp.pad(mask.scores, [(0, 0), (1, 1), (1, 1)], constant_values=-1e3)
    rivals = [
        functools.reduce(jnp.maximum, [*scores[:own], *scores[own + 1 :]], 0 * scores[0])
        for own in range(len(scores))
    ]
    margin = scores - jnp.stack(rivals)
    corners = margin[:, :-1, :-1], margin[:, 1:, :-1], margin[:, 1:, 1:], margin[:, :-1, 1:]
    ends = list(zip(corners, corners[1:] + corners[:1], strict=True))
    is_crossed = [(a > 0) != (b > 0) for a, b in ends]
    t = [a / jnp.where(own, a - b, 1) for (a, b), own in zip(ends, is_crossed, strict=True)]
    crossings: list[tuple[Any, Any]] = [(t[0], 0), (1, t[1]), (1 - t[2], 1), (0, 1 - t[3])]
    step = mask.box.size / np.array(mask.scores.shape[1:])
    is_saddle, total = functools.reduce(jnp.logical_and, is_crossed), jnp.zeros(())
    for one, other in itertools.combinations(range(4), 2):
        x, y = ((a - b) * s for a, b, s in zip(crossings[one], crossings[other], step, strict=True))
        is_joined = is_crossed[one] & is_crossed[other] & (~is_saddle | (one // 2 == other // 2))
        total = total + jnp.where(is_joined, jnp.sqrt(x * x + y * y + 1e-12), 0)
    return total.sum((1, 2))
