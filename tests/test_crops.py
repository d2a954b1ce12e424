import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from helpers import itk_image, oblique_affine, random_rotations

import msljax
from msljax import Image, InputError, Pose
from msljax.imaging import work_origin


def scene(rng, dim, size=(14.0, 11, 9)):
    affine = oblique_affine(rng, dim)
    affine[:dim, :dim] = random_rotations(rng, 1, dim)[0] * [-1.0, 1.7, 2.6][:dim]
    image = Image(rng.integers(-500, 900, (40, 30, 20)[:dim]).astype(np.int16), affine)
    return image, Pose(
        work_origin(image) + 2, random_rotations(rng, 1, dim)[0], np.array(size[:dim])
    )


@pytest.mark.parametrize("nearest", [False, True])
def test_a_crop_file_matches_its_source_in_simpleitk(rng, tmp_path, nearest):
    image, pose = scene(rng, 3, size=(60, 11, 9))  # partly outside
    cut = msljax.crop(image, pose, margin=1.5, nearest=nearest)
    msljax.write_image(cut, path := tmp_path / "crop.nii")
    cut, how = sitk.ReadImage(path), sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    wanted = sitk.Resample(
        itk_image(image), cut, sitk.Transform(), how, float(image.voxels.min()), sitk.sitkFloat32
    )
    found, wanted = sitk.GetArrayFromImage(cut), sitk.GetArrayFromImage(wanted)
    assert found.shape == (12, 14, 63)
    assert (found == image.voxels.min()).mean() > 0.05
    assert np.isclose(found, wanted, atol=0.5).mean() > 0.999  # float32 in the header flips ties


@pytest.mark.parametrize(
    ("options", "shape", "spacing"),
    [
        ({}, (14, 11), (1, 1)),
        ({"margin": 2, "spacing": (2, 0.5)}, (9, 30), (2, 0.5)),
        ({"margin": 1, "shape": (8, 26)}, (8, 26), (2, 0.5)),
        ({"shape": 5, "spacing": 3}, (5, 5), (3, 3)),
    ],
)
def test_the_lattice_lies_on_the_box(rng, options, shape, spacing):
    image, pose = scene(rng, 2)
    cut = msljax.crop(image, pose, **options)
    assert cut.voxels.shape == shape
    np.testing.assert_allclose(cut.affine[:2, :2], pose.rotation * spacing, atol=1e-9)
    np.testing.assert_allclose(work_origin(cut), pose.center)


def test_a_coarse_crop_does_not_alias_and_keeps_the_units():
    stripes = Image(
        1000 + 500 * np.cos(np.arange(200) * 2 * np.pi / 4.1)[:, None] * np.ones(90), np.eye(3)
    )
    cut = msljax.crop(stripes, Pose([100, 45], np.eye(2), [120, 40]), spacing=4)
    np.testing.assert_allclose(cut.voxels, 1000, atol=15)


def test_a_mask_of_the_crop_goes_back_onto_the_source(rng, dim, tmp_path):
    image, pose = scene(rng, dim)
    if dim == 2:
        image = Image(image.voxels, np.diag([1, 1.7, 1]), plane=np.eye(4)[[2, 0, 1, 3]])
        pose = Pose(work_origin(image), pose.rotation, pose.size)
    cut = msljax.crop(image, pose, shape=30)
    msljax.write_image(cut, path := tmp_path / "crop.nii")
    nibabel.save(
        nibabel.Nifti1Image(np.ones(nibabel.load(path).shape, np.uint8), nibabel.load(path).affine),
        path,
    )
    back = msljax.resample(msljax.read_image(path), like=image, nearest=True)
    index = np.moveaxis(np.indices(image.voxels.shape), 0, -1)
    np.testing.assert_array_equal(
        back.voxels, abs(pose.to_box(image.to_world(index))).max(-1) < 0.5
    )
    assert back.voxels.dtype == np.uint8


def test_nan_and_boxes_far_outside_give_finite_crops(rng):
    image, pose = scene(rng, 2)
    voxels = np.where(rng.uniform(size=image.voxels.shape) < 0.05, np.nan, image.voxels)
    for shift in (0, 500):
        cut = msljax.crop(
            Image(voxels, image.affine), Pose(pose.center + shift, pose.rotation, pose.size)
        )
        assert np.isfinite(cut.voxels).all()
    assert (cut.voxels == np.nanmin(voxels)).all()


@pytest.mark.parametrize(
    "options",
    [
        *({"spacing": mm} for mm in (0, 1e-6, 1e30)),
        *({"shape": shape} for shape in ((3, 4, 5), 1e300)),
        {"margin": -50},
        {"pose": None},
    ],
)
def test_bad_options_are_refused(rng, options):
    image, pose = scene(rng, 2)
    with pytest.raises(InputError):
        msljax.crop(image, **{"pose": pose} | options)


def test_a_crop_that_memory_cannot_hold_is_refused_before_it_is_cut(rng, monkeypatch):
    def capped(shape, dtype=float, empty=np.empty):
        return empty(2**60 if np.prod(shape) > 2e9 else shape, dtype)

    image, pose = scene(rng, 3)
    monkeypatch.setattr(np, "empty", capped)
    with pytest.raises(InputError, match="more memory than there is"):
        msljax.crop(image, pose, shape=1000)
