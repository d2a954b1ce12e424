import jax
import numpy as np
from helpers import random_poses

from msljax import Image, Pose
from msljax.classifiers import SparseMLP
from msljax.features import Intensities, regular_pattern
from msljax.geometry import join_step
from msljax.imaging import GridPlan, concatenate, prepare
from msljax.stages import Augmentation, ExampleSampling, Network, Steps, Symmetry, TrainingSet
from msljax.stages.learning.examples import draw_examples, hypotheses_of
from msljax.stages.learning.optimisation import inputs_and_targets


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
    units = spread, np.zeros(0), np.zeros((3, dim)), np.ones((3, dim))
    network = Network(Intensities(), SparseMLP((4,)), False, points, *units)
    sampling = ExampleSampling(spread, spread > 0, np.eye(dim)[None], 0.0, 0.25, np.ones(1))
    hypotheses = hypotheses_of(Steps(np.zeros((1, len(spread)))), grid, truth[None])
    examples = draw_examples(jax.random.key(0), 0, data, sampling, hypotheses, count=48)
    samples, target = jax.device_get(
        jax.jit(inputs_and_targets, static_argnums=3)(
            network, grid, examples, Augmentation(0.06, shear=0.03)
        )
    )
    near = np.asarray(examples.correctable)
    assert near.sum() > 30
    assert np.isnan(target[~near]).all()
    assert examples.label[near].min() > examples.label[~near].max()

    steps, shown = np.split(target[near], [len(spread)], axis=1)
    shown, weights = shown.reshape(-1, 3, dim), samples[near] ** 2
    mirrored = np.asarray(examples.flip)[near, 1] < 0
    assert 0.25 < mirrored.mean() < 0.75
    blobs = weights @ points / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(blobs, shown[np.arange(len(shown)), mirrored * 1], atol=0.02)
    assert np.isnan(shown[:, 2]).all()
    # Up to the warp, the corrected box holds the landmarks at their places.
    unit = Pose(np.zeros(dim), np.eye(dim), np.ones(dim))
    assert abs(unit.moved(steps * spread).to_box(shown[:, :2]) - places[:2]).mean() < 0.06
