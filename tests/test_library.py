"""The small things that research code leans on."""

import dataclasses
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_pose, random_poses

from msljax import Case, Image, Pose
from msljax.cases import DOUBTFUL
from msljax.geometry import AxisNaming, corner_distance, relabelled_like, rotations
from msljax.imaging import GridPlan, prepare, sample
from msljax.methods.fingerprint import agreeing_boxes
from msljax.stages import Candidates
from msljax.workflows.labels.checks import check_labels
from msljax.workflows.labels.label_set import usable_labels
from msljax.workflows.phantoms import phantoms


def test_iterating_poses_and_candidates_of_jax_arrays_ends(rng):
    poses = jax.tree.map(jnp.asarray, random_poses(rng, 3, 2))
    for batch in (poses, jax.tree.map(jnp.asarray, Candidates.from_poses(poses))):
        assert len(list(itertools.islice(batch, 10))) == 3
    assert_same_pose(list(poses)[2], poses[2])
    with pytest.raises(TypeError, match="single pose"):
        iter(poses[0])


def test_sampling_does_not_depend_on_the_first_voxel(rng):
    grid = prepare(Image(rng.uniform(size=(20, 30)), np.eye(3)), GridPlan(1.0))
    other = dataclasses.replace(grid, voxels=np.r_[np.uint8(9), grid.voxels[1:]])
    pose, points = Pose(np.zeros(2), np.eye(2), np.full(2, 10.0)), rng.uniform(-0.5, 0.5, (9, 2))
    assert sample(grid, pose, points).min() > 0
    np.testing.assert_array_equal(sample(other, pose, points), sample(grid, pose, points))


def test_a_case_in_memory_has_the_key_of_its_image_after_pickling():
    case = phantoms(1)[0]
    assert case.key[0] == id(case.image)
    copy = pickle.loads(pickle.dumps(case))
    assert copy.key == Case(copy.image).key != case.key


def test_an_undirected_box_is_named_as_its_labels_were(rng, dim):
    poses = random_poses(rng, 50, dim)
    order = np.roll(np.arange(dim), 1)
    by_size = dataclasses.replace(poses, size=np.sort(poses.size)[:, order])
    small_turns = rotations.from_vector(rng.uniform(-0.3, 0.3, (50, rotations.freedom(dim))))
    by_direction = dataclasses.replace(poses, rotation=small_turns)
    for labels, is_whole in ((by_size, False), (by_direction, True)):
        naming = AxisNaming.of(labels)
        for label in labels:
            options = label.relabellings()
            named = naming(options[rng.integers(len(options.size))])
            np.testing.assert_allclose(named.size, label.size)
            assert (
                corner_distance(named if is_whole else relabelled_like(named, label), label) < 1e-6
            )


def test_landmarks_give_undirected_boxes_the_direction_of_most_labels():
    labels = usable_labels(phantoms(12))
    turned = labels.pose.relabellings()[np.arange(12), [1, 2, 3] + [0] * 9]
    poses, undirected = agreeing_boxes(turned, labels.landmarks)
    assert not undirected
    assert_same_pose(poses, labels.pose)


def test_the_doubts_of_label_are_among_the_checks():
    cases = phantoms(12, max_turn_deg=20)
    cases[4] = dataclasses.replace(cases[4], columns={"note": DOUBTFUL})
    findings = check_labels(usable_labels(cases))[1]
    assert [(finding.case, DOUBTFUL in finding.message) for finding in findings] == [(4, True)]
