"""Regions, patches, the network and label maps, against plain NumPy and SciPy."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest
from helpers import oblique_affine, random_poses, storage_orders
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

from msljax import Image, Pose
from msljax.classifiers.unet import SliceConv, folded, unfolded
from msljax.imaging import work_origin
from msljax.imaging.painting import FoundMask
from msljax.imaging.patch_scores import (
    PatchScores,
    perimeters,
    probabilities,
    unbiased_offsets,
)
from msljax.imaging.regions import Region, bins_of, read, region_around
from msljax.stages import Patch


def plain_patch(shape):
    return Patch(shape, tuple(range(len(shape))), (0.0,) * len(shape), (1.0,) * len(shape))


def points_of(patch, box):
    return box.from_box(np.stack(patch.coordinates, 1).astype(float))


def test_a_region_reads_as_its_image_does_and_knows_where_that_ends(rng, dim):
    image = Image(rng.normal(size=(40, 33, 21)[:dim]).astype(np.float32), oblique_affine(rng, dim))
    patch, bins = plain_patch((9, 8, 7)[:dim]), bins_of(image.voxels.shape, image.affine)
    for box in random_poses(rng, 4, dim, 20, (15, 40)):
        region = region_around(image, bins, box)
        values, inside = jax.jit(read)(region.padded(), box, patch.coordinates)
        index = image.to_voxel(points_of(patch, box) + work_origin(image)).T
        wanted = ndimage.map_coordinates(image.voxels, index, order=1, mode="grid-constant")
        ones = ndimage.map_coordinates(1 + 0 * image.voxels, index, order=1, mode="grid-constant")
        assert region.voxels.size < image.voxels.size
        np.testing.assert_allclose(inside, ones, atol=1e-4)
        np.testing.assert_allclose(values * inside, wanted, atol=1e-3)


def test_a_fine_image_is_binned_in_place(rng):
    x, y = np.indices((301, 203))
    image = Image(3.0 * x - y, oblique_affine(rng, 2))
    bins, patch = bins_of(image.voxels.shape, image.affine, step=5.2), plain_patch((7, 6))
    box = random_poses(rng, 1, 2, 10)[0]
    values, _ = read(region_around(image, bins, box), box, patch.coordinates)
    assert sorted(bins.factors) == [3, 5]
    index = image.to_voxel(points_of(patch, box) + work_origin(image))
    np.testing.assert_allclose(values, index @ [3, -1], atol=1e-2)


def test_a_label_map_of_one_slice_gives_each_structure_s_share():
    labels = np.array([[[0, 2, 2, 1]]], np.uint8)
    region, box = Region.of(labels, np.eye(4)[:3]), Pose(np.zeros(3), np.eye(3), np.ones(3))
    along = np.array([0.25, 2.5, 3.0])
    shares, _ = read(region, box, [0 * along, 0 * along, along], classes=2)
    np.testing.assert_allclose(shares, [[0, 0.5, 1], [0.25, 0.5, 0]])


@pytest.mark.parametrize(("height", "is_on_slices"), [(70, True), (150, False)])
def test_a_patch_turns_onto_thick_slices_and_lies_on_them_if_it_can(height, is_on_slices):
    affine = np.eye(4)
    affine[:3, :3] = (turn := Rotation.from_rotvec([0.5, -0.3, 1])).as_matrix() * [1.5, 1.5, 10]
    image = Image(np.zeros((80, 80, 11)), affine)
    tilted = (turn * Rotation.from_rotvec([0.1, 0.05, 0.7])).as_matrix()
    pose = Pose(np.array([3.0, 1, 2]), tilted, np.array([60.0, 50, height]))
    patch = Patch((12, 4, 4), (2, 0, 1), (0.0, 0.0, 0.0), (1.2, 1.2, 1.2), on_slices=True)
    box = patch.box(pose, bins_of(image.voxels.shape, affine).voxel_from_work)
    slices = image.to_voxel(points_of(patch, box) + work_origin(image))[:, 2].reshape(12, -1)
    assert np.ptp(slices, axis=1).max() < 1e-4
    np.testing.assert_allclose(np.diff(slices[:, 0]), 1 if is_on_slices else 1.5, atol=1e-4)
    assert np.allclose(slices, slices.round(), atol=1e-4) == is_on_slices
    assert np.linalg.det(box.rotation) == pytest.approx(1)


def test_a_convolution_by_slices_is_one_in_3d(rng):
    x = rng.normal(size=(1, 5, 6, 4, 2)).astype(np.float32)
    y, variables = SliceConv(3).init_with_output(jax.random.key(0), x)
    kernel = variables["params"]["Conv_0"]["kernel"].reshape(3, 3, 3, 2, 3).transpose(2, 0, 1, 3, 4)
    wanted = sum(
        ndimage.correlate(x[0, ..., c], kernel[..., c, 1], mode="constant") for c in (0, 1)
    )
    np.testing.assert_allclose(y[0, ..., 1], wanted, atol=1e-5)
    np.testing.assert_array_equal(unfolded(folded(x, (1, 3, 2)), (1, 3, 2)), x)
    assert set(folded(x, (1, 3, 2))[0, 2, 1, 0].tolist()) == set(x[0, 2, 3:, :2].ravel().tolist())


def shell(patch, box, radii):
    """Logits for a ball and the wall around it, linear in the distance from its centre."""
    distance = np.linalg.norm(points_of(patch, box) - box.center, axis=1).reshape(patch.shape)
    wall = radii[1] - distance
    return np.stack([wall + radii[0] - distance, wall]).astype(np.float32)


def test_perimeters_have_no_staircase(rng):
    patch, box = plain_patch((40, 28)), Pose([3, 4], random_poses(rng, 1, 2).rotation[0], [50, 60])
    lengths = perimeters(PatchScores.of(box, shell(patch, box, (13, 20))))
    np.testing.assert_allclose(lengths, 2 * np.pi * np.array([13, 13 + 20]), rtol=0.003)


def test_a_mask_is_painted_on_the_image_s_grid_in_any_storage_order(rng, dim):
    image = Image(np.zeros((150, 110, 30)[:dim], np.uint8), oblique_affine(rng, dim))
    patch, radii = plain_patch((40, 36, 32)[:dim]), (40, 70) if dim == 2 else (14, 25)
    box = dataclasses.replace(random_poses(rng, 1, dim, 12)[0], size=np.full(dim, 2.3 * radii[1]))
    scores = jax.device_get(PatchScores.of(box, shell(patch, box, radii)))
    mask = FoundMask.on(image, scores, (300, 7))
    assert len(pickle.dumps(mask)) < scores.scores.nbytes + 2000

    world = image.to_world(np.moveaxis(np.indices(image.voxels.shape), 0, -1))
    distance = np.linalg.norm(world - work_origin(image) - box.center, axis=-1)
    is_clear = abs(distance[..., None] - radii).min(-1) > 0.2
    wanted = np.select([distance < radii[0], distance < radii[1]], [300, 7])
    assert mask.voxels.dtype == np.uint16
    np.testing.assert_array_equal(mask.voxels[is_clear], wanted[is_clear])
    for other in list(storage_orders(mask))[::5]:
        np.testing.assert_array_equal(FoundMask.on(other, scores, (300, 7)).voxels, other.voxels)


def test_an_empty_mask_is_painted_empty():
    scores = PatchScores.of(Pose([0, 0], np.eye(2), [5, 5]), -np.ones((1, 4, 4), np.float32))
    assert not FoundMask.on(Image(np.ones((6, 6)), np.eye(3)), scores, (1,)).voxels.any()


def test_offsets_restore_the_size_of_a_thin_structure(rng):
    x = np.arange(200) - rng.uniform(90, 110, (60, 1, 1, 1))
    logits = np.broadcast_to(0.3 - abs(x) / 3, (60, 1, 4, 200)).astype(np.float32)
    wanted = special.expit(logits).sum()
    np.testing.assert_allclose(probabilities(logits[0]), special.expit(logits[0]), atol=1e-6)
    assert (logits > 0).sum() < 0.5 * wanted
    assert (logits + unbiased_offsets(logits)[0] > 0).sum() == pytest.approx(wanted, rel=0.03)
    planes = np.ascontiguousarray(np.where(np.arange(4)[:, None] % 2, logits, -30), np.float32)
    painted = (planes + unbiased_offsets(planes, on_slices=True)[0] > 0).sum()
    assert painted == pytest.approx(wanted / 2, rel=0.04)
