"""Crops and markups from `msljax detect`."""

import json
import shutil
import warnings

import nibabel
import numpy as np
import PIL.Image
import pytest
import tensorstore
from dicom_files import PATIENT, dataset, geometry, save
from helpers import random_rotations, rows

import msljax
from msljax.geometry import corner_distance
from msljax.io.naming import distinct_stems

pytestmark = pytest.mark.usefixtures("loads_at_once")


@pytest.fixture
def detect(run, model_folder):
    return lambda *words: run("detect", f"--model={model_folder}", "--spacing=1.6", *words)


@pytest.fixture
def scans(tables, tmp_path, rng):
    """Pictures with one base name, a DICOM slice, a blank one and a damaged one."""
    for number, name in enumerate(["a/x.png", "b/x.png", "b/y.png", "b/x.tif", "=1+1.png"]):
        (path := tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tables / f"test_0{number}.png", path)
    affine, pixels = np.eye(4), msljax.read_image(tables / "test_05.png").voxels.T
    affine[:3] = np.c_[1.6 * random_rotations(rng, 1, 3)[0], [10, 20, 30]]
    save(dataset(pixels, **geometry(affine), PatientID="4711"), tmp_path / "scans/slice")
    save(dataset(0 * pixels, SeriesInstanceUID="1.5"), tmp_path / "scans/blank")
    (tmp_path / "scans/bad.png").write_text("?")
    return tmp_path / "scans"


def test_crops_and_markups_lie_on_their_sources_and_read_back(detect, scans, tmp_path):
    words = "scans", "--output=out/found.csv", "--crops=crops", "--slicer=marks", "--crop_margin=4"
    assert detect(*words)[0] == 1
    found = [case for case in msljax.read_cases("out/found.csv") if case.pose is not None]
    assert len({case.columns["crop"].lower() for case in found}) == len(found) == 6
    assert rows(tmp_path / "out/found.csv")[1]["crop"] == "../crops/a/x.nii.gz"
    for case in found:
        image = msljax.read_image(case.image, spacing=1.6)
        file, wanted = nibabel.load(case.columns["crop"]), msljax.crop(image, case.pose, margin=4)
        np.testing.assert_allclose(file.get_fdata()[..., 0], wanted.voxels, atol=0.01)
        plane = np.eye(4) if image.plane is None else image.plane
        np.testing.assert_allclose(
            file.affine @ [3, 5, 0, 1], plane @ [*wanted.to_world([3, 5]), 0, 1], atol=1e-3
        )

    again = {
        case.image: case for case in msljax.label(scans, tmp_path / "marks", spacing=1.6).cases
    }
    for case in found:
        assert corner_distance(again[case.image].pose, case.pose) < 1e-3
        np.testing.assert_allclose(
            again[case.image].landmarks["apex"], case.landmarks["apex"], atol=1e-3
        )

    msljax.report("out/found.csv", "out/report.html")
    outputs = [
        f for folder in ("out", "marks") for f in (tmp_path / folder).rglob("*") if f.is_file()
    ]
    assert not any(PATIENT.encode() in file.read_bytes() for file in outputs)


def test_a_store_holds_each_rows_crop_and_nothing_else(detect, scans, tmp_path):
    words = "scans", "--output=found.csv", "--crops=crops.zarr", "--crop_shape=12,8"
    for more in ([], ["--overwrite"]):
        assert detect(*words, *more)[0] == 1
    crops, affine, row = (
        tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/crops.zarr/{name}/"})
        .result()
        .read()
        .result()
        for name in ("crops", "affine", "row")
    )
    for number, case in enumerate(msljax.read_cases("found.csv")):
        if case.pose is None:
            assert (case.columns["crop"], row[number]) == ("", -1)
            assert np.isnan(crops[number]).all() and np.isnan(affine[number]).all()
        else:
            wanted = msljax.crop(
                msljax.read_image(case.image, spacing=1.6), case.pose, shape=(12, 8)
            )
            assert int(case.columns["crop"]) == row[number] == number
            np.testing.assert_allclose(crops[number], wanted.voxels, atol=0.01)
            np.testing.assert_allclose(affine[number], wanted.affine, atol=1e-3)
    assert json.loads((tmp_path / "crops.zarr/zarr.json").read_text())["node_type"] == "group"
    assert not list(tmp_path.glob(".*partial"))


def test_resuming_keeps_corrections_and_other_runs_crops_and_restores_its_own(
    detect, scans, tmp_path
):
    words = "scans", "--output=found.csv", "--crops=scans/crops", "--slicer=marks", "--resume"
    detect(*words)
    (corrected := tmp_path / "marks/a/x.mrk.json").write_text("mine")
    (scans / "crops/a/x.nii.gz").unlink()
    with warnings.catch_warnings(action="always"):
        assert "are kept as they are: 1," in detect(*words)[2]
    assert (corrected.read_text(), (scans / "crops/a/x.nii.gz").exists()) == ("mine", True)

    PIL.Image.new("L", (9, 9)).save(scans / "a/x.png")
    with warnings.catch_warnings(action="always"):
        detect(*words[:-1], "--overwrite")
    assert corrected.read_text() == "mine" and not (scans / "crops/a/x.nii.gz").exists()

    words = "scans/b", "--crops=c.zarr", "--crop_shape=4"
    detect(*words, "--output=first.csv")
    shutil.rmtree("c.zarr")
    detect(*words, "--output=second.csv")
    assert "not empty" in detect(*words, "--output=first.csv", "--resume")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--crops=scans/a --overwrite", "is no crop"),
        ("--slicer=scans", "not empty"),
        ("--crops=c.zarr", "--crop_shape"),
        ("--crops=other.zarr --crop_shape=4 --overwrite", "no store of crops"),
        ("--crops=c --crop_shape=4,4,4", "1 or 2 numbers"),
        ("--crops=c --crop_spacing=x", "--crop_spacing"),
        ("--crop_margin=3", "need --crops"),
        ("--crops=c --crop_margin=nan", "margin is a number"),
        ("--crops=c --crop_spacing=1e30", "spacing is from"),
        ("--crops=c --crop_shape=100000", "smaller shape"),
        ("--crops=deep/new --slicer=scans", "not empty"),
    ],
)
def test_outputs_that_would_fail_or_destroy_are_refused_first(
    detect, scans, tmp_path, words, message
):
    (tmp_path / "other.zarr/data").mkdir(parents=True)
    before = sorted(tmp_path.rglob("*"))
    status, _, err = detect("scans", "--output=found.csv", *words.split())
    assert (status, message in err) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_2d_model_gets_a_row_for_each_slice_that_has_its_own_series(detect, tables, tmp_path):
    pixels = msljax.read_image(tables / "test_00.png").voxels.T
    study = {"StudyInstanceUID": "1.7", "FrameOfReferenceUID": "1.8"}
    for n in range(5):
        place = geometry(np.diag([1.6, 1.6, 8, 1]), n)
        made = dataset(pixels, **place, **study, SeriesInstanceUID=f"1.2.{n}")
        save(made, tmp_path / f"scans/{n}")
    assert detect("scans", "--output=found.csv")[0] == 0
    assert len(rows(tmp_path / "found.csv")) == 5


def test_outputs_of_the_longest_names_still_have_room_for_a_suffix(tmp_path):
    cases = [msljax.Case(tmp_path / f"{'é' * 125}{last}.png") for last in "ab"]
    stems = distinct_stems(cases, tmp_path)
    for stem in stems:
        (tmp_path / f"{stem}.mrk.json").touch(exist_ok=False)
