"""Drawing a stage's training examples, on the device.

No image is ever resampled for augmentation. Turning, mirroring and warping the sampling pattern
shows the network the same thing.
"""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from msljax.geometry import Array, Pose, mirror_signs, relabelled_like, rotations, split_step
from msljax.geometry.arrays import matmul, transpose
from msljax.imaging import Grid
from msljax.stages.candidates import Candidates
from msljax.stages.network import Network
from msljax.stages.spaces import Space

_STATIC = {"static": True}


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """What leaves an example valid.

    Attributes:
      undirected: any relabelling of the box's axes.
      mirror: mirroring across this box axis.
      swaps: for each landmark, the one that it becomes in the mirror.
    """

    undirected: bool = False
    mirror: int | None = None
    swaps: tuple[int, ...] = ()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """Working grids and their labels, in the working frame. Unlabelled landmarks are NaN."""

    grid: Grid
    pose: Pose
    landmarks: Float[Array, "cases landmarks dim"]
    symmetry: Symmetry = dataclasses.field(metadata=_STATIC)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Standard deviations of the random changes to each example.

    Attributes:
      warp: of a smooth displacement, in box sides. It leaves the box's faces where they are.
      gamma: of the log of an exponent on the intensities.
      bias: of the log of a smooth gain.
    """

    warp: float = 0.06
    gamma: float = 0.3
    bias: float = 0.3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Lesson:
    """Which poses a stage is shown, and which of them count as right.

    Attributes:
      spread: the size of the errors that the stage meets near the object, for each parameter.
      scored: the parameters of its marginal space; the score ignores the others.
      views: orientations under which a stage that does not yet know the orientation must
        recognise the object. Empty for later stages.
      view_share: the share of examples that are shown under one of those, not as they lie.
      far_share: the share of examples taken from the predecessor's survivors.
      augmentation: the random changes.
    """

    spread: Float[Array, " parameters"]
    scored: Bool[Array, " parameters"]
    views: Float[Array, "views dim dim"]
    view_share: float
    far_share: float = dataclasses.field(metadata=_STATIC)
    augmentation: Augmentation = dataclasses.field(metadata=_STATIC)


class Examples(NamedTuple):
    """A batch. `target` is in the network's output units, and counts where `known`."""

    samples: Float[jax.Array, "poses points *channels"]
    label: Float[jax.Array, " poses"]
    target: Float[jax.Array, "poses outputs"]
    known: Bool[jax.Array, "poses outputs"]


_ERROR_SCALES = (0.2, 1.4)  # in spreads: both nearly right poses and rough ones must be common
_CORRECTABLE = 2.5  # in spreads: farther poses are only scored


def draw_examples(
    key: jax.Array,
    count: int,
    data: TrainingSet,
    lesson: Lesson,
    *,
    network: Network,
    space: Space,
    parents: Candidates,
) -> Examples:
    """Random examples. The label is exp(-r² / 2), with r the error in units of the spread."""
    case_key, pose_key, mirror_key, look_key = jax.random.split(key, 4)
    dim, symmetry = data.pose.dim, data.symmetry
    case = jax.random.randint(case_key, (count,), 0, len(data.landmarks))
    poses = _draw_poses(pose_key, case, data, lesson, space, parents)

    truth = data.pose[case]
    step = poses.step_to(relabelled_like(truth, poses) if symmetry.undirected else truth)
    places = poses.to_box(data.landmarks[case])
    flip = jnp.ones((count, 1, dim))
    if symmetry.mirror is not None:
        mirrored = jax.random.bernoulli(mirror_key, shape=(count, 1))
        signs = jnp.where(mirrored, mirror_signs(dim, symmetry.mirror), 1)
        step, flip = step * signs, signs[:, None, :dim]
        swapped = places[:, np.array(symmetry.swaps, int)]
        places = jnp.where(mirrored[..., None], swapped, places) * flip

    places = places[:, : len(network.landmark_mean)]  # none, before the orientation is known
    samples, places = _look(look_key, data.grid[case], poses, flip, places, network, lesson)
    squared = jnp.mean((step / lesson.spread) ** 2, -1, where=lesson.scored)
    places = (places - network.landmark_mean) / network.landmark_unit
    target = jnp.concatenate([step / network.step_unit, places.reshape(count, -1)], -1)
    known = jnp.isfinite(target) & (squared < _CORRECTABLE**2)[:, None]
    return Examples(samples, jnp.exp(-squared / 2), jnp.where(known, target, 0), known)


