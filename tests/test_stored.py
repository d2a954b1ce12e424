"""What released versions wrote still opens, with the same answers."""

import numpy as np
import pytest
import tensorstore
from helpers import STORED

import msljax
from msljax.io.crop_store import store_attributes
from msljax.workflows.phantoms import phantoms

MODELS = sorted(str(file.parent.relative_to(STORED)) for file in STORED.glob("*/*/model.json"))


def test_every_method_of_every_format_is_here():
    assert [sum(name.startswith(f"format{n}") for name in MODELS) for n in (1, 2, 3)] == [3, 5, 6]


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_gives_its_stored_answers(name):
    model, answers = msljax.load(STORED / name), msljax.read_cases(STORED / f"{name}.csv")
    assert len(answers) == 5 - model.dim
    for then in answers:
        now = msljax.detect(model, then)
        np.testing.assert_allclose(now.pose.corners(), then.pose.corners(), atol=0.02)
        assert list(now.landmarks) == list(then.landmarks)
        for landmark, point in then.landmarks.items():
            np.testing.assert_allclose(now.landmarks[landmark], point, atol=0.02)
        assert now.confidence == pytest.approx(then.confidence, abs=2e-3)
        assert (now.status, now.unit) == (then.status, then.unit)


def test_a_stored_table_of_labels_reads_whole():
    cases = msljax.read_cases(STORED / "format3/labels.csv")
    assert [case.image.name for case in cases] == ["plain.png", "floats.tif"]
    for case, made in zip(cases, phantoms(2), strict=True):
        assert (case.group, case.spacing, case.columns["Site"]) == ("007", 1.6, "=north, east")
        assert case.mask == case.image
        np.testing.assert_allclose(case.pose.corners(), made.pose.corners(), atol=1e-4)
        np.testing.assert_allclose(case.landmarks["apex"], made.landmarks["apex"], atol=1e-5)


def test_a_stored_crop_store_holds_the_crops_of_its_table():
    store = STORED / "format3/crops.zarr"
    assert store_attributes(store)["unit"] == "mm"
    specs = [
        {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{store / name}/"}}
        for name in ("crops", "affine", "row")
    ]
    crops, affines, numbers = (tensorstore.open(spec).result().read().result() for spec in specs)
    assert numbers.tolist() == [0, 1]
    for found in msljax.read_cases(STORED / "format3/cropped.csv"):
        entry = int(found.columns["crop"])
        crop = msljax.crop(msljax.read_image(found.image), found.pose, shape=8)
        np.testing.assert_allclose(crops[entry], crop.voxels, atol=0.05)
        np.testing.assert_allclose(affines[entry], crop.affine, atol=1e-3)
