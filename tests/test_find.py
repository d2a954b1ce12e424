"""Preparing, finding and cropping under `jit` and `vmap`, against the same on the host."""

import pickle

import jax
import numpy as np
import pytest
from helpers import STORED, oblique_affine, random_poses
from lowering import default_precision_products, lowered

import msljax
from msljax import Image, InputError, Pose
from msljax.geometry import corner_distance
from msljax.imaging import GridPlan, prepare, sample
from msljax.imaging.preparation import prepare_on_device
from msljax.workflows.phantoms import phantoms


@pytest.mark.parametrize("kind", ["uint8", "int16 with a window", "float32 with NaN"])
def test_a_grid_is_the_same_in_numpy_and_jax(rng, dim, kind):
    voxels = rng.integers(0, 151, (37, 26, 21)[:dim]).astype(kind.split()[0])
    voxels = np.pad(voxels, [(19, 2), (0, 7), (3, 0)][:dim])
    if "NaN" in kind:
        voxels[rng.uniform(size=voxels.shape) < 0.02] = np.nan
    image = Image(voxels, oblique_affine(rng, dim))
    plan = GridPlan(2.2, (20.5, 130.0) if "window" in kind else None)
    host, device = prepare(image, plan), prepare_on_device(image, plan)
    np.testing.assert_allclose(
        *(grid.bounds - grid.voxel_from_work[0, :, -1] for grid in (host, device)), atol=1e-4
    )
    pose, points = (
        Pose(np.zeros(dim), np.eye(dim), np.full(dim, 90.0)),
        rng.uniform(-0.5, 0.5, (500, dim)),
    )
    for level in range(4):
        a, b = (jax.jit(sample)(grid, pose, points, level=level) for grid in (host, device))
        assert a.any()
        np.testing.assert_allclose(a, b, atol=1e-4)
    assert prepare_on_device(Image(np.zeros_like(voxels), image.affine), plan).is_blank


@pytest.mark.parametrize("window", [None, (-500.0, 1500.0)])
def test_an_image_without_a_finite_value_is_blank_on_a_device(window):
    image = Image(np.full((12, 10), np.nan, np.float32), np.eye(3))
    assert prepare_on_device(image, GridPlan(1.0, window=window)).is_blank


def test_find_under_jit_and_vmap_is_detect(model):
    images = [case.image for case in phantoms(6, seed=4, max_turn_deg=40)]
    affine = images[0].affine + np.outer([500, -300, 0], [0, 0, 1])
    batch = np.stack([*(image.voxels for image in images), 0 * images[0].voxels])
    found = jax.jit(jax.vmap(lambda m, v: msljax.find(m, v, affine), (None, 0)))(model, batch)
    for number, voxels in enumerate(batch[:-1]):
        one = msljax.detect(model, Image(voxels, affine))
        assert corner_distance(found.pose[number], one.pose) < 0.01
        np.testing.assert_allclose(found.landmarks[number], [*one.landmarks.values()], atol=0.01)
        assert found.confidence[number] == pytest.approx(one.confidence, abs=1e-3)
    assert found.confidence[-1] == 0


@pytest.mark.parametrize("name", ["undirected", "auto_3d"])
def test_find_and_crop_lower_for_accelerators(name):
    model = msljax.load(STORED / "format3" / name)
    image = phantoms(1, dim=model.dim)[0].image

    def crops(model, voxels):
        pose = msljax.find(model, voxels, image.affine).pose
        return msljax.crop(Image(voxels, image.affine), pose, shape=16)

    assert "dot_general" in lowered(jax.vmap(crops, (None, 0)), model, np.stack([image.voxels] * 2))


def test_a_model_is_a_pytree_of_arrays_that_pickles(model, model_folder):
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
    assert model.program
    assert jax.tree.structure(pickle.loads(pickle.dumps(model))) == jax.tree.structure(model)
    assert len({jax.tree.structure(msljax.load(model_folder)) for _ in range(2)}) == 1


def test_what_cannot_be_traced_is_refused_by_name(model):
    image = phantoms(1)[0].image
    with pytest.raises(InputError, match="concrete affine"):
        jax.jit(msljax.find)(model, image.voxels, image.affine)
    with pytest.raises(InputError, match="3D and the model is 2D"):
        msljax.find(model, np.ones((4, 4, 4)), np.eye(4))
    with pytest.raises(InputError, match="`shape=`"):
        jax.jit(lambda pose: msljax.crop(image, pose))(phantoms(1)[0].pose)


@pytest.mark.parametrize(
    "options",
    [{"shape": 9, "margin": 3}, {"shape": 12, "spacing": 4.5}, {"shape": 11, "nearest": True}],
)
def test_a_traced_crop_is_the_crop_on_the_host(rng, dim, options):
    voxels = rng.integers(-500, 500, (40, 30, 22)[:dim], np.int16)
    image, poses = Image(voxels, oblique_affine(rng, dim)), random_poses(rng, 3, dim, 12, (15, 45))
    poses = Pose(
        poses.center + image.to_world(np.divide(voxels.shape, 2)), poses.rotation, poses.size
    )

    def crops(voxels, poses):
        return jax.vmap(lambda p: msljax.crop(Image(voxels, image.affine), p, **options))(poses)

    traced = jax.jit(crops)(voxels, poses)
    for number, pose in enumerate(poses):
        wanted = msljax.crop(image, pose, **options)
        assert traced.voxels.dtype == wanted.voxels.dtype
        # float32 can put a point on the other side of a voxel's or the image's edge.
        assert (abs(traced.voxels[number] - wanted.voxels) < 0.5).mean() > 0.99
        np.testing.assert_allclose(traced.affine[number], wanted.affine, atol=1e-3)
    assert not default_precision_products(lowered(crops, voxels, poses))