def _draw_poses(
    key: jax.Array,
    case: Int[jax.Array, " poses"],
    data: TrainingSet,
    lesson: Lesson,
    space: Space,
    parents: Candidates,
) -> Pose:
    """First hypotheses that the stage will really meet, then poses around the truth."""
    count, dim = len(case), data.pose.dim
    noise_key, chance_key = jax.random.split(key)
    noise = jax.random.normal(noise_key, (count, lesson.spread.size)) * lesson.spread
    pick, error_scale, flip, view, turned = jax.random.uniform(chance_key, (5, count))
    is_far = np.arange(count) < round(lesson.far_share * count)

    def hypothesis(case: jax.Array, pick: jax.Array) -> Pose:
        grid, poses = data.grid[case], parents.pose[case]
        index = (pick * space.count(grid, poses)).astype(jnp.int32)
        return space.hypotheses(grid, poses, index[None])[0][0]

    far, truth = jax.vmap(hypothesis)(case, pick), data.pose[case]
    rotation = truth.rotation
    if data.symmetry.undirected:
        half_turns = np.stack([r for r in rotations.axis_relabellings(dim) if r.diagonal().all()])
        rotation = matmul(rotation, _choose(half_turns, flip))
    if len(lesson.views):
        world_turn = matmul(truth.rotation, transpose(_choose(lesson.views, view)))
        is_turned = (turned < lesson.view_share)[:, None, None]
        rotation = jnp.where(is_turned, matmul(world_turn, far.rotation), far.rotation)
        far = Pose(far.center, rotation, far.size)
    sizes_scored = split_step(lesson.scored, dim)[2].any()
    # Until sizes are searched, the hypotheses' own sizes are the ones to cope with.
    size = jnp.where(sizes_scored | (turned > 0.5)[:, None], truth.size, far.size)
    near = Pose(truth.center, rotation, size)

    poses = jax.tree.map(
        lambda far, near: jnp.where(is_far.reshape(-1, *(1,) * (far.ndim - 1)), far, near),
        far,
        near,
    )
    low, high = _ERROR_SCALES
    return poses.moved(noise * jnp.where(is_far, 0.5, low + (high - low) * error_scale)[:, None])


def _choose(options: Array, chance: jax.Array) -> jax.Array:
    return jnp.asarray(options)[(chance * len(options)).astype(jnp.int32)]


def _look(
    key: jax.Array,
    grid: Grid,
    poses: Pose,
    flip: Float[Array, "poses 1 dim"],
    places: Float[Array, "poses landmarks dim"],
    network: Network,
    lesson: Lesson,
) -> tuple[jax.Array, Array]:
    """Samples through a random warp and contrast, and where the landmarks appear in them."""
    count, dim, strength = len(places), poses.dim, lesson.augmentation
    basis = _smooth_basis(network.points)
    weights = jax.random.normal(key, (dim + 2, count, basis.shape[-1]))
    fields = weights[: dim + 1] @ basis.T
    shift = jnp.moveaxis(fields[:dim], 0, -1) * (strength.warp * _pinned(network.points))
    samples = network.features(grid, poses, (network.points + shift) * flip)

    # The sample at x shows what was at x + u(x), so a landmark at y appears where x = y - u(x).
    seen = places
    for _ in range(2):
        shift = jnp.einsum("dpk,plk->pld", weights[:dim], _smooth_basis(seen))
        seen = places - shift * strength.warp * _pinned(seen)

    channels = (1,) * (samples.ndim - 2)
    exponent = jnp.exp(strength.gamma * weights[-1, :, 0]).reshape(count, 1, *channels)
    log_gain = (strength.bias * fields[dim]).reshape(count, -1, *channels)
    magnitude = jnp.exp(exponent * jnp.log(abs(samples) + 1e-6) + log_gain)
    return jnp.sign(samples) * magnitude, seen


def _smooth_basis(points: Float[Array, "*batch dim"]) -> Float[jax.Array, "*batch knots"]:
    """Gaussian bumps, scaled so that standard normal weights give a field of unit variance."""
    dim = points.shape[-1]
    line = np.linspace(-0.75, 0.75, 5 if dim == 2 else 4)
    knots = np.array(list(itertools.product(line, repeat=dim)))
    width = 0.8 * (line[1] - line[0])
    squared = ((points[..., None, :] - knots) ** 2).sum(-1)
    return jnp.sqrt(jax.nn.softmax(-squared / width**2))


def _pinned(points: Array) -> jax.Array:
    """Zero across each face of the box, so that a warped object still fills the same box."""
    return jnp.tanh(6 * (0.25 - points * points))
