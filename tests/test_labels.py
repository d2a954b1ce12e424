"""From label files to a case table."""

import json

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
from dicom_files import dataset, geometry, save
from helpers import assert_same_pose, itk_image, oblique_affine, random_poses, random_rotations
from label_files import nifti, picture

import msljax
from msljax import Image, Pose
from msljax.cli.main import main
from msljax.geometry import corner_distance, relabelled_like, rotations, stack
from msljax.io.labels.markups import as_slicer_places, markups_text


@pytest.fixture
def folders(tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    return tmp_path / "images", tmp_path / "labels"


def block(shape=(40, 30), dtype=np.uint8):
    """At a spacing of 2, a box of 40 × 16 about (39, 27)."""
    voxels = np.zeros(shape, dtype)
    voxels[10:30, 10:18] = 1
    return voxels


BLOCK = Pose([39, 27], np.eye(2), [40, 16])


def test_masks_however_they_were_saved_give_one_box(folders):
    images, labels = folders
    speck, palette = block(), PIL.Image.fromarray(block().T * 3, "P")
    speck[1, 1] = 1
    palette.putpalette([255, 255, 255] * 3 + [0, 0, 0])  # black on white
    palette.save(labels / "palette.png")
    PIL.Image.fromarray(np.dstack([255 + 0 * block().T, 255 * block().T])).save(
        labels / "alpha.png"
    )
    picture(labels / "white.png", 255 * block())
    picture(labels / "speck.png", speck)
    picture(labels / "lossy.jpg", 255 * block())
    picture(labels / "float.tif", block(dtype=np.float32) * 0.99999 + 1e-6)
    picture(labels / "finer.png", block().repeat(3, 0).repeat(3, 1))
    nifti(labels / "volume.nii.gz", block()[..., None], np.eye(4))
    for path in labels.iterdir():
        picture(images / f"{path.name.split('.')[0]}.png", block())
    made = msljax.label(images, labels, spacing=2)
    assert (len(made.cases), made.problems) == (8, [])
    for case in made.cases:
        assert_same_pose(relabelled_like(case.pose, BLOCK), BLOCK, atol=1e-6)


def test_values_and_a_mask_on_its_own_grid(folders):
    images, labels = folders
    mask = np.zeros((20, 12, 9), np.int16)
    mask[2:10, 3:7, 1:4], mask[10:16, 3:7, 1:4], mask[2:4, 8:10, 5:8] = 2, 3, 1
    nifti(images / "p1/a_0000.nii.gz", np.ones((30, 30, 30), np.int16))
    nifti(images / "p1/a_0001.nii.gz", np.ones((30, 30, 30), np.int16))
    nifti(
        labels / "p1/a.nii.gz",
        mask.transpose(1, 0, 2),
        [[0, -1, 0, 25], [2, 0, 0, 4], [0, 0, 5, 0], [0, 0, 0, 1]],
    )
    made = msljax.label(images, labels, mask_values=[2, 3], axes="world", group_pattern=r"p(\d)")
    (case,) = made.cases
    assert_same_pose(case.pose, Pose([16.5, 13, 10], np.eye(3), [14, 8, 15]))
    assert (case.image.name, case.group, made.unlabelled) == ("a_0000.nii.gz", "1", [])
    (aimed,) = msljax.label(images, labels, mask_values=[2, 3], axes="2:3").cases
    np.testing.assert_allclose(aimed.pose.rotation[:, 0], [-1, 0, 0], atol=1e-9)


def test_layers_of_a_slicer_segmentation_are_never_frames(folders):
    images, labels = folders
    layers = np.zeros((9, 8, 7, 2), np.uint8)
    layers[1:5, 2:4, 2:4, 0], layers[3:8, 2:4, 2:4, 1] = 1, 1
    file = sitk.Compose([itk_image(Image(layers[..., n], np.diag([1, 2, 3, 1]))) for n in range(2)])
    for n, name in enumerate(["Left lung", "Tumour"]):
        for key, value in {"Name": name, "Layer": n, "LabelValue": 1}.items():
            file.SetMetaData(f"Segment{n}_{key}", str(value))
    sitk.WriteImage(file, labels / "a.seg.nrrd")
    nifti(images / "a.nii", layers[..., 0])
    with pytest.raises(msljax.InputError, match="no mask holds Tumor"):
        msljax.label(images, labels, mask_values=["Left lung", "Tumor"])
    for values, length in ([], 7), (["tumour"], 5):
        (case,) = msljax.label(images, labels, mask_values=values, axes="world").cases
        assert case.pose.size.tolist() == [length, 4, 6]
    assert (
        "it holds Left lung, Tumour" in msljax.label(images, labels, mask_values=["x"]).problems[0]
    )


def test_what_is_left_over_is_listed_and_the_rest_go_on(folders, tmp_path, capsys):
    images, labels = folders
    for name in ("good", "empty", "alone"):
        picture(images / f"{name}.png", block())
    for name, factor in {"good": 1, "empty": 0, "stray": 1, "cine_frame01": 1, "cine": 1}.items():
        picture(labels / f"{name}.png", block() * factor)
    nifti(images / "cine.nii", np.ones((40, 30, 1, 3), np.uint8), np.diag([2, 2, 8, 1]))
    words = ["label", str(images), str(labels), f"--output={tmp_path / 'cases.csv'}", "--spacing=2"]
    assert main(words) == 1
    said = capsys.readouterr().err
    assert all(
        part in said
        for part in (
            "alone.png",
            "empty.png: the mask is empty",
            "stray.png: no image",
            "cine.png: it labels one frame",
        )
    )
    cases = msljax.read_cases(tmp_path / "cases.csv")
    assert [(c.image.name, c.frame, c.spacing) for c in cases] == [
        ("cine.nii", 1, None),
        ("good.png", None, 2),
    ]
    assert main(words) == 2  # the table is not replaced unasked


def test_axes_agree_across_shapes_that_lie_in_every_way(folders, rng, dim):
    """An L with arms of nearly one length: its principal axes are no guide."""
    images, labels = folders
    turns = random_rotations(rng, 12, dim)
    points = np.moveaxis(np.indices((44,) * dim), 0, -1) - 21.5
    for number, turn in enumerate(turns):
        own = points @ turn / rng.uniform(0.9, 1.1, dim)
        is_in = (abs(own) < [12, 12, 6][:dim]).all(-1) & ((own[..., 0] < -2) | (own[..., 1] < -8))
        is_in &= (own[..., -1] < 0) | (own[..., 0] < 0) | (dim == 2)
        if number == 11:
            is_in = np.linalg.norm(points, axis=-1) < 12
        for folder in folders:
            nifti(folder / f"{number:02}.nii", is_in.astype(np.uint8), np.eye(4))
    made = msljax.label(images, labels)
    relative = turns[:11].swapaxes(1, 2) @ stack([case.pose for case in made.cases[:11]]).rotation
    assert np.degrees(rotations.angle_between(relative, rotations.mean(relative))).max() < 20
    assert made.cases[11] in made.doubtful
    assert len(made.doubtful) <= 2


def roi(pose, system, **changes):
    signs = np.array([-1, -1, 1] if system == "LPS" else [1, 1, 1])
    center, orientation = pose.center * signs, pose.rotation * signs[:, None]
    entry = {"type": "ROI", "coordinateSystem": system, "size": pose.size.tolist()}
    entry |= {
        "orientation": orientation.ravel().tolist(),
        "controlPoints": [{"position": center.tolist()}],
    }
    return json.dumps({"markups": [entry | changes]})


@pytest.mark.parametrize(
    ("system", "code"), [("LPS", "LPS"), ("LPS", "1"), ("RAS", "RAS"), ("RAS", "0")]
)
def test_slicer_rois_and_points_in_either_system(folders, rng, system, code):
    images, labels = folders
    pose, sign = random_poses(rng, 1, 3)[0], -1 if system == "LPS" else 1
    nifti(images / "a.nii", np.ones((4, 4, 4), np.uint8))
    (labels / "a.mrk.json").write_text(roi(pose, system))
    rows = [
        f'1,{sign},{2 * sign},3,0,0,0,1,1,1,0,"tip, left",,,2,0',
        "2,0,0,0,0,0,0,1,1,1,0,unset,,,0,0",
    ]
    (labels / "a.fcsv").write_text("\n".join([f"# CoordinateSystem = {code}", *rows]))
    (case,) = msljax.label(images, labels).cases
    assert_same_pose(case.pose, pose)
    assert {name: point.tolist() for name, point in case.landmarks.items()} == {
        "tip, left": [1, 2, 3]
    }


def test_points_alone_need_a_box_and_undefined_ones_are_skipped(folders):
    images, labels = folders
    points = [
        {"label": "tip", "position": [1, 2, 3]},
        {"label": "x", "position": "", "positionStatus": "undefined"},
    ]
    for name in "ab":
        nifti(images / f"{name}.nii", np.ones((4, 4, 4), np.uint8))
        (labels / f"{name}.mrk.json").write_text(
            json.dumps({"markups": [{"type": "Fiducial", "controlPoints": points}]})
        )
    nifti(labels / "b.nii", np.ones((4, 4, 4), np.uint8))
    made = msljax.label(images, labels)
    assert "a.mrk.json: a box is needed" in made.problems[0]
    assert {name: point.tolist() for name, point in made.cases[0].landmarks.items()} == {
        "tip": [-1, -2, 3]
    }


@pytest.mark.parametrize("kind", ["volume", "slice", "picture", "dpi"])
def test_markups_read_back_to_the_same_box(folders, rng, kind):
    images, labels = folders
    affine, spacing = oblique_affine(rng, 3), (0.5, 2)
    affine[:3, :3] = random_rotations(rng, 1, 3)[0] * [0.5, 2, 3]
    if kind == "volume":
        nifti(path := images / "a.nii", np.ones((4, 5, 6), np.uint8), affine)
    elif kind == "slice":
        path = save(dataset(block(), **geometry(affine)), images / "a.dcm")
    elif kind == "dpi":
        PIL.Image.fromarray(block().T).save(path := images / "a.jpg", dpi=(254, 254))
    else:
        picture(path := images / "a.png", block())
    image = as_slicer_places(msljax.read_image(path, spacing=spacing), path)
    pose = random_poses(rng, 1, image.dim)[0]
    (labels / "a.mrk.json").write_text(
        text := markups_text(image, pose, {"tip": pose.corners()[1]})
    )
    (case,) = msljax.label(images, labels, spacing=spacing).cases
    assert_same_pose(case.pose, pose, atol=1e-5)
    np.testing.assert_allclose(case.landmarks["tip"], pose.corners()[1], atol=1e-5)

    box = json.loads(text)["markups"][0]
    patient = pose.center if kind == "volume" else (affine @ [*pose.center / spacing, 0, 1])[:3]
    pixel = {"picture": 1, "dpi": 0.1}.get(kind)
    wanted = [*pose.center / spacing * pixel, 0] if pixel else patient * [-1, -1, 1]
    np.testing.assert_allclose(box["center"], wanted, atol=1e-4)
    assert np.linalg.det(np.reshape(box["orientation"], (3, 3))) == pytest.approx(1)


def test_yolo_and_dota_give_the_same_unclipped_box(folders):
    images = folders[0]
    pose = Pose([70, 10], rotations.from_vector(np.radians([179])), [50, 20])
    pixels = pose.corners()[[0, 1, 3, 2]] / 2 + 0.5
    assert pixels[:, 0].max() > 40
    texts = {
        "yolo": "1 " + " ".join(map(str, (pixels / [40, 30]).ravel())) + "\r\n0" + " 0.1 0.2" * 4,
        "dota": "imagesource:none\ngsd:1\n"
        + " ".join(map(str, np.roll(pixels, 1, 0)[::-1].ravel()))
        + " heart 0",
    }
    for name, text in texts.items():
        picture(images / f"{name}.png", block())
        (images / f"{name}.txt").write_text(text)
    made = msljax.label(images, images, spacing=2, mask_values=[1, "heart"])
    assert (len(made.cases), made.undirected) == (2, True)
    for case in made.cases:
        assert case.undirected
        assert corner_distance(relabelled_like(case.pose, pose), pose) < 1e-6
    assert "yolo.txt" in msljax.label(images, images).problems[0]


def test_a_yolo_file_without_the_box_says_that_the_object_is_absent(folders, tmp_path):
    images, labels = folders
    box = " 0.2 0.2 0.8 0.2 0.8 0.5 0.2 0.5\n"
    for name, text in {"a": "1" + box, "b": "", "c": "\r\n", "d": "0" + box}.items():
        picture(images / f"{name}.png", block())
        (labels / f"{name}.txt").write_text(text)
    table = tmp_path / "cases.csv"
    assert main(["label", str(images), str(labels), f"--output={table}", "--mask_values=1"]) == 0
    assert [(c.status, c.pose is None, c.undirected) for c in msljax.read_cases(table)] == [
        ("", False, True),
        *[("absent", True, False)] * 3,
    ]
    with pytest.raises(msljax.InputError, match="no label holds 7"):
        msljax.label(images, labels, mask_values=[7])
