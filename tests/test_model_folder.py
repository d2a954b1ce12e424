import dataclasses
import json
import os
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import msljax
from msljax import InputError
from msljax.io.images import image_of
from msljax.io.manifest import checksum
from msljax.methods import Auto
from msljax.workflows.detection import answer_for
from msljax.workflows.runner import runner_of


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
    msljax.save(dataclasses.replace(model, seed=1), copy, overwrite=True)
    assert (seeds[0], seeds[-1]) == (0, 1)
    assert len(list(copy.iterdir())) == 2


def test_nothing_else_is_ever_replaced(model, copy, tmp_path):
    with pytest.raises(InputError, match="overwrite"):
        msljax.save(model, copy)
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(InputError, match="is not a model"):
        msljax.save(model, tmp_path, overwrite=True)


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


def test_format_1_keeps_its_box_and_its_uncalibrated_confidence(model, copy, tables):
    manifest = json.loads((copy / "model.json").read_text()) | {"format_version": 1}
    for name in ("template", "calibration", "part_model"):
        del manifest[name]
    (copy / "model.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    case = msljax.read_cases(tables / "test.csv")[0]
    old, new = msljax.detect(msljax.load(copy), case), msljax.detect(model, case)
    np.testing.assert_allclose(old.pose.corners(), new.pose.corners(), atol=1e-3)
    score = answer_for(runner_of(model), image_of(case)).evidence[1]
    assert old.confidence == pytest.approx(1 / (1 + np.exp(-score)), abs=1e-4)


def test_format_2_keeps_its_single_search(model, copy):
    manifest = json.loads((copy / "model.json").read_text()) | {"format_version": 2}
    detector = manifest["detector"]
    del detector["looks"], detector["sure_score"], detector["stages"][0]["space"]["phase"]
    (copy / "model.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    expected = dataclasses.replace(model.detector, looks=1, sure_score=0.0)
    assert jax.tree.structure(msljax.load(copy).detector) == jax.tree.structure(expected)
