"""Masks from `msljax detect`. The search is replaced, so that each mask is known exactly."""

import dataclasses
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tensorstore
from helpers import STORED, rows

import msljax
from msljax import Image, InputError, Pose
from msljax.imaging.structures import Structure
from msljax.io.crop_store import store_attributes
from msljax.workflows.cohort import recorder
from msljax.workflows.inference.detection import failed

pytestmark = pytest.mark.filterwarnings("always:masks that were edited")

STRUCTURES = Structure("cavity", 1), Structure("wall", 300)
BOX = Pose(np.array([9.0, 7]), np.array([[0.8, -0.6], [0.6, 0.8]]), np.array([30.0, 8]))
MODEL = STORED / "format3/auto_2d"


def mask_of(image):
    return dataclasses.replace(image, voxels=np.uint16([0, 1, 300])[image.voxels % 3])


class WithStructures:
    def __init__(self, model):
        self.model, self.structures = model, STRUCTURES

    def without_boundary(self):
        return self.model

    def __getattr__(self, name):
        return getattr(self.model, name)


def known_detections(model, search, cases, images):
    for case, image in zip(cases, images, strict=True):
        found = failed(model, case, InputError("it is blank", "blank"))
        if image.voxels.any():
            found = dataclasses.replace(found, pose=BOX, status="ok", reason="", message="")
        if image.voxels.any() and model.structures:
            measures = {"area_cavity_mm2": float((mask_of(image).voxels == 1).sum())}
            found = dataclasses.replace(
                found,
                mask=mask_of(image),
                measures=measures,
                structures=STRUCTURES,
                mask_values="cavity=1,wall=300",
            )
        yield found


@pytest.fixture(scope="module")
def stand_in():
    return WithStructures(msljax.load(MODEL))


@pytest.fixture
def detect(run, rng, monkeypatch, stand_in):
    """The folder `scans` holds two pictures, a blank one and a cine of two frames."""
    monkeypatch.setattr("msljax.workflows.cohort.run.model_in", lambda *_: stand_in)
    monkeypatch.setattr("msljax.workflows.inference.job.detections", known_detections)
    for name, highest in {"a": 99, "b": 99, "blank": 1}.items():
        pixels = rng.integers(0, highest, (10, 12))
        msljax.write_image(Image.from_pixels(pixels), f"scans/{name}.png")
    cine = rng.integers(0, 99, (12, 10, 1, 2), np.uint8)
    nibabel.save(nibabel.Nifti1Image(cine, np.diag([2, 2, 5, 1])), "scans/cine.nii")

    def detect(*words, output="found.csv"):
        return run(
            "detect", "scans", f"--model={MODEL}", "--spacing=2", f"--output={output}", *words
        )

    return detect


def mask_cells(table="found.csv"):
    return [row["mask"] for row in rows(Path(table))]


def test_each_box_gets_a_mask_that_the_table_names(detect, run, monkeypatch):
    add, carried = recorder.Recorder.add, []
    monkeypatch.setattr(
        recorder.Recorder, "add", lambda *own: carried.append(own[2].detection.mask) or add(*own)
    )
    for more in ([], ["--overwrite"]):  # the second search passes over the first one's masks
        assert detect("--masks=scans/masks", *more)[0] == 0
    names = "a.png", "b.png", None, "cine_frame0.nii.gz", "cine_frame1.nii.gz"
    assert mask_cells() == [f"scans/masks/{name}" if name else "" for name in names]
    for case in filter(lambda case: case.pose, msljax.read_cases("found.csv")):
        wanted = mask_of(msljax.read_image(case.image, frame=case.frame))
        np.testing.assert_array_equal(msljax.read_image(case.mask).voxels, wanted.voxels)
        assert case.mask_values == "cavity=1,wall=300"
    assert set(carried) == {None}
    assert "masks: in 4 rows" in run("info", "found.csv")[1]


def test_measures_need_no_masks_folder_and_go_with_boxes_only(detect):
    detect()
    row, image = rows(Path("found.csv"))[0], msljax.read_image("scans/a.png")
    assert (float(row["area_cavity_mm2"]), row.get("mask", "")) == (
        (image.voxels % 3 == 1).sum(),
        "",
    )
    assert "other options" in detect("--boxes_only", "--resume")[2]
    detect("--boxes_only", "--overwrite")
    assert "area_cavity_mm2" not in rows(Path("found.csv"))[0]


