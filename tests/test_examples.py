import jax
import numpy as np
import pytest
from helpers import random_poses

from msljax import Image, Pose
from msljax.classifiers import SparseMLP
from msljax.features import Intensities, regular_pattern
from msljax.geometry import join_step
from msljax.imaging import GridPlan, concatenate, prepare
from msljax.stages import Augmentation, Candidates, Lesson, Network, Steps, Symmetry, TrainingSet
from msljax.stages.examples import draw_examples


def test_targets_describe_the_warped_and_mirrored_samples(rng, dim):
    """Blobs mark the first landmark's place; each must show where the targets say that it is."""
    truth = random_poses(rng, 1, dim, reach=2, sizes=(28, 36))
    places = np.array([[0.15, 0.25, 0.1], [0.15, -0.25, 0.1], [np.nan] * 3])[:, :dim]
    landmarks = truth.from_box(places)
    offsets = np.moveaxis(np.indices((61,) * dim), 0, -1) - 30 - landmarks[0, 0]
    image = Image(np.exp(-(offsets**2).sum(-1) / 8), np.eye(dim + 1))
    grid = concatenate([prepare(image, GridPlan(1.0, window=(0, 1)))])
    data = TrainingSet(grid, truth, landmarks, Symmetry(mirror=1, swaps=(1, 0, 2)))
    spread, points = join_step(dim, 0.05, 0.1, 0.05), regular_pattern(31, np.full(dim, 0.7))
    network = Network(
        Intensities(), SparseMLP((4,)), False, points, spread, np.zeros((3, dim)), np.ones((3, dim))
    )
    lesson = Lesson(
        spread, spread > 0, np.zeros((0, dim, dim)), 0.0, 0.25, Augmentation(0.06, 0, 0)
    )
    parents = jax.tree.map(lambda leaf: leaf[None], Candidates.from_poses(truth))
    examples = jax.device_get(
        jax.jit(draw_examples, static_argnums=1)(
            jax.random.key(0), 32, data, lesson,
            network=network, space=Steps(np.zeros((1, len(spread)))), parents=parents,
        )
    )  # fmt: skip

    steps, targets = np.split(examples.target, [len(spread)], axis=1)
    targets = targets.reshape(32, 3, dim)
    seen = examples.samples**2 @ points / (examples.samples**2).sum(1, keepdims=True)
    mirrored = seen[:, 1] < 0
    assert 6 < mirrored.sum() < 26
    np.testing.assert_allclose(seen, targets[np.arange(32), mirrored.astype(int)], atol=0.02)
    assert examples.known[:, :-dim].all()
    assert not examples.known[:, -dim:].any()
    assert examples.label == pytest.approx(np.exp(-(steps**2).mean(1) / 2), abs=1e-4)
    # Up to the warp, the corrected box holds the landmarks at their places.
    unit = Pose(np.zeros(dim), np.eye(dim), np.ones(dim))
    assert abs(unit.moved(steps * spread).to_box(targets[:, :2]) - places[:2]).mean() < 0.06
