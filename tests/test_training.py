import dataclasses

import jax
import numpy as np
import pytest
from conftest import QUICK
from helpers import STORED
from lowering import lowering_each_program

import msljax
from msljax import Case, Image, InputError, Pose
from msljax.imaging import GridPlan, prepare, work_origin
from msljax.methods import Fingerprint
from msljax.stages import Symmetry
from msljax.workflows.labels.label_set import held_out, usable_labels
from msljax.workflows.phantoms import phantoms
from msljax.workflows.training import shards as training_grids


def test_a_model_finds_unseen_phantoms(model, tables):
    cases = msljax.read_cases(tables / "test.csv")
    summary = msljax.evaluate(cases, msljax.detect_all(model, cases))
    assert summary["corner"]["median"] < 3  # the boxes are about 74 × 44 mm
    assert max(errors["median"] for errors in summary["landmarks"].values()) < 3
    assert (model.validation["cases"], model.options["trained_cases"]) == (8, 72)
    assert model.options["mirror_pairs"] == [["base_a", "base_b"]]


def test_the_marginal_stages_end_sparse(model):
    for name in ("scan", "position", "orientation", "scale"):
        points = len(model.stage(name).evaluator.points)
        assert points == model.settings[f"{name}.points"] < model.settings[f"{name}.side"] ** 2


class Stopped(Exception):  # noqa: N818
    pass


def test_a_resumed_run_with_the_same_seed_gives_the_same_model(
    masked_model, masked_cases, tmp_path
):
    model, reports = masked_model, []

    def train(progress, cases=masked_cases, **more):
        options = {"mirror": "y", "settings": QUICK, "checkpoints": tmp_path, "resume": True} | more
        return msljax.train(cases, progress=progress, **options)

    def stop_in_the_fourth_stage(progress):
        if progress.task == "scale stage":
            raise Stopped

    with pytest.raises(Stopped), pytest.warns(UserWarning, match="nothing to resume"):
        train(stop_in_the_fourth_stage)
    with pytest.raises(InputError, match=r"left 3 finished stages.*resume=True"):
        train(None, resume=False)
    with pytest.raises(InputError, match="other options"):
        train(None, mirror=None)
    with pytest.raises(InputError, match="other masks"):
        train(None, [*masked_cases[:-1], dataclasses.replace(masked_cases[-1], mask=None)])
    with lowering_each_program() as lowered, pytest.warns(UserWarning, match="too few"):
        again = train(reports.append)
    assert {"_take_steps", "draw_examples", "survivors_of", "_take_step", "_examples"} <= lowered
    for a, b in zip(*(jax.tree.leaves(m) for m in (model, again)), strict=True):
        np.testing.assert_array_equal(a, b)
    assert (again.validation, again.calibration) == (model.validation, model.calibration)
    stages = [report for report in reports if report.task.endswith("stage")]
    assert stages[-1].task == "boundary stage"
    stages = [report for report in stages if report.task != "boundary stage"]
    assert stages[0].task == "scale stage"
    assert [report.done for report in stages] == sorted(report.done for report in stages)
    assert stages[-1].done == pytest.approx(1)


def test_a_set_larger_than_memory_is_cached_and_read_in_equal_shards(monkeypatch, tmp_path):
    cases = phantoms(11)
    labels, plan = usable_labels(cases), GridPlan(1.6)
    fingerprint = Fingerprint(labels.pose, labels.landmarks, [], Symmetry(), False)
    monkeypatch.setattr(training_grids, "SHARD_VOXELS", 100_000)
    monkeypatch.setattr(training_grids, "_LEAST_IN_A_SHARD", 1)
    with training_grids.training_shards(
        cases, fingerprint, plan, lambda _: None, tmp_path
    ) as shards:
        assert np.shape(shards.members) == (3, 4)
        assert set(np.ravel(shards.members)) == set(range(11))
        for number, members in enumerate(shards.members):
            data = jax.device_get(shards.load(number))
            for place, case in enumerate(cases[n] for n in members):
                wanted = prepare(case.image, plan).voxels
                np.testing.assert_array_equal(
                    data.grid.voxels[data.grid.start[place, 0] :][: len(wanted)], wanted
                )
                np.testing.assert_allclose(
                    data.pose.center[place] + work_origin(case.image), case.pose.center, atol=1e-4
                )
    assert not list(tmp_path.iterdir())


def test_the_split_keeps_groups_and_frames_together():
    pose = Pose(np.zeros(2), np.eye(2), np.ones(2))
    # Neighbouring rows share a file or a group by turns, which chains them into sixes.
    cases = [
        Case(f"{n // 2}.nii", pose, frame=n % 2, group=f"{n // 6}-{(n % 6 + 1) // 2}")
        for n in range(60)
    ]
    splits = [held_out(usable_labels(cases), 0.2, seed).reshape(10, 6) for seed in range(5)]
    for held in splits:
        assert held.sum() == 12
        assert (held.all(1) == held.any(1)).all()
    assert len({held.tobytes() for held in splits}) > 1


def test_only_rows_that_are_ok_or_plain_labels_are_used():
    cases = phantoms(13)
    for n, change in enumerate(
        [{"status": "review"}, {"pose": None}, {"status": "ok", "landmarks": {}}]
    ):
        cases[n] = dataclasses.replace(cases[n], **change)
    labels = usable_labels(cases)
    assert (len(labels.cases), labels.skipped) == (11, 2)
    assert np.isnan(labels.landmarks).all((1, 2)).tolist() == [True] + [False] * 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.png"}, "gone.png: no such file"),
        ({"image": Image(np.ones((9, 9, 9)), np.eye(4))}, "the image is 3D"),
        ({"image": Image.from_pixels(np.eye(300))}, "no spacing"),
        ({"pose": Pose(np.full(2, 999), np.eye(2), np.ones(2))}, "outside the image"),
        ({"pose": Pose(np.ones(2), np.diag([1, -1]), np.ones(2))}, "determinant"),
        ({"pose": Pose(np.ones(3), np.eye(3), np.ones(3))}, "all 2D or all 3D"),
    ],
)
def test_a_bad_case_stops_training_before_it_starts(change, message):
    cases = phantoms(12)
    cases[5] = dataclasses.replace(cases[5], **change)
    with pytest.raises(InputError, match=message):
        msljax.train(cases)


def test_too_little_data_and_bad_options_are_refused():
    cases = phantoms(12)
    for given, options, message in [
        (cases[:5], {}, "at least 10 cases"),
        ([dataclasses.replace(case, group="one") for case in cases], {}, "`group` column"),
        ([*cases, cases[0]], {}, "more than once"),
        (cases, {"mirror": "z"}, "mirror="),
        (cases, {"method": "unet"}, "no method 'unet'"),
        (cases, {"method": msljax.load(STORED / "format3/auto_2d")}, "method=model.method"),
        (cases, {"seed": -1}, "seed"),
        (cases, {"settings": {"speed": 2}}, "unknown setting"),
    ]:
        with pytest.raises(InputError, match=message):
            msljax.train(given, **options)