def test_drawn_and_corrected_masks_are_never_replaced_or_named_as_found(detect):
    Path("labels").mkdir()
    (drawn := Path("labels/a.png")).write_text("drawn")
    assert "not empty" in detect("--masks=labels")[2]
    assert "are kept as they are: 1," in detect("--masks=labels", "--overwrite")[2]
    (corrected := Path("labels/b.png")).write_text("corrected")
    msljax.write_image(Image.from_pixels([[0, 0]]), "scans/b.png", overwrite=True)
    assert "are kept as they are: 2," in detect("--masks=labels", "--overwrite")[2]
    assert mask_cells()[:4] == ["", "", "", "labels/cine_frame0.nii.gz"]

    detect("--masks=labels", "--overwrite", "--mask_format=seg.nrrd")
    assert (drawn.read_text(), corrected.read_text()) == ("drawn", "corrected")
    assert [*Path("labels").glob("cine_frame0*")] == [Path("labels/cine_frame0.seg.nrrd")]


def test_another_tables_masks_stop_the_run(detect):
    detect("--masks=masks")
    status, _, err = detect("--masks=masks", "--overwrite", output="other.csv")
    assert (status, "holds the masks of found.csv" in err) == (2, True)


def test_resuming_restores_lost_masks_and_keeps_corrected_ones(detect):
    words = "--masks=masks", "--crops=crops", "--resume"
    detect(*words)
    table = Path("found.csv").read_bytes()
    lost = {f: f.read_bytes() for f in map(Path, ("masks/a.png", "crops/cine_frame1.mask.nii.gz"))}
    for file in lost:
        file.unlink()
    Path("masks/b.png").write_text("corrected")
    assert "(3 were there already)" in detect(*words)[2]
    assert {file: file.read_bytes() for file in lost} == lost
    assert (Path("masks/b.png").read_text(), Path("found.csv").read_bytes()) == ("corrected", table)


def test_the_mask_is_cropped_with_its_image(detect):
    mask = mask_of(msljax.read_image("scans/a.png", spacing=2))
    wanted = msljax.crop(mask, BOX, shape=(12, 8), nearest=True).voxels
    detect("--crops=crops", "--crop_shape=12,8")
    cut, beside = nibabel.load("crops/a.mask.nii.gz"), nibabel.load("crops/a.nii.gz")
    np.testing.assert_array_equal(np.asarray(cut.dataobj)[..., 0], wanted, strict=True)
    np.testing.assert_array_equal(cut.affine, beside.affine)
    detect("--crops=crops", "--boxes_only", "--overwrite")
    assert not [*Path("crops").glob("*.mask.nii.gz")]

    detect("--crops=crops.zarr", "--crop_shape=12,8", "--overwrite")
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": "crops.zarr/masks/"}}
    masks = tensorstore.open(spec).result().read().result()
    np.testing.assert_array_equal(masks[0], wanted, strict=True)
    assert not masks[2].any()
    assert store_attributes(Path("crops.zarr"))["structures"] == {"cavity": 1, "wall": 300}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--masks=m --boxes_only", "--boxes_only makes no masks"),
        ("--mask_format=png", "--mask_format needs --masks"),
        ("--masks=m --mask_format=rtstruct", "one of nifti, png, seg.nrrd"),
        ("--masks=m --crops=m", "two folders"),
        ("--masks=m/n --crops=m", "two folders"),
        ("--masks=. --overwrite", "holds inputs"),
        ("--masks=scans/a.png", "is a file"),
        ("--crops=c", "both an image's crop and a mask's"),
    ],
)
def test_masks_that_cannot_be_written_are_refused_first(detect, tmp_path, words, message):
    shutil.copy("scans/a.png", "scans/a.mask.png")
    before = sorted(tmp_path.rglob("*"))
    status, _, err = detect(*words.split())
    assert (status, message in err, sorted(tmp_path.rglob("*"))) == (2, True, before)


def test_a_model_without_structures_has_no_masks_to_write(run):
    words = STORED / "images/plain.png", f"--model={MODEL}", "--output=found.csv", "--masks=m"
    status, _, err = run("detect", *words)
    assert (status, "finds boxes only" in err) == (2, True)
