"""Training a network that only scores, on balanced batches of labelled samples."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from msljax.classifiers import balanced_batches
from msljax.geometry import Array, Pose
from msljax.geometry.arrays import host_generator
from msljax.imaging import Grid
from msljax.stages.candidates import Evaluator
from msljax.stages.learning import augmentation
from msljax.stages.learning.examples import EXAMPLES, Examples
from msljax.stages.learning.pose_augmentation import PoseAugmentation
from msljax.stages.learning.samples import Samples, Tolerance
from msljax.stages.learning.training_set import TrainingSet

_SCORED_AT_ONCE = 256


def balanced_examples(
    key: jax.Array,
    data: TrainingSet,
    samples: Samples,
    tolerance: Tolerance,
    pose_augmentation: PoseAugmentation,
) -> Iterator[tuple[Grid, Examples]]:
    """Yields sets of examples for `fit_network` without end, half of each set positive.

    The pose parameters that the tolerance ignores are varied at random. That shows the network the
    object rotated and scaled, without changing any label.
    """
    rng = host_generator(key)
    truth, dim = jax.device_get(data.pose), data.pose.dim
    noise = rng.standard_normal((EXAMPLES, *augmentation.noise_shape(dim)), np.float32)
    mirror = np.where(np.arange(dim) == data.symmetry.mirror, -1, 1)
    for numbers in balanced_batches(rng, np.asarray(samples.is_positive), EXAMPLES):
        drawn = samples[numbers]
        pose, true_rotation = drawn.pose, np.asarray(truth.rotation)[drawn.case]
        rotation, factors = pose_augmentation.draw(rng, true_rotation)
        if np.isinf(tolerance.angle):
            relative = true_rotation @ rotation.swapaxes(1, 2) @ pose.rotation
            pose = dataclasses.replace(pose, rotation=relative)
        if np.isinf(tolerance.size):
            pose = dataclasses.replace(pose, size=pose.size / factors)
        yield (
            data.grid,
            jax.device_put(
                Examples(
                    drawn.case,
                    pose,
                    flip=np.where(rng.uniform(size=(EXAMPLES, 1)) < 0.5, mirror, 1.0),
                    label=drawn.is_positive.astype(np.float32),
                    correctable=np.zeros(EXAMPLES, bool),
                    step=np.zeros((EXAMPLES, 0)),
                    box_landmarks=np.zeros((EXAMPLES, 0, dim)),
                    # Drawing fresh noise would take as long as a sparse network's steps.
                    noise=np.roll(noise, rng.integers(noise.size)),
                )
            ),
        )


def scores_of(evaluator: Evaluator, grid: Grid, samples: Samples) -> Float[np.ndarray, " samples"]:
    """The score of each sample on its own image, with no augmentation."""
    count, evaluator = len(samples.case), jax.device_put(evaluator)
    parts = (samples[np.arange(n, n + EXAMPLES) % count] for n in range(0, count, EXAMPLES))
    return np.concatenate([_scores(evaluator, grid, p.case, p.pose) for p in parts])[:count]


@jax.jit
def _scores(evaluator: Evaluator, grid: Grid, case: Array, poses: Pose) -> jax.Array:
    chunks = jax.tree.map(lambda x: x.reshape(-1, _SCORED_AT_ONCE, *x.shape[1:]), (case, poses))
    return jax.lax.map(lambda one: evaluator(grid[one[0]], one[1]).score, chunks).ravel()
