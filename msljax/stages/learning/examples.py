"""Choosing the poses that a stage trains on, and their targets, on the device."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from msljax.geometry import Array, Pose, join_step, mirror_signs, relabelled_like, rotations
from msljax.geometry.arrays import matmul, transpose
from msljax.imaging import Grid
from msljax.stages.learning import augmentation
from msljax.stages.learning.training_set import TrainingSet
from msljax.stages.spaces import Space

EXAMPLES = 8192
"""The number of examples in a set. It is fixed so that all stages share one compiled program."""

_HYPOTHESES_PER_CASE = 1024
_GOLDEN = (5**0.5 - 1) / 2
_ZOOM_SHARE = 0.5  # This share of the variance of the size errors is common to all sides.

# These distances from the true pose are in units of `ExampleSampling.spread`.
_ERROR_SCALES = (0.3, 3.0)  # The range of the errors' scale. Small scales are drawn more often.
_HYPOTHESIS_JITTER = 0.5  # The scale of the noise that is added to a stage's hypotheses.
_POSITIVE, _LABEL_SOFTNESS = 1.8, 0.33  # The label falls from 1 to 0 here, over this width.
_CORRECTABLE = 2.2  # The network learns to correct nearer poses, and only to score farther ones.


class ExampleSampling(NamedTuple):
    """How the poses that a stage trains on are drawn, and which of them count as positive.

    Attributes:
      spread: for each pose parameter, the typical error that the stage meets near the object.
      scored: which parameters the label depends on. If the orientation is not among them, the poses
        keep the orientation of the stage's hypotheses.
      views: the orientations of the object under which such a stage must recognise it.
      view_share: the share of such a stage's examples that show the object in one of `views`
        instead of its own orientation.
      far_share: the share of examples that are taken from the stage's hypotheses. The others are
        drawn around the true pose.
      weights: the probability of drawing each case.
    """

    spread: Float[Array, " parameters"]
    scored: Bool[Array, " parameters"]
    views: Float[Array, "views dim dim"]
    view_share: float
    far_share: float
    weights: Float[Array, " cases"]


class Examples(NamedTuple):
    """Poses on training images, and a network's targets for them.

    Attributes:
      case: the index of the image.
      pose: the hypothesis.
      flip: -1 for a box axis across which the example is mirrored, and otherwise 1.
      label: near 1 if the pose is close enough to the truth to be corrected, else near 0.
      correctable: whether `step` and `box_landmarks` are to be learned.
      step: the correction that leads to the true pose, mirrored with the example.
      box_landmarks: the landmarks in the hypothesis's box frame, mirrored with the example.
      noise: standard normal numbers for `augmentation`.
    """

    case: Int[Array, " poses"]
    pose: Pose
    flip: Float[Array, "poses dim"]
    label: Float[Array, " poses"]
    correctable: Bool[Array, " poses"]
    step: Float[Array, "poses parameters"]
    box_landmarks: Float[Array, "poses landmarks dim"]
    noise: Float[Array, "poses fields knots"]


@functools.partial(jax.jit, static_argnames="count")
def hypotheses_of(
    space: Space, grid: Grid, parents: Pose, count: int = _HYPOTHESES_PER_CASE
) -> Pose:
    """For each case, `count` hypotheses spread over what its parents expand into."""
    cases = len(parents.center)
    # Multiples of the golden ratio cover the range evenly and do not alias with a lattice's rows.
    shares = np.sort(np.arange(count) * _GOLDEN % 1)

    def spread(case: jax.Array) -> Pose:
        total = space.count(grid[case], parents[case])
        index = _index((shares + case * 2**0.5 % 1) % 1, total)
        return space.hypotheses(grid[case], parents[case], index)[0]

    return jax.vmap(spread)(jnp.arange(cases))


@functools.partial(jax.jit, static_argnames="count")
def draw_examples(
    key: jax.Array,
    number: int,
    data: TrainingSet,
    sampling: ExampleSampling,
    hypotheses: Pose,
    count: int = EXAMPLES,
) -> Examples:
    """The `number`-th set of examples: poses around the truth, mixed with `hypotheses_of`."""
    dim, symmetry = data.pose.dim, data.symmetry
    noise_shape = augmentation.noise_shape(dim)
    # All random numbers come from one call, since each call of the generator is slow to compile.
    widths = np.cumsum([8, sampling.spread.size + 1, np.prod(noise_shape)])
    uniform = jax.random.uniform(jax.random.fold_in(key, number), (count, widths[-1]), minval=1e-6)
    chances, error, noise = jnp.split(uniform, widths[:-1], axis=1)
    case, pick, far, error_scale, half_turn, view, view_chance, mirrored = chances.T

    case = jnp.searchsorted(jnp.cumsum(sampling.weights)[:-1], case)
    truth, hypothesis = data.pose[case], hypotheses[case, _index(pick, _HYPOTHESES_PER_CASE)]
    is_far = (far < sampling.far_share)[:, None]
    rotation = truth.rotation
    if symmetry.undirected:
        half_turns = jnp.asarray(rotations.half_turns(dim))
        rotation = matmul(rotation, half_turns[_index(half_turn, len(half_turns))])
    is_oriented = sampling.scored[dim]
    rotation = jnp.where(is_far[..., None] | ~is_oriented, hypothesis.rotation, rotation)
    # Rotating the pattern by R_truth · viewᵀ shows the object as if it had the view's orientation.
    to_view = matmul(truth.rotation, transpose(sampling.views[_index(view, len(sampling.views))]))
    takes_view = (view_chance < sampling.view_share)[:, None, None] & ~is_oriented
    low, high = _ERROR_SCALES
    scale = jnp.where(is_far, _HYPOTHESIS_JITTER, low + (high - low) * error_scale[:, None] ** 2)
    error = _normal(error)
    is_log_scale = join_step(dim, False, False, True)
    zoomed = _ZOOM_SHARE**0.5 * error[:, -1:] + (1 - _ZOOM_SHARE) ** 0.5 * error[:, :-1]
    poses = Pose(
        jnp.where(is_far, hypothesis.center, truth.center),
        jnp.where(takes_view, matmul(to_view, rotation), rotation),
        jnp.where(is_far, hypothesis.size, truth.size),
    ).moved(jnp.where(is_log_scale, zoomed, error[:, :-1]) * sampling.spread * scale)

    step = poses.step_to(relabelled_like(truth, poses) if symmetry.undirected else truth)
    box_landmarks, flip = poses.to_box(data.landmarks[case]), jnp.ones((count, dim))
    if symmetry.mirror is not None:
        is_mirrored = mirrored[:, None] < 0.5
        signs = jnp.where(is_mirrored, mirror_signs(dim, symmetry.mirror), 1)
        step, flip = step * signs, signs[:, :dim]
        swapped = box_landmarks[:, np.array(symmetry.swaps, int)]
        box_landmarks = jnp.where(is_mirrored[..., None], swapped, box_landmarks) * flip[:, None]
    distance = jnp.sqrt(jnp.mean((step / sampling.spread) ** 2, -1, where=sampling.scored))
    label = jax.nn.sigmoid((_POSITIVE - distance) / _LABEL_SOFTNESS)
    noise = _normal(noise).reshape(count, *noise_shape)
    return Examples(case, poses, flip, label, distance < _CORRECTABLE, step, box_landmarks, noise)


def _index(chance: jax.Array, count: int | jax.Array) -> jax.Array:
    return jnp.minimum(chance * count, count - 1).astype(jnp.int32)


def _normal(uniform: jax.Array) -> jax.Array:
    return 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)
