"""Whether a mask's box may tilt out of the slices."""

import numpy as np
import pytest
from helpers import random_rotations, storage_orders
from label_files import nifti

import msljax
from msljax import Image
from msljax.cli.main import main
from msljax.geometry import corner_distance


def leaning_heart(spacing=(2, 2, 10), slices=8):
    """Two cones, 1 and 2, side by side along x. They lean, and 1 fills only the lower slices."""
    x, y, z = np.indices((50, 40, slices)) * np.reshape(spacing, (3, 1, 1, 1)).astype(float)
    height = z / z.max()
    x, y = x - 20 * height, y - 12 * height
    large = np.hypot(x - 55, y - 32) < 22 - 14 * height
    small = (np.hypot(x - 24, y - 36) < 14 - 8 * height) & (height < 0.6)
    return Image(np.where(large, 2, small).astype(np.uint8), np.diag([*spacing, 1]))


def label(folder, masks, **options):
    for number, mask in enumerate(masks):
        for name in ("images", "labels"):
            nifti(folder / name / f"{number:02}.nii", mask.voxels, mask.affine)
    return msljax.label(folder / "images", folder / "labels", **options)


def tilt_deg(case, normal=(0, 0, 1)):
    return np.degrees(np.arccos(min(abs(case.pose.rotation[:, 2] @ normal), 1)))


@pytest.mark.parametrize("axes", ["principal", "2:1"])
def test_boxes_stay_in_thick_slices_however_those_lie_and_are_stored(tmp_path, rng, axes):
    heart, turns = leaning_heart(), random_rotations(rng, 6, 3)
    masks = []
    for turn, stored in zip(turns, list(storage_orders(heart))[1::9], strict=True):
        masks.append(Image(stored.voxels, np.r_[turn @ stored.affine[:3], [[0, 0, 0, 1]]]))
    made = label(tmp_path, masks, axes=axes)
    assert made.in_slices
    unturned = [
        msljax.Pose(turn.T @ case.pose.center, turn.T @ case.pose.rotation, case.pose.size)
        for turn, case in zip(turns, made.cases, strict=True)
    ]
    for pose in unturned:
        np.testing.assert_allclose(abs(pose.rotation[:, 2]), [0, 0, 1], atol=1e-5)
        assert pose.size[2] == pytest.approx(80, abs=1e-3)
        assert corner_distance(pose, unturned[0]) < 0.1
    if axes == "2:1":
        assert unturned[0].rotation[0, 0] < -0.95
    free = label(tmp_path, masks, axes=axes, tilt="free")
    assert min(tilt_deg(c, turn[:, 2]) for c, turn in zip(free.cases, turns, strict=True)) > 8


@pytest.mark.parametrize(
    ("spacing", "slices"), [((2, 2, 2), 20), ((2, 2, 1.5), 20), ((2, 2, 5), 40)]
)
def test_boxes_tilt_in_thin_or_many_slices_unless_told_not_to(tmp_path, spacing, slices):
    masks = [leaning_heart(spacing, slices)]
    assert tilt_deg(label(tmp_path, masks, axes="2:1").cases[0]) > 5
    assert tilt_deg(label(tmp_path, masks, axes="2:1", tilt="none").cases[0]) < 1e-3


def test_the_normal_of_sheared_slices_is_not_their_step(tmp_path):
    affine = [[2, 0, 0, 0], [0, 1.6, 0, 0], [0, 1.2, 10, 0], [0, 0, 0, 1]]
    masks = [Image(leaning_heart().voxels, affine)]
    for options in ({}, {"axes": "world", "tilt": "none"}):
        assert tilt_deg(label(tmp_path, masks, **options).cases[0], [0, -0.6, 0.8]) < 0.01
    np.testing.assert_array_equal(
        label(tmp_path, masks, axes="world").cases[0].pose.rotation, np.eye(3)
    )


def test_an_axis_aimed_across_the_slices_is_kept(tmp_path):
    voxels = np.zeros((20, 20, 8), np.uint8)
    voxels[4:16, 6:12] = [1, 1, 1, 1, 2, 2, 2, 2]
    masks = [Image(voxels, np.diag([2, 2, 10, 1]))]
    (case,) = label(tmp_path, masks, axes="1:2").cases
    np.testing.assert_allclose(case.pose.rotation[:, 0], [0, 0, 1], atol=1e-9)
    with pytest.raises(msljax.InputError, match="aims x across the slices"):
        label(tmp_path, masks, axes="1:2", tilt="none")
    with pytest.raises(msljax.InputError, match="auto, free or none"):
        label(tmp_path, masks, tilt="flat")


def test_the_command_says_when_it_keeps_boxes_in_the_slices(tmp_path, capsys):
    label(tmp_path, [leaning_heart()])
    words = ["label", str(tmp_path / "images"), str(tmp_path / "labels"), "--overwrite"]
    for flags, is_kept in ([], True), (["--tilt=free"], False):
        assert main([*words, f"--output={tmp_path / 'cases.csv'}", *flags]) == 0
        assert ("thick and few" in capsys.readouterr().err) == is_kept
        assert (tilt_deg(msljax.read_cases(tmp_path / "cases.csv")[0]) < 0.01) == is_kept
