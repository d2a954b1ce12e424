"""The papers' arithmetic, from the recipes themselves, and the labelling of hypotheses."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import assert_same_pose, random_poses, random_rotations

from msljax import Image, InputError, Pose
from msljax.geometry import rotations
from msljax.imaging import Grid, GridPlan, RasterPlan, concatenate, prepare, sample
from msljax.methods import Fsl, Msdl, Msl, marginal, planning
from msljax.methods.fingerprint import ImageStatistics, fingerprint_of
from msljax.methods.papers import fsl
from msljax.methods.part_boxes import declared_parts, part_boxes
from msljax.methods.settings import overridden
from msljax.stages import (
    Neighbours,
    Orientations,
    PoseAugmentation,
    Symmetry,
    Tolerance,
    TrainingSet,
    augmented_rasters,
    draw_samples,
)

PAPER_SIZES = np.array([[56.6, 37.0], [131.3, 110.8], [90, 70], [100, 80]])


def fingerprint(sizes, any_rotation=False):
    count, dim = sizes.shape
    pose = Pose(np.zeros((count, dim)), np.stack([np.eye(dim)] * count), sizes)
    images = [ImageStatistics(np.full(dim, 300.0), 0, np.array([0, 1]))] * count
    landmarks = np.zeros((count, 0, dim))
    return fingerprint_of(
        pose, landmarks, images, undirected=False, mirror=None, any_rotation=any_rotation
    )


def counts(rng, recipe, plan_spaces, changes):
    """How many hypotheses each stage tests in an image of 300 × 200 pixels."""
    own = fingerprint(PAPER_SIZES)
    settings = overridden(recipe.defaults(own), changes)
    plan = recipe.grid_plan(own, settings)
    grid = prepare(Image(rng.uniform(1, 2, (300, 200)), np.eye(3)), plan)
    parents, found = planning.start_candidates(own, plan).pose, []
    for name, space, *_ in plan_spaces(own, settings, plan):
        found.append(int(jax.jit(space.count)(grid, parents)))
        parents = parents[np.zeros(getattr(settings, name).keep, int)]
    return found, len(parents.center)


def test_msl_tests_150200_hypotheses(rng):
    found, kept = counts(rng, Msl(), marginal.plan_spaces, {})
    assert found == [300 * 200, 1000 * 72, 100 * 182]
    assert (sum(found), kept) == (150_200, 100)


def test_fsl_with_table_1s_counts_tests_1424260_hypotheses(rng):
    found, kept = counts(rng, Fsl(), fsl.plan_spaces, {"counts": "36,23,18,15,6"})
    assert found == [1_341_360, 10_000, 200 * 243, 100 * 243]
    assert (sum(found), kept) == (1_424_260, 100)


def test_fsl_halves_table_1s_steps_twice():
    own = fingerprint(PAPER_SIZES)
    settings = Fsl().defaults(own)
    fine = fsl.plan_spaces(own, settings, Fsl().grid_plan(own, settings))[2:]
    steps = [space.offsets.max(0) * [1, 1, 180 / np.pi, 1, 1] for _, space, *_ in fine]
    np.testing.assert_allclose(steps, [[4, 4, 10, 8, 0.1], [2, 2, 5, 4, 0.05]])
    parent = Pose(
        np.array([[1.0, 2]]), rotations.from_vector(np.ones((1, 1))), np.array([[80.0, 40]])
    )
    moved = Neighbours(np.array([[4, -4, 0.5, 8, 0.1]])).hypotheses(
        Grid.placeholder(2), parent, np.zeros(1, int)
    )[0]
    wanted = Pose(np.array([5, -2]), rotations.from_vector(np.array([1.5])), np.array([88, 52.8]))
    assert_same_pose(moved[0], wanted, atol=1e-4)


def test_steps_scale_with_the_object_and_fsl_refuses_volumes():
    assert Msl().defaults(fingerprint(PAPER_SIZES / 4)).size_step == 1.5
    valve = fingerprint(np.array([[32.0, 32, 28]] * 2))
    assert Msl().defaults(valve).position_step == pytest.approx(3, abs=0.1)
    assert Msdl().defaults(valve).position_step == Msl().defaults(valve).position_step
    with pytest.raises(InputError, match="2D only"):
        Fsl().defaults(valve)


def test_any_rotation_covers_all_rotations_of_a_volume(rng):
    own = fingerprint(np.array([[32.0, 32, 28]] * 2), any_rotation=True)
    settings = Msl().defaults(own)
    _, space, tolerance, _ = marginal.plan_spaces(own, settings, Msl().grid_plan(own, settings))[1]
    gaps = rotations.angle_between(random_rotations(rng, 100, 3)[:, None], space.rotations)
    assert gaps.min(1).max() < tolerance.angle < np.radians(25)


@pytest.mark.parametrize(
    ("shift", "degrees", "longer", "labels"),
    [
        ([2, -2], 4.9, 6, "+++"),
        ([0, 2.1], 0, 0, "???"),
        ([-4.1, 0], 0, 0, "---"),
        ([0, 0], -5.1, 0, "+??"),
        ([0, 0], 10.1, 0, "+--"),
        ([0, 0], 0, 12, "++?"),
        ([0, 0], 0, -12.1, "++-"),
    ],
)
def test_equations_1_to_6(shift, degrees, longer, labels):
    own = fingerprint(PAPER_SIZES)
    settings = Msl().defaults(own)
    truth = Pose(np.zeros(2), rotations.from_vector(np.radians([178])), np.array([90.0, 70]))
    pose = Pose(
        np.array(shift),
        rotations.from_vector(np.radians([178 + degrees])),
        truth.size + [0, longer],
    )
    spaces = marginal.plan_spaces(own, settings, Msl().grid_plan(own, settings))
    distances = [space.tolerance.distance(pose, truth) for space in spaces]
    assert "".join("+" if d <= 1 else "-" if d > 2 else "?" for d in distances) == labels


def test_samples_are_labelled_by_the_tolerance(rng):
    truth, tolerance = random_poses(rng, 3, 2), Tolerance(2.0, np.radians(5))
    grid = concatenate([Grid.placeholder(2)] * 3)
    data = jax.device_put(TrainingSet(grid, truth, np.zeros((3, 0, 2)), Symmetry()))
    parents = truth[:2, None].moved(rng.normal(0, 0.05, (2, 4, 5)))
    space = Orientations(rotations.evenly(2, 72))
    samples = draw_samples(
        jax.random.key(0), space, data, parents, tolerance, positives=300, negatives=10**6
    )
    distance = np.asarray(tolerance.distance(samples.pose, truth[samples.case]))
    assert np.bincount(samples.case[samples.is_positive]).tolist() == [100] * 3
    assert 0.95 < distance[samples.is_positive].max() <= 1.001
    assert distance[~samples.is_positive].min() > 2
    assert 500 < (~samples.is_positive).sum() < 2 * 4 * 72


def test_a_copys_box_shows_what_the_original_box_does(rng):
    work = np.moveaxis(np.indices((81, 71)), 0, -1) - [40, 35]
    plan = GridPlan(1.0, window=(0, 255), raster=RasterPlan())
    grid = prepare(Image(128 + work @ [1.0, 2], np.eye(3)), dataclasses.replace(plan, raster=None))
    truth = random_poses(rng, 1, 2, reach=8, sizes=(15, 25))
    data = TrainingSet(concatenate([grid]), truth, np.zeros((1, 0, 2)), Symmetry(mirror=1))
    variation = PoseAugmentation(np.array([0.2]), 0.1, 0.1, 0, random_rotations(rng, 9, 2), 0.5)
    copies = augmented_rasters(jax.random.key(0), data, plan, variation, 6)
    points = rng.uniform(-0.5, 0.5, (9, 2))
    seen = jax.jit(sample)(copies.grid, copies.pose, points * np.array([[[1, 1]], [[1, -1]]] * 3))
    np.testing.assert_allclose(255 * seen, [128 + truth[0].from_box(points) @ [1, 2]] * 6, atol=1.5)


def test_the_papers_apex_and_base_boxes():
    names = ["apex", "annulus_a", "annulus_b"]
    parts = declared_parts("Apex, annulus_a + annulus_b", names)
    box = Pose(np.zeros((2, 2)), np.stack([np.eye(2)] * 2), np.array([[80.0, 50]] * 2))
    landmarks = np.array([[[40.0, 0], [-37, -20], [-43, 20]]] * 2)
    landmarks[1, 1] = np.nan
    apex, base = part_boxes(box, landmarks, parts)
    assert_same_pose(apex[0], Pose(np.array([40, 0]), np.eye(2), np.full(2, 40)))
    np.testing.assert_allclose(base[0].from_box(np.array([[0, -0.5], [0, 0.5]])), landmarks[0, 1:])
    assert base.size[0, 0] == base.size[0, 1]
    assert np.isnan(base.center[1]).all()
    assert np.isfinite(apex.size[1]).all()


def test_a_cube_on_a_chord_takes_its_other_axes_from_the_object(rng):
    box = random_poses(rng, 5, 3, sizes=(40, 60))
    landmarks = box.from_box(np.array([[0, 0, 0.4], [0, 0, -0.4]]) + rng.normal(0, 0.05, (5, 2, 3)))
    (cube,) = part_boxes(box, landmarks, [(0, 1)])
    np.testing.assert_allclose(cube.from_box(np.array([[0, 0, 0.5], [0, 0, -0.5]])), landmarks)
    np.testing.assert_allclose(box.step_to(cube)[:, 5], 0, atol=1e-9)  # no roll about the chord


@pytest.mark.parametrize("parts", ["tip", "a+b+c", "a,a+b", "a+a", "a,"])
def test_wrong_parts_are_refused(parts):
    with pytest.raises(InputError, match="`parts=`"):
        declared_parts(parts, "abc")
