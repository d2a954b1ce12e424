import jax
import numpy as np
import pytest
from helpers import assert_same_pose, random_poses, random_rotations
from scipy.spatial.transform import Rotation

from msljax.geometry import Pose, corner_distance, ellipse, mirror_signs, relabelled_like, rotations


def test_corners_of_a_box_worked_by_hand():
    quarter_turn = np.array([[0.0, -1], [1, 0]])
    pose = Pose(np.array([10.0, 20]), quarter_turn, np.array([4.0, 2]))
    np.testing.assert_allclose(pose.corners(), [[11, 18], [9, 18], [11, 22], [9, 22]])


def test_positive_angles_turn_x_toward_y():
    np.testing.assert_allclose(rotations.from_vector(np.radians([90]))[:, 0], [0, 1], atol=1e-12)


def test_rotation_vectors_and_quaternions_agree_with_scipy(rng):
    half_turns = Rotation.from_rotvec(np.pi * np.array([*np.eye(3), [0.6, 0.8, 0]]))
    some = Rotation.from_quat(rng.normal(size=(200, 4)))
    np.testing.assert_allclose(rotations.to_vector(some.as_matrix()), some.as_rotvec(), atol=1e-9)
    np.testing.assert_allclose(
        rotations.to_quaternion(some.as_matrix()),
        some.as_quat(canonical=True, scalar_first=True),
        atol=1e-9,
    )
    for matrix in (some.as_matrix(), half_turns.as_matrix(), np.eye(3)):
        np.testing.assert_allclose(
            rotations.from_vector(rotations.to_vector(matrix)), matrix, atol=1e-9
        )


def test_box_frame_round_trip(rng, dim):
    poses, points = random_poses(rng, 20, dim), rng.normal(size=(20, 7, dim))
    np.testing.assert_allclose(poses.to_box(poses.from_box(points)), points, atol=1e-9)


def test_a_step_leads_to_the_other_pose_on_host_and_device(rng, dim):
    a, b = random_poses(rng, 50, dim), random_poses(rng, 50, dim)

    def there(a, b):
        return a.moved(a.step_to(b))

    assert_same_pose(there(a, b), b)
    assert_same_pose(jax.jit(there)(a, b), b, atol=1e-3)
    assert_same_pose(jax.jit(jax.vmap(there))(a, b), b, atol=1e-3)


def test_a_zero_step_has_a_finite_gradient(rng, dim):
    pose = random_poses(rng, 1, dim)[0]
    gradient = jax.jit(jax.grad(lambda step: pose.moved(step).corners()[0].sum()))
    assert np.isfinite(gradient(np.zeros(4 * dim - 3))).all()


def test_mirror_signs_give_the_step_between_mirrored_poses(rng, dim):
    a, b = random_poses(rng, 20, dim), random_poses(rng, 20, dim)
    for axis in range(dim):
        flip = np.diag(np.where(np.arange(dim) == axis, -1, 1))
        seen = [Pose(p.center @ flip, flip @ p.rotation @ flip, p.size) for p in (a, b)]
        expected = a.step_to(b) * mirror_signs(dim, axis)
        np.testing.assert_allclose(seen[0].step_to(seen[1]), expected, atol=1e-9)


def test_every_relabelling_is_the_same_box(rng, dim):
    poses = random_poses(rng, 5, dim)
    options = poses.relabellings()
    assert options.size.shape == (5, {2: 4, 3: 24}[dim], dim)
    np.testing.assert_allclose(np.linalg.det(options.rotation), 1)
    for index in range(1, options.size.shape[1]):
        assert (corner_distance(options[:, index], poses) > 1).all()
        assert_same_pose(relabelled_like(options[:, index], poses), poses)


def test_the_mean_of_179_and_minus_179_degrees_is_180():
    mean = rotations.mean(rotations.from_vector(np.radians([[179], [-179]])))
    assert abs(np.degrees(rotations.to_vector(mean)[0])) == pytest.approx(180)


def test_a_cover_leaves_no_rotation_out(rng, dim):
    many = random_rotations(rng, 500, dim)
    few = rotations.cover(many, 0.8)
    assert len(few) < 100
    assert rotations.angle_between(many[:, None], few).min(1).max() <= 0.8 + 1e-5


def test_the_shear_of_a_turned_ellipse_gives_its_turn_back(rng, dim):
    """The second moment, the rim and the inverse must all mean the same shear."""
    pose = Pose(np.zeros((1, dim)), np.eye(dim)[None], np.array([[50.0, 46, 30][:dim]]))
    step = np.zeros((1, 4 * dim - 3))
    step[0, -dim - 1] = 0.4  # about z
    truth, shear = pose.moved(step), ellipse.shear_of(pose, step)
    axes = truth.rotation[0] * truth.size / pose.size[0, :, None]
    assert shear[0, -1] == pytest.approx((axes @ axes.T)[0, 1] / 2)
    rim = ellipse.rim(dim)
    on_truth = rim / np.linalg.norm(2 * rim @ np.linalg.inv(axes).T, axis=1, keepdims=True)
    np.testing.assert_allclose(ellipse.shear_of_rim(on_truth[None]), shear, atol=1e-3)

    implied = ellipse.with_shear(pose, 0 * step, shear, np.ones_like(step), 1e-12 + 0 * shear)
    assert implied[0, -dim - 1] == pytest.approx(np.arctan(np.sin(0.8)) / 2)
    doubted = ellipse.with_shear(pose, step, 0 * shear, 0 * step, 1 + 0 * shear)
    np.testing.assert_allclose(doubted, step)
