import nibabel
import numpy as np
import pytest

import msljax
from msljax import Image, InputError
from msljax.geometry import corner_distance
from msljax.model.program import LIGHT_CPU_OPTIONS, accepted_options
from msljax.workflows.phantoms import phantoms


@pytest.fixture(scope="module")
def case():
    return phantoms(1, seed=5, max_turn_deg=20)[0]


def test_the_box_moves_with_the_image(model, case):
    affine = case.image.affine.copy()
    affine[:2, 2] = [1e5, -3e4]
    here, there = (msljax.detect(model, i) for i in (case.image, Image(case.image.voxels, affine)))
    np.testing.assert_allclose(
        there.pose.corners() - here.pose.corners(), [[1e5, -3e4]] * 4, atol=1e-6
    )
    np.testing.assert_allclose(
        there.landmarks["apex"] - here.landmarks["apex"], [1e5, -3e4], atol=1e-6
    )
    assert np.linalg.det(here.pose.rotation) == pytest.approx(1, abs=1e-10)


def test_a_finer_and_larger_image_gives_the_box_too(model, case):
    fine = np.pad(case.image.voxels.repeat(4, 0).repeat(4, 1), ((0, 900), (0, 400)))
    affine = np.array([[0.4, 0, -0.6], [0, 0.4, -0.6], [0, 0, 1]])
    found, usual = msljax.detect(model, Image(fine, affine)), msljax.detect(model, case.image)
    assert corner_distance(found.pose, usual.pose) < 1


def test_bad_images_cost_only_their_own_results(model, case, tmp_path):
    cine = np.stack([case.image.voxels, 0 * case.image.voxels], -1)[:, :, None]
    nibabel.save(nibabel.Nifti1Image(cine, np.diag([1.6, 1.6, 5, 1])), tmp_path / "cine.nii")
    volume, in_pixels = Image(np.ones((9, 9, 9)), np.eye(4)), Image.from_pixels(case.image.voxels)
    inputs = [tmp_path / "gone.png", volume, tmp_path / "cine.nii", in_pixels, np.eye(3), case]
    assert [
        (found.status, found.reason, found.frame) for found in msljax.detect_all(model, inputs)
    ] == [
        ("error", "missing", None),
        ("error", "wrong_dimension", None),
        ("ok", "", 0),
        ("absent", "blank", 1),
        ("error", "wrong_unit", None),
        ("error", "invalid_input", None),
        ("ok", "", None),
    ]
    with pytest.raises(InputError, match="`spacing=`"):
        msljax.detect(model, in_pixels)
    with pytest.raises(InputError, match="from_pixels"):
        msljax.detect(model, case.image.voxels)


def test_xla_still_knows_each_option():
    assert accepted_options() == LIGHT_CPU_OPTIONS
