"""Masks as users save them: soft, lossy, coloured, or on a grid of another program's."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
from dicom_files import dataset, save, write_series
from label_files import label_one, nifti, picture, refusal_of
from PIL import ImageFilter
from pydicom import uid
from scipy import ndimage

import msljax
from msljax.cli.main import main
from msljax.imaging.soft_masks import label_map

SHAPE = np.zeros((80, 60), bool)
SHAPE[15:55, 9:27] = True
CORNERS = [[14.5, 8.5], [54.5, 26.5]]
LEFT = SHAPE & (np.arange(80) < 35)[:, None]
LEFT_CORNERS = [[14.5, 8.5], [34.5, 26.5]]


def assert_corners(case, wanted, atol=1e-6):
    np.testing.assert_allclose(case.pose.corners()[[0, -1]], wanted, atol=atol)


def pillow(values):
    return PIL.Image.fromarray(np.asarray(values, np.uint8).swapaxes(0, 1))


def painted(background, colour, left=None):
    colours = np.where(SHAPE[..., None], colour, background)
    colours[LEFT] = colour if left is None else left
    return pillow(colours)


def blurred(mask, width=2):
    return mask.filter(ImageFilter.GaussianBlur(width))


def through_jpeg(mask, folder):
    mask.save(folder / "lossy.jpg")
    with PIL.Image.open(folder / "lossy.jpg") as lossy:
        return lossy.copy()


@pytest.fixture
def beside_picture(tmp_path):
    """Saves a mask for a picture of its own, and returns the folder of the two."""

    def put(mask, suffix="png"):
        picture(tmp_path / "images/a.png", SHAPE.astype(np.uint8))
        (tmp_path / "labels").mkdir(exist_ok=True)
        mask.save(tmp_path / f"labels/a.{suffix}")
        return tmp_path

    return put


SOFTENINGS = {
    "blurred": lambda mask, _: blurred(mask),
    "widely blurred": lambda mask, _: blurred(mask, 4),
    "bilinear": lambda mask, _: mask.resize((160, 120), PIL.Image.BILINEAR),
    "Lanczos": lambda mask, _: mask.resize((120, 90), PIL.Image.LANCZOS),
    "halved": lambda mask, _: mask.resize((40, 30), PIL.Image.BOX),
    "blurred and enlarged": lambda mask, _: blurred(mask).resize((160, 120), PIL.Image.NEAREST),
    "once a JPEG": through_jpeg,
    "RGB": lambda mask, _: blurred(mask).convert("RGB"),
    "palette": lambda mask, _: blurred(mask).convert("RGB").quantize(32),
    "opacity": lambda mask, _: PIL.Image.merge("LA", [mask.point(lambda _: 9), blurred(mask)]),
}


@pytest.mark.parametrize("peak", [255, 100])
@pytest.mark.parametrize("softening", SOFTENINGS)
def test_soft_edges_keep_the_box(beside_picture, tmp_path, softening, peak):
    folder = beside_picture(SOFTENINGS[softening](pillow(SHAPE * peak), tmp_path))
    assert_corners(label_one(folder), CORNERS, atol=1.001)


def test_the_grey_levels_of_an_edge_are_no_structures(beside_picture):
    folder = beside_picture(blurred(pillow(SHAPE * 255)))
    assert_corners(label_one(folder, mask_values=[255]), CORNERS)
    assert refusal_of(folder, mask_values=[2]).endswith("it holds 0, 255")


@pytest.mark.parametrize(("peak", "dtype"), [(255, np.uint8), (1000, np.int16), (1, np.float32)])
def test_a_blurred_volume_keeps_its_box(tmp_path, peak, dtype):
    mask = np.zeros((30, 26, 22))
    mask[8:22, 6:18, 5:15] = peak
    nifti(tmp_path / "images/a.nii", mask)
    nifti(tmp_path / "labels/a.nii", ndimage.gaussian_filter(mask, 1.2).astype(dtype))
    assert_corners(label_one(tmp_path), [[7.5, 11, 13.5], [21.5, 35, 43.5]])


def test_label_maps_of_many_or_thin_structures_stay_as_they_are():
    teeth = np.pad(np.arange(11, 43).reshape(16, 2).repeat(2, 0).repeat(9, 1), 3)
    organs = np.pad(np.kron(np.arange(1, 101).reshape(5, 5, 4), np.ones((3, 3, 2), int)), 2)
    in_body = np.pad(np.maximum(organs, 1), 1)
    one_slice = np.pad(teeth[..., None], 1)
    heart = np.pad(np.pad(np.full((6, 6), 2), 1, constant_values=1), 2)
    disc = np.pad(np.pad(np.full((8, 8), 255), 3, constant_values=128), 2)
    points = SHAPE * 100
    points[60:76:2, 40] = range(1, 9)
    for values in teeth, organs, in_body, one_slice, heart, disc, points:
        np.testing.assert_array_equal(label_map(values.astype(np.uint8)).values, values)
        np.testing.assert_array_equal(label_map(values * 0.99999).values, values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (0.6 * SHAPE - 0.2 * LEFT, "fractions with more than one level"),
        (ndimage.gaussian_filter(0.3 * SHAPE, 1), "fractions of at most 0.3"),
        (ndimage.zoom(3.0 * SHAPE - 2 * LEFT, 1.5, order=1), "fractions with more than one level"),
    ],
)
def test_fractions_without_a_clear_threshold_are_refused(beside_picture, values, cause):
    said = refusal_of(beside_picture(PIL.Image.fromarray(values.T.astype(np.float32)), "tif"))
    assert cause in said
    assert "threshold it" in said


def test_a_single_fraction_is_the_object(beside_picture):
    mask = PIL.Image.fromarray(SHAPE.T / np.float32(255))
    assert_corners(label_one(beside_picture(mask, "tif")), CORNERS)


@pytest.mark.parametrize(
    ("mask", "suffix", "cause"),
    [
        (pillow(255 * SHAPE - 155 * LEFT), "jpg", "lossy values with more than one level"),
        (pillow(225 * SHAPE + 30 * ndimage.binary_dilation(SHAPE, None, 4)), "jpg", "lossy"),
        (pillow(2 * SHAPE - LEFT), "jpg", "lossy compression"),
        (painted(0, (255, 0, 0), (0, 255, 0)), "jpg", "lossy colours"),
        (blurred(pillow(255 * SHAPE - 155 * LEFT), 1), "png", "soft edges"),
        (pillow(255 * ~SHAPE), "png", "fills the image"),
        (pillow(255 + 0 * SHAPE), "png", "fills the image"),
    ],
)
def test_masks_that_cannot_be_told_apart_are_refused(beside_picture, mask, suffix, cause):
    assert cause in refusal_of(beside_picture(mask, suffix))


@pytest.mark.parametrize(
    ("background", "colour"),
    [((20, 60, 220), (240, 40, 40)), (255, (0, 0, 0)), ((0, 130, 0), (255, 0, 0)), (0, (0, 0, 1))],
)
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_coloured_mask_on_any_background(beside_picture, background, colour, mode):
    mask = painted(background, colour).convert(mode, palette=PIL.Image.ADAPTIVE)
    assert_corners(label_one(beside_picture(mask)), CORNERS)


def test_a_lossy_mask_of_one_colour(beside_picture):
    folder = beside_picture(painted((20, 60, 220), (240, 40, 40)), "jpg")
    assert_corners(label_one(folder), CORNERS, atol=1.001)


def test_colours_of_equal_grey_are_values_of_their_own(beside_picture):
    folder = beside_picture(painted(0, (255, 0, 0), (0, 130, 0)))
    assert_corners(label_one(folder, mask_values=["#008200"]), LEFT_CORNERS)
    assert refusal_of(folder, mask_values=[76]).endswith("it holds #008200, #ff0000")
    folder = beside_picture(painted(0, (2, 2, 2), (1, 1, 1)))  # a label map, saved in colour
    assert_corners(label_one(folder, mask_values=[1]), LEFT_CORNERS)


@pytest.mark.filterwarnings("ignore:.*qform and sform differ")
@pytest.mark.parametrize("saved", ["itk.nii", "itk.nrrd", "crop.nii", "crop.seg.nrrd", "nibabel"])
@pytest.mark.parametrize("change", ["shifted", "flipped"])
def test_a_mask_lies_on_the_voxels_drawn_whichever_form_it_follows(tmp_path, saved, change):
    mask = np.zeros((24, 20, 16), np.uint8)
    mask[12:18, 4:14, 4:12] = 1
    qform, sform = np.diag([1, 2, 3, 1.0]), np.diag([1 if change == "shifted" else -1, 2, 3, 1.0])
    sform[0, 3] = 10 if change == "shifted" else 23
    scan = nibabel.Nifti1Image(mask, sform)
    scan.set_qform(qform, 1, update_affine=False)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    nibabel.save(scan, tmp_path / "images/a.nii")
    if saved == "nibabel":
        nibabel.save(nibabel.Nifti1Image(mask, sform).slicer[10:20], tmp_path / "labels/a.nii")
    else:
        drawn = sitk.ReadImage(tmp_path / "images/a.nii")
        kind, _, suffix = saved.partition(".")
        sitk.WriteImage(drawn[10:20] if kind == "crop" else drawn, tmp_path / f"labels/a.{suffix}")
    pose = label_one(tmp_path).pose
    np.testing.assert_allclose(pose.center, (sform @ [14.5, 8.5, 7.5, 1])[:3], atol=1e-4)
    np.testing.assert_allclose(pose.size, [6, 20, 24], atol=1e-4)


def test_a_cine_and_its_mask_are_opened_once_and_must_have_the_same_frames(tmp_path, monkeypatch):
    loads, load = [], nibabel.load
    monkeypatch.setattr(nibabel, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    counts = []
    for frames in (3, 30):
        mask = np.stack([np.roll(SHAPE, n, 1) for n in range(frames)], -1)[:, :, None]
        for folder in ("images", "labels"):
            nifti(tmp_path / folder / "a.nii.gz", mask.astype(np.uint8), np.diag([2, 2, 8, 1]))
        loads.clear()
        cases = msljax.label(tmp_path / "images", tmp_path / "labels", axes="world").cases
        assert [case.pose.center[1] for case in cases] == [35 + 2 * n for n in range(frames)]
        counts.append(len(loads))
    assert counts[0] == counts[1]
    nifti(tmp_path / "images/a.nii.gz", mask[..., :2].astype(np.uint8), np.diag([2, 2, 8, 1]))
    assert "30 frames, which do not match" in refusal_of(tmp_path)


def test_a_dicom_segmentation_is_refused_by_name(tmp_path, rng):
    write_series(tmp_path / "images/a", np.ones((6, 5, 4), np.int16), np.diag([1, 2, 3, 1]), rng)
    fields = {"SOPClassUID": uid.SegmentationStorage, "Modality": "SEG"}
    save(dataset(np.ones((4, 5, 6), np.uint8), **fields), tmp_path / "labels/a.dcm")
    assert "SEG" in refusal_of(tmp_path)


@pytest.mark.parametrize("count", [13, 14, 20, 32, 200])
def test_labels_that_nibabel_scaled_into_bytes_keep_their_values(count):
    labels = np.pad(np.arange(1, count + 1).repeat(2)[:, None, None] * np.ones((1, 5, 4)), 2)
    file = nibabel.Nifti1Image(labels, np.eye(4))
    file.set_data_dtype(np.uint8)
    stored = np.asarray(nibabel.Nifti1Image.from_bytes(file.to_bytes()).dataobj)
    assert abs(stored - labels).max() > 0.02
    np.testing.assert_array_equal(label_map(stored).values, labels)


def test_thin_layers_and_walls_are_no_blur(rng):
    block = np.pad(np.ones((12, 10, 8), bool), 3)
    wall = ndimage.binary_dilation(block)
    maps = [np.where(block, peak, wall * thin) for thin, peak in ((205, 500), (5, 10), (128, 255))]
    for order in (np.arange(1, 11), 25 * np.arange(1, 10), np.arange(1, 31), rng.permutation(20)):
        maps += [np.pad(np.tile(order, (*sides, 1)), 2) for sides in ((20,), (9, 7))]
    for values in maps:
        np.testing.assert_array_equal(label_map(values).values, values)


def test_named_values_are_labels_and_thresholded_masks_are_counted(beside_picture, capsys):
    shells = sum(ndimage.binary_dilation(SHAPE, np.ones((n, n))) for n in (1, 3, 5, 7, 9))
    folder = beside_picture(pillow(50 * shells))
    assert_corners(label_one(folder, mask_values=[250]), CORNERS)
    assert_corners(label_one(folder, mask_values=[50]), np.add(CORNERS, [[-4], [4]]))
    arguments = ["label", str(folder / "images"), str(folder / "labels"), "--overwrite"]
    for mask, is_soft in ((pillow(255 * SHAPE), False), (blurred(pillow(255 * SHAPE)), True)):
        beside_picture(mask)
        assert main([*arguments, f"--output={folder / 'cases.csv'}"]) == 0
        assert ("half their object's value: 1." in capsys.readouterr().err) == is_soft


@pytest.mark.parametrize("value", [1, 2, 8])
def test_a_dim_class_beside_a_blurred_one_is_not_dropped(beside_picture, value):
    values = 255.0 * SHAPE
    values[20:70, 38:56] = value
    mask = pillow(np.rint(ndimage.gaussian_filter(values, 1)))
    assert "more than one level" in refusal_of(beside_picture(mask))


@pytest.mark.parametrize(
    ("background", "colour", "start", "name", "cause"),
    [
        ((68, 1, 84), (253, 231, 36), (0, 20), "#fde724", "no colour clearly owns its border"),
        ((255, 255, 255), (0, 0, 0), (10, 25), 0, "fills the image"),
        (255, 0, (30, 40), 0, "fills the image"),
    ],
)
def test_an_object_on_the_border_is_never_taken_for_the_background(
    beside_picture, background, colour, start, name, cause
):
    values = np.full((*SHAPE.shape, *np.shape(background)), background)
    values[start[0] :, start[1] :] = colour
    folder = beside_picture(pillow(values))
    assert cause in refusal_of(folder)
    assert_corners(label_one(folder, mask_values=[name]), [np.subtract(start, 0.5), [79.5, 59.5]])


def without_forms(path, voxels):
    file = nibabel.Nifti1Image(voxels, None)
    file.header.set_zooms((1, 2, 3)[: voxels.ndim])
    path.parent.mkdir(exist_ok=True)
    nibabel.save(file, path)
    return nibabel.load(path).affine


BLOCK = np.zeros((24, 20, 16), np.uint8)
BLOCK[12:18, 4:14, 4:12] = 1


@pytest.mark.parametrize("saved", ["whole", "cropped", "canonical", "on the spacing", "elsewhere"])
def test_a_mask_of_an_image_without_forms_lies_on_the_voxels_drawn(tmp_path, saved):
    mask = nibabel.Nifti1Image(BLOCK, without_forms(tmp_path / "images/a.nii", BLOCK))
    mask = {
        "whole": mask,
        "cropped": mask.slicer[10:20, 2:16],
        "canonical": nibabel.as_closest_canonical(mask),
        "on the spacing": nibabel.Nifti1Image(BLOCK, np.diag([1, 2, 3, 1])),
        "elsewhere": nibabel.Nifti1Image(BLOCK, np.diag([1, 2, 3, 1]) + 90 * np.eye(4, k=3)),
    }[saved]
    (tmp_path / "labels").mkdir()
    nibabel.save(mask, tmp_path / "labels/a.nii")
    assert_corners(label_one(tmp_path), [[-17.5, -27, 10.5], [-11.5, -7, 34.5]])


def test_a_mask_without_forms_lies_on_its_images_voxels(tmp_path):
    nifti(tmp_path / "images/a.nii", BLOCK)
    without_forms(tmp_path / "labels/a.nii", BLOCK)
    assert_corners(label_one(tmp_path), [[11.5, 7, 10.5], [17.5, 27, 34.5]])
    without_forms(tmp_path / "labels/a.nii", BLOCK[10:20])
    assert "neither qform nor sform" in refusal_of(tmp_path)


@pytest.mark.filterwarnings("ignore:.*qform and sform differ")
def test_a_crop_that_copies_both_forms_lies_on_the_sform(tmp_path):
    qform, sform = np.diag([1, 2, 3, 1.0]), np.diag([1, 2, 3, 1.0])
    qform[:3, 3], sform[0, 2] = (4, 6, 3), 0.1
    for folder, first in (("images", 0), ("labels", 10)):
        file, shift = nibabel.Nifti1Image(BLOCK[first:], None), np.eye(4) + first * np.eye(4, k=3)
        file.set_qform(qform @ shift, 1)
        file.set_sform(sform @ shift, 1)
        (tmp_path / folder).mkdir()
        nibabel.save(file, tmp_path / folder / "a.nii")
    np.testing.assert_allclose(label_one(tmp_path).pose.center, [15.25, 17, 22.5], atol=1e-4)
