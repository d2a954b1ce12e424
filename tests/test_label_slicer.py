"""Labels in the coordinates of Slicer and ITK, and detections on their way through Slicer."""

import json

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
from dicom_files import dataset, item, save
from helpers import assert_same_pose, random_poses, rows
from label_files import label_one, nifti, picture
from pydicom import uid

import msljax
from msljax import Pose
from msljax.cli.main import main
from msljax.io.labels.markups import as_slicer_places, markups_text

SHAPE = np.zeros((80, 60), np.uint8)
SHAPE[15:55, 9:27] = 255


def shown_box(image):
    """The centre and the size of the bright block, in the image's world."""
    indices = np.argwhere(image.voxels > image.voxels.max() / 2)
    return image.to_world(indices.mean(0)), (np.ptp(indices, axis=0) + 1) * image.spacing


def assert_slicer_agrees(folder, path, in_slicer):
    """Checks an ROI and a cropped segmentation on the block as ITK holds it, and our own ROI."""
    image = msljax.read_image(path)
    center, size = shown_box(image)
    indices = np.argwhere(sitk.GetArrayFromImage(in_slicer).T > 127)
    lps = in_slicer.TransformContinuousIndexToPhysicalPoint(indices.mean(0).tolist())
    sides = (np.ptp(indices, axis=0) + 1) * in_slicer.GetSpacing()
    roi = {"type": "ROI", "center": lps, "size": sides.tolist()}
    roi["orientation"] = in_slicer.GetDirection()
    (folder / "labels").mkdir()
    (markups := folder / "labels/a.mrk.json").write_text(json.dumps({"markups": [roi]}))
    corners = label_one(folder).pose.corners()
    np.testing.assert_allclose([corners.mean(0), np.ptp(corners, axis=0)], [center, size], 0, 1e-4)

    markups.unlink()
    sitk.WriteImage(in_slicer[10:70, 5:55] > 127, folder / "labels/a.seg.nrrd")
    pose = Pose(center, np.eye(image.dim), size)
    assert_same_pose(label_one(folder).pose, pose, atol=1e-4)

    text = markups_text(as_slicer_places(image, path), pose, {})
    np.testing.assert_allclose(json.loads(text)["markups"][0]["center"], lps, atol=1e-4)


def region(step, kind=1):
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    steps = {"PhysicalDeltaX": step, "PhysicalDeltaY": 2 * step}
    return item(RegionSpatialFormat=kind, RegionDataType=kind, **units, **steps)


XRAY, CAPTURE = uid.DigitalXRayImageStorageForPresentation, uid.SecondaryCaptureImageStorage
ULTRASOUND, REGIONS = uid.UltrasoundImageStorage, "SequenceOfUltrasoundRegions"
PLACED = {"ImagePositionPatient": [5, 6, 7], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("kind", "fields", "calibration"),
    [
        (XRAY, {"ImagerPixelSpacing": [0.2, 0.3]}, None),
        (XRAY, {"ImagerPixelSpacing": [0.2, 0.3], "PixelSpacing": [0.1, 0.15]}, None),
        (XRAY, {"PixelSpacing": [0.2, 0.3]}, None),
        (XRAY, {"ImagerPixelSpacing": [0.2, 0.3], "PixelSpacing": [0.1, 0.15], **PLACED}, None),
        (uid.MRImageStorage, {"PixelSpacing": [0.2, 0.3], **PLACED}, None),
        (CAPTURE, {"PixelSpacing": [0.2, 0.3]}, None),
        (CAPTURE, {"NominalScannedPixelSpacing": [0.2, 0.3]}, None),
        (CAPTURE, {}, None),
        (ULTRASOUND, {REGIONS: [region(0.01)]}, (0.1, 0.2, 1)),
        (ULTRASOUND, {REGIONS: [region(0.01), region(0.03, 3)]}, None),
    ],
)
def test_labels_on_a_flat_dicom_lie_where_slicer_shows_them(tmp_path, kind, fields, calibration):
    path = save(dataset(SHAPE.T, SOPClassUID=kind, **fields), tmp_path / "images/a.dcm")
    in_slicer = sitk.ReadImage(path)
    if calibration:  # Slicer's own, after ITK has read the file
        in_slicer.SetSpacing(calibration)
    assert_slicer_agrees(tmp_path, path, in_slicer)


@pytest.mark.filterwarnings("ignore:.*qform and sform differ")
@pytest.mark.parametrize("codes", [(1, 2), (1, 1), (0, 0)])
def test_labels_on_a_nifti_lie_on_the_form_that_slicer_takes(tmp_path, codes):
    scan = nibabel.Nifti1Image(np.pad(SHAPE[..., None].repeat(3, 2), 1), None)
    scan.set_qform(np.diag([1, 2, 3, 1]), codes[0])
    scan.set_sform([[-1, 0, 0, 30], [0, 2, 0, 7], [0, 0, 3, 0], [0, 0, 0, 1]], codes[1])
    (tmp_path / "images").mkdir()
    nibabel.save(scan, path := tmp_path / "images/a.nii")
    assert_slicer_agrees(tmp_path, path, sitk.ReadImage(path))


def turned(path, orientation, voxels=SHAPE):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    picture(path, voxels, exif=tags)
    return path


