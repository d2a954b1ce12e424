import numpy as np
import pytest
from helpers import random_poses

from msljax import InputError, Pose
from msljax.geometry import rotations
from msljax.methods import Auto, planning
from msljax.methods.auto.search_plan import plan_search
from msljax.methods.auto.settings import STAGE_NAMES, AutoSettings
from msljax.methods.fingerprint import ImageStatistics, fingerprint_of
from msljax.methods.settings import as_text, flattened, overridden


def fingerprint(poses, views=None, darkest=0.0, places=None, **options):
    count, dim = poses.center.shape
    views = np.full((count, dim), 300.0) if views is None else views
    images = [ImageStatistics(view, darkest, np.array([darkest, 900])) for view in views]
    landmarks = poses.from_box(np.zeros((0, dim)) if places is None else np.array(places))
    options = {"undirected": False, "mirror": None, "any_rotation": False} | options
    return fingerprint_of(poses, landmarks, images, **options)


def test_only_ct_gets_one_window_for_all_images(rng):
    poses = random_poses(rng, 30, 3)
    for darkest, window in ((-1024.0, (-1024, 900)), (0.0, None)):
        seen = fingerprint(poses, darkest=darkest)
        assert Auto().grid_plan(seen, Auto().defaults(seen)).window == window


def test_the_resolution_follows_the_field_of_view_only_where_that_tells_the_size(rng):
    poses, zoom = random_poses(rng, 100, 2, sizes=(40, 50)), np.exp(rng.uniform(-1, 1, (100, 1)))
    views = zoom * [120, 90]
    zoomed = Pose(poses.center, poses.rotation, poses.size * zoom)
    assert planning.plan_grid(fingerprint(zoomed, views), 48, False).zoom_exponent > 0.9
    assert planning.plan_grid(fingerprint(poses, views), 48, False).zoom_exponent == 0


def test_boxes_that_never_tilt_are_searched_about_one_axis_only(rng):
    turns = rotations.from_vector(np.radians(rng.uniform(130, 230, (40, 1))) * [0, 0, 1])
    seen = fingerprint(Pose(np.zeros((40, 3)), turns, np.ones((40, 3))))
    tried, _ = planning.plan_rotations(planning.likely_rotations(seen), 0.3, 100)
    assert 3 <= len(tried) <= 7
    np.testing.assert_allclose(tried[:, 2, 2], 1)
    assert rotations.angle_between(turns[:, None], tried).min(1).max() < 0.31


def test_any_rotation_covers_orientations_that_no_case_has(rng, dim):
    upright = Pose(np.zeros((20, dim)), np.stack([np.eye(dim)] * 20), np.ones((20, dim)))
    likely = planning.likely_rotations(fingerprint(upright, any_rotation=True))
    tried, radius = planning.plan_rotations(likely, 0.35, 200)
    assert len(tried) <= 200
    others = random_poses(rng, 200, dim).rotation
    assert rotations.angle_between(others[:, None], tried).min(1).max() < 1.25 * radius


@pytest.mark.parametrize(("span_deg", "is_closed"), [(60, False), (250, True)])
def test_turns_that_cover_most_of_the_circle_are_searched_all_round(rng, span_deg, is_closed):
    turns = rotations.from_vector(np.radians(np.linspace(0, span_deg, 50))[:, None])
    seen = fingerprint(Pose(np.zeros((50, 2)), turns, rng.uniform(40, 50, (50, 2))))
    settings = Auto().defaults(seen)
    plans = plan_search(seen, settings, Auto().grid_plan(seen, settings))[1]
    tried = plans[STAGE_NAMES.index("orientation")].stage.space.rotations
    opposite = rotations.from_vector(np.radians([180 + span_deg / 2]))
    assert (rotations.angle_between(opposite, tried).min() < np.radians(19)) == is_closed


def test_mirror_pairs_come_from_mean_places(rng):
    places = [[-0.5, 0.3], [0.5, 0.05], [-0.45, -0.35]]
    assert fingerprint(random_poses(rng, 9, 2), places=places, mirror=1).symmetry.swaps == (2, 1, 0)


def test_undirected_labels_are_relabelled_alike(rng):
    upright = Pose(np.zeros((12, 2)), np.stack([np.eye(2)] * 12), np.tile([50.0, 30], (12, 1)))
    mixed = upright.relabellings()[np.arange(12), rng.integers(0, 4, 12)]
    seen = fingerprint(mixed, undirected=True)
    assert seen.symmetry.undirected
    assert np.ptp(seen.pose.rotation, axis=0).max() == 0
    np.testing.assert_array_equal(seen.pose.size, upright.size)


def test_landmarks_give_an_undirected_box_a_direction(rng):
    poses = random_poses(rng, 12, 2)
    mixed = poses.relabellings()[np.arange(12), rng.integers(0, 4, 12)]
    tips = poses.from_box(np.array([[0.5, 0.0]]))
    seen = fingerprint_of(mixed, tips, [], undirected=True, mirror=None, any_rotation=False)
    assert not seen.symmetry.undirected
    assert seen.box_landmarks.std(0).max() < 1e-9


def test_every_listed_setting_reads_back_from_text():
    listed = {name: as_text(value) for name, value in flattened(AutoSettings()).items()}
    assert overridden(AutoSettings(), listed) == AutoSettings()
    assert overridden(AutoSettings(), {"scale.widths": "8,4"}).scale.widths == (8, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"efort": 1}, "did you mean effort"),
        ({"effort": "much"}, "effort takes a number"),
        ({"effort": "nan"}, "effort takes a number"),
        ({"fine.keep": 0}, "from 1 to"),
        ({"fine.keep": 1.5}, "whole number"),
        ({"scale.level": 7}, "from 0 to 3"),
        ({"intensity": "ct"}, "one of relative, calibrated"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        overridden(AutoSettings(), change)


def test_cases_of_a_rare_size_are_drawn_more_often():
    weights = planning.rarity_weights(np.array([[50.0, 40]] * 30 + [[20.0, 16]]))
    assert weights.sum() == pytest.approx(1)
    assert weights[-1] == pytest.approx(5 * weights[0])
