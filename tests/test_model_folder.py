import dataclasses
import json
import os
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint
import pytest

import msljax
from msljax import InputError
from msljax.imaging import sample
from msljax.io.models.checkpoints import checkpoints_in
from msljax.methods import Auto


@pytest.fixture
def copy(model_folder, tmp_path):
    return Path(shutil.copytree(model_folder, tmp_path / "copy"))


def test_a_model_comes_back_whole(model, copy):
    loaded = msljax.load(copy)
    assert jax.tree.structure(loaded.detector) == jax.tree.structure(model.detector)
    for a, b in zip(*(jax.tree.leaves(m.detector) for m in (loaded, model)), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
    for name in ("grid_plan", "landmark_names", "unit", "options", "validation", "calibration"):
        assert getattr(loaded, name) == getattr(model, name)


def test_a_model_holds_no_path_or_case_name(model_folder, tables):
    content = b"".join(file.read_bytes() for file in model_folder.rglob("*") if file.is_file())
    for secret in (tables.name, model_folder.parent.name, "train_0"):
        assert secret.encode() not in content


def test_a_flipped_bit_or_a_missing_file_is_noticed_anywhere(copy):
    for file in [file for file in copy.rglob("*") if file.is_file()]:
        content = bytearray(original := file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            msljax.load(copy)
        file.unlink()
        with pytest.raises(InputError, match=r"damaged|not a model"):
            msljax.load(copy)
        file.write_bytes(original)


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 99}, "upgrade msljax"), ({"unit": "px"}, "damaged")]
)
def test_a_newer_or_edited_manifest_is_refused(copy, change, message):
    manifest = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(manifest | change))
    with pytest.raises(InputError, match=message):
        msljax.load(copy)


def test_a_save_stopped_at_any_rename_leaves_a_whole_model(model, copy, monkeypatch):
    seeds = []

    def watched(move):
        def checked(source, target):
            seeds.append(msljax.load(copy).seed)  # what a kill at this moment would leave
            move(source, target)
            seeds.append(msljax.load(copy).seed)

        return checked

    monkeypatch.setattr(Path, "rename", watched(os.rename))
    monkeypatch.setattr(Path, "replace", watched(os.replace))
    msljax.save(
        dataclasses.replace(model, record=dataclasses.replace(model.record, seed=1)),
        copy,
        overwrite=True,
    )
    assert (seeds[0], seeds[-1]) == (0, 1)
    assert len(list(copy.iterdir())) == 2


def test_nothing_else_is_ever_replaced(model, copy, tmp_path):
    with pytest.raises(InputError, match="overwrite"):
        msljax.save(model, copy)
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(InputError, match="is not a model"):
        msljax.save(model, tmp_path, overwrite=True)


def test_a_loop_of_links_is_refused(model, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="loop of links"):
        msljax.save(model, tmp_path / "loop")


def test_own_code_needs_its_recipe_and_the_recipe_must_fit(model, tmp_path):
    class Trunk(nn.Module):
        width: int

        @nn.compact
        def __call__(self, samples):
            return nn.Dense(self.width)(samples)

    first, *rest = model.detector.stages
    network = dataclasses.replace(first.evaluator, trunk=Trunk(4)).initialised(jax.random.key(0))
    stages = (dataclasses.replace(first, evaluator=network), *rest)
    detector = dataclasses.replace(model.detector, stages=stages)
    msljax.save(dataclasses.replace(model, detector=detector), path := tmp_path / "own")

    loaded = msljax.load(path, method=Auto({"scan": {"trunk": Trunk(4)}}))
    assert loaded.stage("scan").evaluator.trunk == Trunk(4)
    with pytest.raises(InputError, match="method=recipe"):
        msljax.load(path)
    with pytest.raises(InputError, match="shapes"):
        msljax.load(path, method=Auto({"scan": {"trunk": Trunk(5)}}))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Biased:
    inner: object
    bias: np.ndarray
    gain: float = jax.tree.static(default=1.0)

    def __call__(self, grid, poses):
        evaluation = self.inner(grid, poses)
        return evaluation._replace(score=self.gain * evaluation.score + self.bias.sum())


class Shifts(NamedTuple):
    offsets: np.ndarray

    def count(self, grid, parents):
        return len(parents.center)

    def hypotheses(self, grid, parents, index):
        return dataclasses.replace(
            parents[index], center=parents.center[index] + self.offsets
        ), index


def test_the_arrays_of_an_own_evaluator_and_space_are_saved(model, tmp_path):
    *rest, last = model.detector.stages
    own = {
        "evaluator": Biased(last.evaluator, np.float32([1, 2])),
        "space": Shifts(np.float32([3, 4])),
    }
    detector = dataclasses.replace(model.detector, stages=(*rest, dataclasses.replace(last, **own)))
    msljax.save(dataclasses.replace(model, detector=detector), path := tmp_path / "own")

    blank = {"evaluator": Biased(None, None), "space": Shifts(None)}
    loaded = msljax.load(path, custom={"fine": blank})
    assert loaded.stage("fine").space.offsets.tolist() == [3, 4]
    for a, b in zip(*map(jax.tree.leaves, (loaded.detector, detector)), strict=True):
        np.testing.assert_array_equal(a, b)
    with pytest.raises(InputError, match="custom="):
        msljax.load(path)
    with pytest.raises(InputError, match="fine stage was trained with other code"):
        msljax.load(path, custom={"fine": blank | {"evaluator": Biased(None, None, gain=2)}})


def reading(level):
    return lambda grid, poses, points: sample(grid, poses, points, level=level)


def test_a_changed_feature_function_does_not_resume_on_the_old_weights(model, tmp_path):
    def checkpoints(custom, **options):
        options = {"resume": True, "overwrite": False} | options
        return checkpoints_in(tmp_path, {"other cases": "the same"}, 2, custom, **options)

    stage = model.stage("scan")
    network = dataclasses.replace(stage.evaluator, features=reading(1))
    with checkpoints({"scan": {"features": reading(1)}}, resume=False) as saved:
        saved.add("object", dataclasses.replace(stage, evaluator=network))
    with checkpoints({"scan": {"features": reading(1)}}) as saved:
        assert [stage.name for stage in saved.finished("object")] == ["scan"]
    for changed in ({"scan": {"features": reading(3)}}, {}):
        with checkpoints(changed) as saved, pytest.raises(InputError, match="cannot be resumed"):
            saved.finished("object")


def test_ctrl_c_waits_for_the_checkpoint_that_is_being_written(
    model, tmp_path, monkeypatch, request
):
    save = orbax.checkpoint.StandardCheckpointer.save

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        save(*arguments)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    monkeypatch.setattr(orbax.checkpoint.StandardCheckpointer, "save", interrupted)
    run = tmp_path, {"other cases": "the same"}, 2, {}
    first = checkpoints_in(*run, resume=False, overwrite=False)
    with pytest.raises(KeyboardInterrupt), first as saved:
        saved.add("object", model.stage("scan"))
    again = checkpoints_in(*run, resume=False, overwrite=True)
    with pytest.warns(UserWarning, match="left 1 stages"), again as saved:
        assert len(saved.finished("object")) == 1
