"""Training a local stage to give each structure's probability."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Float

from msljax.geometry import Array, Pose
from msljax.geometry.pose import join_step
from msljax.imaging.regions import Region, read
from msljax.stages.learning.schedule import Schedule, optimiser_for
from msljax.stages.local import LocalStage

STORED_ONE = 2**14
"""Training regions hold 16 bits, in which this stands for the top of the intensity window."""

_CHUNK = 25  # steps between two reports of progress
_LOSS_SCALE = 10.0  # brings the gradient near the norm at which it is clipped
_FAR_FACTOR = 2.2  # on the error of a far pose
_FAR_ZOOM = 0.13  # the standard deviation of the log of its size as a whole
_KNOTS = 4  # along each axis of a random smooth field


@struct.dataclass(eq=False)
class MaskSet:
    """Images and their masks around the object, and its boxes, in each image's working frame.

    Attributes:
      images: the intensities, from 0 to about `STORED_ONE`.
      masks: the structures' numbers.
      pose: the boxes.
      flips: the signs of the patch's axes under which an example stays valid.
      labels: for each flip, the order of the structures afterwards.
    """

    images: Region
    masks: Region
    pose: Pose
    flips: Float[Array, "flips dim"]
    labels: Array


@dataclasses.dataclass(frozen=True)
class PatchAugmentation:
    """The standard deviations of the random changes to each example.

    Attributes:
      pose_noise: of the error of the pose that steers the patch; see `Pose.moved`.
      far_share: of the examples whose pose is several times as far off, and too large or too small
        as a whole. Without them, the network follows a poor box and not the image.
      warp: of a smooth displacement, in the patch's sides.
      gamma: of the log of an exponent on the intensities.
      bias: of the log of a smooth gain.
    """

    pose_noise: tuple[float, ...]
    warp: float
    gamma: float
    bias: float
    far_share: float = 0.0


def for_stored_regions(stage: LocalStage) -> LocalStage:
    """The stage for a `MaskSet`, whose images have been brought into their window already."""
    return dataclasses.replace(stage, window=stage.window and (0, STORED_ONE))


def train_segmentation(
    key: jax.Array,
    stage: LocalStage,
    data: MaskSet,
    schedule: Schedule,
    augmentation: PatchAugmentation,
) -> Iterator[tuple[int, LocalStage]]:
    """Trains from scratch, and yields the number of steps so far with the stage as it stands."""
    init_key, step_key = jax.random.split(key)
    stage = stage.initialised(init_key)
    state = jax.jit(optimiser_for(schedule, None).init)(stage.params)
    for step in range(schedule.steps):
        patches, targets = _examples(step_key, step, stage, data, schedule.batch, augmentation)
        stage, state = _take_step(stage, state, patches, targets, schedule)
        if (step + 1) % _CHUNK == 0 or step + 1 == schedule.steps:
            yield step + 1, jax.block_until_ready(stage)


def loss(
    logits: Float[jax.Array, "structures *shape"], shares: Float[jax.Array, "structures *shape"]
) -> jax.Array:
    """The cross-entropy with each structure's true share. The background's logit is 0."""
    # Written out, since XLA is slow to reduce a short axis.
    top = jax.lax.stop_gradient(jnp.maximum(functools.reduce(jnp.maximum, logits), 0))
    total = functools.reduce(jnp.add, jnp.exp(logits - top), jnp.exp(-top))
    return _LOSS_SCALE * (top + jnp.log(total) - functools.reduce(jnp.add, shares * logits)).mean()


@functools.partial(jax.jit, static_argnames="schedule")
def _take_step(
    stage: LocalStage,
    state: optax.OptState,
    patches: jax.Array,
    targets: jax.Array,
    schedule: Schedule,
) -> tuple[LocalStage, optax.OptState]:
    def cost(params: optax.Params) -> jax.Array:
        logits = dataclasses.replace(stage, params=params).predict(patches)
        return jax.vmap(loss)(logits, targets).mean()

    gradient = jax.grad(cost)(stage.params)
    updates, state = optimiser_for(schedule, None).update(gradient, state, stage.params)
    return dataclasses.replace(stage, params=optax.apply_updates(stage.params, updates)), state


@functools.partial(jax.jit, static_argnames=("batch", "augmentation"))
def _examples(
    key: jax.Array,
    step: int,
    stage: LocalStage,
    data: MaskSet,
    batch: int,
    augmentation: PatchAugmentation,
) -> tuple[jax.Array, jax.Array]:
    patch, dim = stage.patch, data.pose.dim
    stage = for_stored_regions(stage)

    def example(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys = jax.random.split(key, 6)
        case = jax.random.randint(keys[0], (), 0, len(data.pose.center))
        flip = jax.random.randint(keys[1], (), 0, len(data.flips))
        image, mask = data.images.member(case), data.masks.member(case)
        error = jax.random.normal(keys[2], (len(augmentation.pose_noise),)) * np.array(
            augmentation.pose_noise
        )
        error = _sometimes_far(jax.random.fold_in(keys[2], 1), error, augmentation.far_share, dim)
        box = patch.box(data.pose[case].moved(error), image.voxel_from_work)
        *shifts, gain = _smooth_fields(keys[3], dim + 1, patch.shape)
        coordinates = [
            data.flips[flip, axis] * along
            + augmentation.warp * shifts[axis] * (axis > 0 or not patch.on_slices)
            for axis, along in enumerate(patch.coordinates)
        ]
        values, inside = read(image, box, coordinates)
        exponent = jnp.exp(augmentation.gamma * jax.random.normal(keys[4]))
        values = jnp.exp(exponent * jnp.log(values / STORED_ONE + 1e-4) + augmentation.bias * gain)
        values *= STORED_ONE
        shares, on_mask = read(mask, box, coordinates, classes=stage.outputs)
        shares = (shares * on_mask)[data.labels[flip]]
        return stage.normalised(values, inside), shares.reshape(-1, *patch.shape)

    return jax.lax.map(example, jax.random.split(jax.random.fold_in(key, step), batch))


def _sometimes_far(key: jax.Array, error: jax.Array, share: float, dim: int) -> jax.Array:
    is_far = jax.random.bernoulli(jax.random.fold_in(key, 0), share)
    zoom = _FAR_ZOOM * jax.random.normal(jax.random.fold_in(key, 1))
    return jnp.where(is_far, _FAR_FACTOR * error + zoom * join_step(dim, 0, 0, 1), error)


def _smooth_fields(key: jax.Array, count: int, shape: tuple[int, ...]) -> jax.Array:
    """Random fields of about unit variance at a patch's points, as `[count, points]`."""
    fields = jax.random.normal(key, (count, *(_KNOTS,) * len(shape)))
    for length in shape:
        distances = np.linspace(0, _KNOTS - 1, length) - np.arange(_KNOTS)[:, None]
        basis = np.exp(-(distances**2))
        fields = jnp.tensordot(fields, basis / np.linalg.norm(basis, axis=0), (1, 0))
    return fields.reshape(count, -1)
