import numpy as np
import pytest
from helpers import STORED

import msljax
from msljax import Image, Pose
from msljax.imaging import work_origin
from msljax.model import Answer, Calibration, SizeRange, doubt_about, share_outside
from msljax.workflows.phantoms import phantoms
from msljax.workflows.training.validation import pixel_warning, validation_warning


@pytest.fixture(scope="module")
def unseen():
    return phantoms(20, seed=7, max_turn_deg=40)


def reason_for(calibration, image, pose, features):
    confidence = calibration.confidence(features, pose.size, image.field_of_view)
    outside = share_outside(
        Pose(pose.center - work_origin(image), pose.rotation, pose.size), image.edges
    )
    doubt = doubt_about(calibration, image, Answer(pose, None, features, confidence, outside))
    return doubt.reason if doubt else ""


def test_the_object_is_ok_and_its_absence_is_not(model, unseen, rng):
    assert sum(found.status == "ok" for found in msljax.detect_all(model, unseen)) >= 17
    without = [Image.from_pixels(rng.uniform(size=(130, 150)), 1.6)]
    for case in unseen:
        image = case.image
        places = case.pose.to_box(
            image.to_world(np.moveaxis(np.indices(image.voxels.shape), 0, -1))
        )
        without.append(Image(np.where(abs(places).max(-1) < 0.6, 60, image.voxels), image.affine))
        without.append(Image(255 - image.voxels, image.affine))
    assert {(f.status, f.reason) for f in msljax.detect_all(model, without)} <= {
        ("review", reason) for reason in ("low_confidence", "cut_off", "unusual_size", "truncated")
    }


def test_a_box_that_the_edge_cuts_off_is_marked(model, unseen):
    for case in unseen:
        edge = int(case.image.to_voxel(case.pose.center)[0])
        half = Image(case.image.voxels[:edge], case.image.affine)
        assert msljax.detect(model, half).status == "review"
        usual = np.array(model.calibration.usual)
        reasons = [reason_for(model.calibration, i, case.pose, usual) for i in (case.image, half)]
        assert reasons == ["", "cut_off"]
        assert reason_for(model.calibration, half, case.pose, usual - 20) == "low_confidence"


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_wrong_spacing_is_never_ok(model, unseen, factor):
    found = [msljax.detect(model, Image.from_spacing(c.image.voxels, 1.6 * factor)) for c in unseen]
    assert {one.status for one in found} == {"review"}
    assert all("spacing" in one.message for one in found if one.reason != "cut_off")


def test_sizes_outside_the_training_range_name_their_cause(rng):
    sizes = np.array([110, 90, 80]) * np.exp(rng.normal(0, 0.1, (200, 3)))
    size_range = SizeRange.fit(sizes, np.c_[rng.uniform(300, 400, (200, 2)), sizes[:, 2]], False)
    calibration = Calibration((0.0,), (1.0,), 3.0, 0.1, 0.8, size_range=size_range)

    def reason(size, view):
        image = Image.from_spacing(np.ones((10, 10, 10)), tuple(np.divide(view, 10)))
        pose = Pose(image.to_world([4.5] * 3), np.eye(3), size)
        return reason_for(calibration, image, pose, np.zeros(1))

    assert reason([110, 90, 80], [350, 350, 80]) == ""
    assert reason([110, 90, 80], [140, 140, 90]) == ""  # cropped around the object
    assert reason([110, 90, 80], [500, 500, 1800]) == ""  # the whole body
    assert reason([110, 90, 40], [350, 350, 40]) == "truncated"
    assert reason([110, 90, 40], [350, 350, 200]) == "unusual_size"
    assert reason([220, 180, 160], [700, 700, 160]) == "unusual_size"
    assert reason([55, 45, 40], [175, 175, 40]) == "unusual_size"
    # This box is small but possible. With so small a field of view, a wrong spacing is likelier.
    assert reason([90, 74, 66], [350, 350, 66]) == ""
    assert reason([90, 74, 66], [260, 260, 66]) == "unusual_size"


def test_a_mirror_image_is_named_as_the_cause():
    stored = msljax.load(STORED / "format3/auto_3d")
    image = msljax.read_image(STORED / "images/plain.nii.gz")
    flipped = Image(image.voxels[::-1], image.affine)
    assert [msljax.detect(stored, one).reason for one in (image, flipped)] == ["", "mirrored"]


def test_a_model_that_misses_its_held_out_cases_is_not_sure_of_itself(rng):
    has_object = np.arange(400) < 200
    is_right = has_object & (rng.uniform(size=400) < 0.4)
    features = rng.normal(size=(400, 1)) + 8 * has_object[:, None]
    calibration = Calibration.fit(features, is_right, has_object, np.zeros(1))
    assert calibration.confidence(features, np.ones(2), np.ones(2)).max() < 0.5
    assert "in pixels" in validation_warning({"cases": 40, "misses": 24})
    assert validation_warning({"cases": 40, "misses": 2}) is None


def test_the_fit_recovers_a_known_chance_and_never_rewards_a_bad_sign(rng):
    is_right = rng.uniform(size=20_000) < 0.5
    features = rng.normal(size=(20_000, 2)) + np.outer(is_right, [2, -1])
    calibration = Calibration.fit(features, is_right, is_right, np.array([0.0, 0.2]))
    confidence = calibration.confidence(features, np.ones(2), np.ones(2))
    for low in (0.1, 0.4, 0.7):
        chosen = (low < confidence) & (confidence < low + 0.2)
        assert is_right[chosen].mean() == pytest.approx(confidence[chosen].mean(), abs=0.05)
    assert calibration.weights[1] == 0
    assert calibration.most_outside == pytest.approx(0.3)


@pytest.mark.parametrize("spacing", [0.8, 1.15])
def test_labels_in_pixels_beside_a_spacing_near_1_are_noticed(rng, spacing):
    def cases(centers):
        poses = (Pose(center, np.eye(2), np.full(2, 60.0)) for center in centers)
        return [msljax.Case("a.png", pose, spacing=spacing) for pose in poses]

    true, errors = rng.uniform(90, 160, (20, 2)), rng.normal(0, 1, (20, 2))
    errors[0] = 70  # a miss
    learned_offset = (true / spacing - true).mean(0)
    assert "in pixels" in pixel_warning(
        cases(true / spacing), cases(true + learned_offset + errors)
    )
    assert pixel_warning(cases(true), cases(true + errors)) is None
