"""Rasters, and Haar and steerable features, against plain NumPy versions."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import oblique_affine, random_poses, storage_orders
from scipy import ndimage

from msljax import Image, Pose
from msljax.features import haar_features, haar_kernels, regular_pattern, steerable_pool
from msljax.features.steerable import COSINE, INTENSITY, MAGNITUDE
from msljax.geometry import rotations
from msljax.imaging import GridPlan, RasterPlan, concatenate, prepare, rasterised, sample

PLAN = GridPlan(1.0, window=(0, 255), raster=RasterPlan())
evaluate = jax.jit(lambda features, grid, poses: features(grid, poses))


def noise(rng, dim):
    """Odd sides put the working frame's origin on a voxel, so the raster is the image itself."""
    return Image(rng.integers(1, 256, (41, 29, 23)[:dim], np.uint8), np.eye(dim + 1))


def ramp(rng, dim, affine):
    slope, shape = rng.uniform(-1, 1, dim), np.array((61, 45, 31)[:dim])
    work = (np.moveaxis(np.indices(shape), 0, -1) - (shape - 1) / 2) @ affine[:-1, :-1].T
    return Image(128 + work @ slope, affine), slope


def test_a_raster_shows_an_oblique_image_on_the_worlds_axes(rng, dim):
    image, slope = ramp(rng, dim, oblique_affine(rng, dim))
    grid = prepare(image, dataclasses.replace(PLAN, spacing=1.5))
    np.testing.assert_allclose(grid.voxel_from_work[0, :, :-1], np.eye(dim) / 1.5, atol=1e-6)
    points, unit = rng.uniform(-8, 8, (50, dim)), Pose(np.zeros(dim), np.eye(dim), np.ones(dim))
    for level in (0, 2):
        seen = jax.jit(sample)(grid, unit, points, level=level)
        np.testing.assert_allclose(255 * seen, 128 + points @ slope, atol=1.5)


def test_a_raster_does_not_depend_on_the_storage_order(rng):
    image = Image(noise(rng, 2).voxels, oblique_affine(rng, 2))
    first, *others = (jax.tree.leaves(prepare(other, PLAN)) for other in storage_orders(image))
    for other in others:
        for a, b in zip(first, other, strict=True):
            np.testing.assert_array_equal(a, b)


def plain_haar(voxels, kernel, corner, cell, center, size):
    padded = np.pad(voxels.astype(float), 200)
    first = np.floor(center + np.array(voxels.shape) / 2 + corner * size + 0.5).astype(int) + 200
    side = np.maximum(np.floor(cell * size + 0.5), 1).astype(int)
    return sum(
        weight * padded[tuple(map(slice, first + side * at, first + side * at + side))].mean()
        for at, weight in np.ndenumerate(kernel)
    )


def test_haar_features_are_sums_of_cell_means_also_past_the_edges(rng, dim):
    image, kernels = noise(rng, dim), haar_kernels(dim)
    kind = np.arange(len(kernels))
    corner, cell = rng.uniform(-0.8, 0.2, (2, len(kind), dim)) * [[[1]], [[0.3]]]
    poses = random_poses(rng, 2, dim, reach=12, sizes=(10, 30))
    found = evaluate(haar_features(kind, corner, abs(cell)), prepare(image, PLAN), poses)
    for row, center, size in zip(found, poses.center, poses.size, strict=True):
        own = zip(kernels, corner, abs(cell), strict=True)
        wanted = [plain_haar(image.voxels, *feature, center, size) for feature in own]
        np.testing.assert_allclose(255 * row, wanted, atol=1e-2)
    assert [kernel.sum() for kernel in kernels[1:]] == [0] * (len(kernels) - 1)


def test_a_small_box_is_exact_where_the_sums_wrap_around():
    voxels = np.full((4201, 4201), 255, np.uint8)
    voxels[4150, 4150] = 0
    plain = prepare(Image(voxels, np.eye(3)), dataclasses.replace(PLAN, raster=None))
    grid = rasterised(plain, 1.0, RasterPlan())
    assert voxels.sum() > 2**32
    box = haar_features(np.array([0]), np.full((1, 2), -0.5), np.ones((1, 2)))
    pose = Pose(np.full((1, 2), 2050.0), np.eye(2)[None], np.full((1, 2), 3.0))
    assert evaluate(box, grid, pose)[0, 0] == pytest.approx(8 / 9)


def test_haar_features_turn_with_the_pose_on_turned_integral_images(rng):
    image, slope = ramp(rng, 2, np.eye(3))
    plan = dataclasses.replace(PLAN, raster=RasterPlan((0.0, 60.0, 120.0)))
    edges = haar_features(np.array([1, 2]), np.full((2, 2), -0.5), np.array([[0.5, 1], [1, 0.5]]))
    turns = rotations.evenly(2, 6)
    poses = Pose(np.full((6, 2), 0.1), turns, np.full((6, 2), 20.0))
    found = evaluate(edges, prepare(image, plan), poses)
    np.testing.assert_allclose(255 * found, 10 * slope @ turns, atol=0.2)


def test_steerable_features_are_the_intensity_and_gradient_on_the_box_axes(rng, dim):
    image, poses = noise(rng, dim), random_poses(rng, 3, dim, reach=3, sizes=(4, 8))
    features = steerable_pool(regular_pattern(2, np.full(dim, 0.5)), [0])
    found = np.asarray(evaluate(features, prepare(image, PLAN), poses))

    voxels = image.voxels.astype(float)
    slopes = np.stack([ndimage.sobel(voxels, axis) for axis in range(dim)], -1) / 2 ** (2 * dim - 1)
    at = np.rint(poses.from_box(features.point) + np.array(voxels.shape) // 2).astype(int)
    at = tuple(np.moveaxis(at, -1, 0))
    gradient = np.floor(slopes[at] + 0.5)
    length = np.linalg.norm(gradient, axis=-1)
    along = (gradient @ poses.rotation * features.direction).sum(-1)
    kinds = [features.kind == kind for kind in (INTENSITY, MAGNITUDE, COSINE)]
    wanted = np.select(kinds, [voxels[at], length, 255 * along / length], along)
    np.testing.assert_allclose(255 * found, wanted, atol=1e-2)


def test_each_pose_can_read_its_own_image(rng):
    grids = [prepare(Image(rng.uniform(1, 255, s), np.eye(3)), PLAN) for s in ((30, 50), (44, 21))]
    poses, case = random_poses(rng, 2, 2, reach=9, sizes=(8, 20)), np.array([1, 0])
    for features in (
        haar_features(np.arange(7), rng.uniform(-0.5, 0, (7, 2)), rng.uniform(0.1, 0.3, (7, 2))),
        steerable_pool(regular_pattern(2, np.full(2, 0.7)), range(4)),
    ):
        together = evaluate(features, concatenate(grids)[case], poses)
        for number in range(2):
            alone = evaluate(features, grids[case[number]], poses)[number]
            np.testing.assert_allclose(together[number], alone, atol=1e-6)
