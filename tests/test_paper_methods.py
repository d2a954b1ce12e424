"""The papers' methods from end to end, made small."""

import jax
import numpy as np
import pytest
from lowering import default_precision_products, lowered, lowering_each_program
from quick_settings import SETTINGS

import msljax
from msljax import InputError
from msljax.geometry import corner_distance
from msljax.workflows.phantoms import phantoms
from msljax.workflows.training import calibrating
from msljax.workflows.training.train import train


def trained(method, programs, count=40, **options):
    """Every program of the training is also lowered for accelerators; these must be among them."""
    cases = phantoms(count, max_turn_deg=30)
    with lowering_each_program() as names, pytest.warns(UserWarning, match="held-out cases"):
        model = train(cases, method=method, mirror="y", settings=SETTINGS[method], **options)
    assert {"survivors_of", *programs} <= names
    return model


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setitem(calibrating._EXAMPLES, 2, 16)


@pytest.fixture(scope="module")
def unseen():
    return phantoms(9, seed=1, max_turn_deg=30)


def check(model, unseen, folder):
    """Finds the phantoms, comes back whole from its folder, and lowers for accelerators."""
    summary = msljax.evaluate(unseen, msljax.detect_all(model, unseen))
    assert summary["corner"]["median"] < 9  # the boxes are about 74 × 44 mm
    assert max(errors["median"] for errors in summary["landmarks"].values()) < 9

    msljax.save(model, folder / "model")
    both = [(m.detector, m.part_model) for m in (model, msljax.load(folder / "model"))]
    assert jax.tree.structure(both[0]) == jax.tree.structure(both[1])
    for a, b in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)

    text = lowered(model.search, model.grids(unseen[0].image), unseen[0].image.edges)
    assert bool(default_precision_products(text)) == (model.method == "msdl")  # its networks
    image = unseen[0].image
    if model.method == "msdl":
        assert "while" in lowered(lambda m, v: msljax.find(m, v, image.affine), model, image.voxels)
    else:
        with pytest.raises(InputError, match="raster"):
            msljax.find(model, image.voxels, image.affine)


def test_msl_with_parts(unseen, tmp_path):
    model = trained("msl", ["adaboost", "_values", "rank_boost"], 60, parts="base_a+base_b")
    check(model, unseen, tmp_path)
    counts = [model.options[f"{n}_cases"] for n in ("trained", "ranking")]
    assert counts == pytest.approx([42, 12], abs=1)
    assert len(model.part_model.ranker.alpha) == 25
    assert len(model.stage("scale").evaluator.features.point) == 48  # only the chosen features


def test_fsl(unseen, tmp_path):
    model = trained("fsl", ["adaboost", "_values"])
    check(model, unseen, tmp_path)
    assert [s.name for s in model.detector.stages] == ["coarse", "bootstrap", "fine1", "fine2"]


def test_msdl(unseen, tmp_path):
    model = trained("msdl", ["_take_steps", "_scores"])
    check(model, unseen, tmp_path)
    for stage in model.detector.stages:
        assert [len(part.evaluator.points) for part in (*stage.sieves, stage)] == [25, 60]

    stages = msljax.survivors(model, unseen[0].image)
    assert [found.factors.shape[1] for found in stages.values()] == [1, 2, 3]
    last = stages["scale"]
    np.testing.assert_allclose(last.factors.prod(1), jax.nn.sigmoid(last.history[:, -1]), rtol=1e-4)
    assert corner_distance(last.pose, unseen[0].pose).min() < 9  # in world coordinates


def test_parts_that_cannot_be_trained_are_refused_at_once():
    for options, message in [
        ({"parts": "tip"}, "apex, base_a, base_b"),
        ({"parts": "apex", "undirected": True}, "undirected="),
    ]:
        with pytest.raises(InputError, match=message):
            msljax.train(phantoms(12), **options)