@pytest.mark.filterwarnings("ignore:images with an EXIF rotation")
@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_labels_on_a_turned_picture_lie_on_the_pixels_that_slicer_showed(
    tmp_path, suffix, orientation
):
    path = turned(tmp_path / f"images/a.{suffix}", orientation)
    flat = sitk.ReadImage(path)
    if flat.GetNumberOfComponentsPerPixel() > 1:
        flat = sitk.VectorIndexSelectionCast(flat, 0)
    assert_slicer_agrees(tmp_path, path, sitk.JoinSeries([flat]))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_without_its_images_exif_rotation_is_warned_of(tmp_path, orientation):
    image = msljax.read_image(turned(tmp_path / "images/a.jpg", orientation))
    turned(tmp_path / "labels/a.png", orientation)
    np.testing.assert_allclose(label_one(tmp_path).pose.center, shown_box(image)[0])
    picture(tmp_path / "labels/a.png", SHAPE)
    with pytest.warns(UserWarning, match=r"EXIF rotation \(1, such as .*a.jpg\)") as warned:
        center = label_one(tmp_path).pose.center
    # Only a sideways picture's shape tells on which pixels the mask was drawn.
    assert ("have been turned" in str(warned[0].message)) == (orientation == 6)
    np.testing.assert_allclose(center, shown_box(image)[0] if orientation == 6 else [34.5, 17.5])


def saved_by_slicer(roi):
    """In RAS, rounded, and without the fields that the schema lacks."""
    signs = np.array([-1, -1, 1])
    axes = np.reshape(roi["orientation"], (3, 3)) * signs[:, None]
    center = (roi["center"] * signs).round(5).tolist()
    point = {"position": center, "description": roi["controlPoints"][0]["description"]}
    fields = {"center": center, "orientation": axes.round(7).ravel().tolist(), "size": roi["size"]}
    return {"type": "ROI", "coordinateSystem": "RAS", "controlPoints": [point], **fields}


def test_a_box_stays_under_review_until_it_is_corrected_or_accepted(tmp_path, rng, dim, capsys):
    edits = {
        "untouched": lambda roi: roi,
        "saved": saved_by_slicer,
        "moved": lambda roi: roi | {"center": np.add(roi["center"], 0.1).tolist()},
        "resized": lambda roi: roi | {"size": np.add(roi["size"], 0.1).tolist()},
        "reversed": lambda roi: roi | {"orientation": np.negative(roi["orientation"]).tolist()},
        "accepted": lambda roi: roi | {"controlPoints": [{"position": roi["center"]}]},
    }
    (tmp_path / "labels").mkdir()
    for name, edit in edits.items():
        nifti(path := tmp_path / f"images/{name}.nii", np.ones((4, 5, 6)[:dim], np.uint8))
        view, pose = as_slicer_places(msljax.read_image(path), path), random_poses(rng, 1, dim)[0]
        file = json.loads(markups_text(view, pose, {}, status="review", reason="low_confidence"))
        file["markups"] = [edit(file["markups"][0])]
        (tmp_path / f"labels/{name}.mrk.json").write_text(json.dumps(file))
    folders = [str(tmp_path / name) for name in ("images", "labels")]
    assert main(["label", *folders, f"--output={tmp_path / 'cases.csv'}"]) == 0
    assert "still `review`: 2." in capsys.readouterr().err
    assert {row["image"]: row["status"] for row in rows(tmp_path / "cases.csv")} == {
        f"images/{name}.nii": "review" if name in ("untouched", "saved") else "" for name in edits
    }


@pytest.mark.parametrize("undirected", [False, True])
def test_an_undirected_box_stays_undirected(tmp_path, undirected):
    picture(path := tmp_path / "images/a.png", SHAPE)
    view = as_slicer_places(msljax.read_image(path), path)
    text = markups_text(view, Pose([30, 20], np.eye(2), [40, 18]), {}, undirected=undirected)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.mrk.json").write_text(text)
    assert label_one(tmp_path).undirected == undirected


@pytest.mark.parametrize("status", ["ok", "review"])
@pytest.mark.parametrize("name", ["a", "a_0000"])  # the second is more exact than its mask's
def test_a_mask_beats_a_detection_until_that_is_edited(tmp_path, status, name):
    picture(path := tmp_path / f"images/{name}.png", SHAPE)
    view, points = as_slicer_places(msljax.read_image(path), path), {"tip": [5, 6], "base": [7, 8]}
    text = markups_text(view, Pose([30, 20], np.eye(2), [9, 8]), points, status=status)
    (tmp_path / "labels").mkdir()
    (markups := tmp_path / f"labels/{name}.mrk.json").write_text(text)
    case = label_one(tmp_path)
    assert (case.status, set(case.landmarks)) == ("" if status == "ok" else status, set(points))

    picture(tmp_path / "labels/a.png", SHAPE)
    file = json.loads(text)
    file["markups"][1]["controlPoints"][0]["position"][0] += 1
    markups.write_text(json.dumps(file))
    case = label_one(tmp_path)
    assert_same_pose(case.pose, Pose([34.5, 17.5], np.eye(2), [40, 18]), atol=1e-6)
    assert (case.status, list(case.landmarks)) == ("", ["tip"])

    file["markups"][0]["size"][0] += 1
    markups.write_text(json.dumps(file))
    (case,) = msljax.label(tmp_path / "images", tmp_path / "labels").cases
    assert (case.pose.size.tolist(), set(case.landmarks)) == ([10, 8], set(points))
