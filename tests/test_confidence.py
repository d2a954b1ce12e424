import numpy as np
import pytest

import msljax
from msljax import Image
from msljax.methods import Calibration
from msljax.workflows.detection import Answer, judged
from msljax.workflows.phantoms import phantoms
from msljax.workflows.runner import Outline


@pytest.fixture(scope="module")
def unseen():
    return phantoms(20, seed=7, max_turn_deg=40)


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
        ("review", "low_confidence"),
        ("review", "cut_off"),
    }


def test_a_box_that_the_edge_cuts_off_is_marked(model, unseen):
    for case in unseen:
        edge = int(case.image.to_voxel(case.pose.center)[0])
        half = Image(case.image.voxels[:edge], case.image.affine)
        assert msljax.detect(model, half).status == "review"
        sure = Answer(case.pose, np.zeros((3, 2)), np.array(model.calibration.usual))
        reasons = [judged(Outline.of(model), case, i, sure).reason for i in (case.image, half)]
        assert reasons == ["", "cut_off"]


def test_the_fit_recovers_a_known_chance_and_never_rewards_a_bad_sign(rng):
    is_right = rng.uniform(size=20_000) < 0.5
    evidence = rng.normal(size=(20_000, 2)) + np.outer(is_right, [2, -1])
    calibration = Calibration.fit(evidence, is_right, np.array([0.0, 0.2]))
    confidence = calibration.confidence(evidence)
    for low in (0.1, 0.4, 0.7):
        chosen = (low < confidence) & (confidence < low + 0.2)
        assert is_right[chosen].mean() == pytest.approx(confidence[chosen].mean(), abs=0.05)
    assert calibration.weights[1] == 0
    assert calibration.most_outside == pytest.approx(0.3)
