import jax
import numpy as np
import pytest
from helpers import oblique_affine, random_poses, storage_orders
from scipy import ndimage

from msljax import Image, InputError, Pose
from msljax.imaging import GridPlan, concatenate, prepare, sample, work_origin

AS_STORED = GridPlan(spacing=0.5, window=(0, 255))


@pytest.fixture
def image(rng, dim):
    return Image(rng.integers(1, 256, (31, 22, 17)[:dim]), oblique_affine(rng, dim))


@pytest.mark.parametrize("linear", [True, False])
def test_sampling_agrees_with_scipy_inside_and_outside(rng, image, linear):
    poses = random_poses(rng, 30, image.dim, reach=15)
    points = rng.uniform(-0.6, 0.6, (40, image.dim))
    index = image.to_voxel(poses.from_box(points) + work_origin(image))
    expected = ndimage.map_coordinates(
        image.voxels / 255, np.moveaxis(index, -1, 0), order=int(linear), mode="grid-constant"
    )
    assert 0.1 < (expected == 0).mean() < 0.9
    grid = prepare(image, AS_STORED)

    def read(poses):
        return sample(grid, poses, points, linear=linear)

    np.testing.assert_allclose(jax.jit(read)(poses), expected, atol=1e-4)
    np.testing.assert_allclose(jax.jit(jax.vmap(read))(poses), expected, atol=1e-4)


def test_every_level_lies_on_the_image(rng, dim):
    shape = (91, 66, 47)[:dim]
    ramp = np.tensordot([1.0, 1.5, 1.2][:dim], np.indices(shape), 1) + 1
    image = Image(ramp, oblique_affine(rng, dim))
    grid = prepare(image, GridPlan(spacing=2.4, window=(0, 255)))
    assert grid.shape[2].prod() < grid.shape[1].prod() < grid.shape[0].prod() < ramp.size
    poses, points = random_poses(rng, 9, dim, reach=8), np.zeros((1, dim))
    index = image.to_voxel(poses.center + work_origin(image))
    for level in range(3):
        values = jax.jit(sample, static_argnames="level")(grid, poses, points, level=level)
        np.testing.assert_allclose(
            255 * values[:, 0], ndimage.map_coordinates(ramp, index.T), atol=0.51 * (level + 1)
        )


@pytest.mark.parametrize("plan", [GridPlan(2.2), GridPlan(4.8, window=(-300.3, 255))])
def test_the_grid_does_not_depend_on_storage_order(image, plan):
    expected = jax.tree.leaves(prepare(image, plan))
    for stored in storage_orders(image):
        np.testing.assert_allclose(work_origin(stored), work_origin(image))
        for leaf, same in zip(jax.tree.leaves(prepare(stored, plan)), expected, strict=True):
            np.testing.assert_array_equal(leaf, same)


def test_blocks_at_the_edge_are_completed_with_air():
    grid = prepare(Image(np.zeros((3, 3), np.int16), np.eye(3)), GridPlan(2.0, window=(-1000, 0)))
    assert grid.voxels[:16].reshape(4, 4)[1:3, 1:3].tolist() == [[255, 128], [128, 64]]


def test_relative_intensities_ignore_gain_offset_and_one_bright_voxel(rng):
    voxels = rng.uniform(size=(150, 120))
    other = voxels * 900 - 300
    other[7, 7] = 1e9
    a, b = (prepare(Image(v, np.eye(3)), GridPlan(1.0)).voxels.astype(int) for v in (voxels, other))
    assert (abs(a - b) > 2).sum() <= 4  # that voxel, on each level


def test_values_that_are_not_finite_take_a_neighbours():
    voxels = np.full((20, 30), 100.0)
    broken = voxels.copy()
    broken[5, 5], broken[9, 2], broken[3, 8] = np.nan, np.inf, -np.inf
    a, b = (prepare(Image(v, np.eye(3)), AS_STORED) for v in (voxels, broken))
    np.testing.assert_array_equal(a.voxels, b.voxels)


def test_a_batch_and_a_window_read_like_the_whole_image(rng, image):
    dim, read = image.dim, jax.jit(sample)
    whole = prepare(image, AS_STORED)
    window = prepare(image, AS_STORED, around=work_origin(image), max_voxels=image.voxels.size // 3)
    assert window.voxels.size < 0.7 * whole.voxels.size
    poses = random_poses(rng, 2, dim, reach=1, sizes=(2, 4))
    points = rng.uniform(-0.5, 0.5, (9, dim))
    batch = concatenate([whole, window])
    np.testing.assert_allclose(read(batch, poses, points), read(whole, poses, points), atol=1e-4)


def test_a_wild_pose_reads_zero(image):
    dim = image.dim
    center = np.array([[np.nan] * dim, [1e30] * dim, [-np.inf] * dim])
    poses = Pose(center, np.stack([np.eye(dim)] * 3), np.ones((3, dim)))
    assert not jax.jit(sample)(prepare(image, AS_STORED), poses, np.zeros((1, dim))).any()


def test_from_pixels_puts_x_along_a_row():
    image = Image.from_pixels([[1, 2, 3], [4, 5, 6]], (0.5, 2))
    assert image.voxels[2, 0] == 3
    np.testing.assert_array_equal(image.affine @ [2, 1, 1], [1, 2, 1])
    assert (image.unit, Image.from_pixels([[1]]).unit) == ("mm", "px")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Image(np.ones(5), np.eye(2)), "2D or 3D"),
        (lambda: Image(np.ones((5, 5)), np.eye(4)), "affine of shape"),
        (lambda: Image(np.ones((5, 5)), np.diag([1, 0, 1])), "singular"),
        (lambda: Image.from_pixels(np.ones((5, 5)), -1), "positive"),
        (lambda: prepare(Image(np.ones((5, 5)), np.eye(3)), GridPlan(1.0)), "blank"),
        (lambda: prepare(Image.from_pixels(np.eye(50), 1e4), GridPlan(1.0)), "check the spacing"),
    ],
)
def test_bad_images_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
