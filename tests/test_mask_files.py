"""Images and masks as files: each lies where it should, in msljax and in other programs."""

import dataclasses
import tracemalloc

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
from dicom_files import dataset, geometry, save, write_series
from helpers import itk_image, oblique_affine, random_rotations

import msljax
from msljax import Image, InputError
from msljax.imaging.structures import Structure
from msljax.io.labels.mask_encoding import SUFFIXES, mask_bytes
from msljax.io.labels.masks import Segment, open_mask
from msljax.workflows.phantoms import phantoms

STRUCTURES = Structure("rv", 1), Structure("größe", 3)


def turned_affine(rng):
    """Oblique, anisotropic and left-handed, without a shear."""
    affine = np.eye(4)
    affine[:3] = np.c_[random_rotations(rng, 1, 3)[0] * [-1.0, 1.7, 2.6], [90, -200, 31]]
    return affine


def check_reads_back(rng, source, formats, **options):
    """Writes a random mask in each format, reads it as a label, and gives the files."""
    image, paths = msljax.read_image(source, **options), {}
    mask = dataclasses.replace(image, voxels=rng.choice(np.uint8([0, 1, 3]), image.voxels.shape))
    for name in formats:
        paths[name] = path = source.with_name(f"mask{SUFFIXES[name]}")
        path.write_bytes(mask_bytes(mask, STRUCTURES, source, name))
        with open_mask(path) as file:
            read = file.read(image, source, None, 1, is_named=False)
        back = msljax.resample(
            Image(read.layers[0], read.affine), like=Image(image.voxels, image.affine), nearest=True
        )
        np.testing.assert_array_equal(back.voxels, mask.voxels, err_msg=name)
        assert read.layers[0].size == mask.voxels.size
    return paths


def assert_same_grid_in_itk(first, second):
    first, second = (sitk.ReadImage(path) for path in (first, second))
    ends = [
        [
            (*one.TransformIndexToPhysicalPoint(end[: one.GetDimension()]), 0)[:3]
            for end in ((0, 0, 0), (4, 0, 0), (0, 3, 0))
        ]
        for one in (first, second)
    ]
    assert (*first.GetSize(), 1)[:3] == (*second.GetSize(), 1)[:3]
    np.testing.assert_allclose(*ends, atol=1e-3)


@pytest.mark.parametrize("shape", [(9, 7, 5), (9, 7, 5, 1), (9, 7, 5, 3), (9, 7), (9, 7, 1, 3)])
@pytest.mark.parametrize("kind", ["oblique", "permuted", "metres", "no forms", "version 2"])
def test_a_nifti_mask_has_its_sources_shape_and_forms(rng, tmp_path, shape, kind):
    affine = np.diag([1.0, -2, 3, 1])[:, [2, 0, 1, 3]] if kind == "permuted" else turned_affine(rng)
    affine[:3] /= 1000 if kind == "metres" else 1
    version = nibabel.Nifti2Image if kind == "version 2" else nibabel.Nifti1Image
    file = version(rng.normal(size=shape), None if kind == "no forms" else affine, dtype=np.int16)
    file.header.set_xyzt_units("meter" if kind == "metres" else "mm")
    file.header["descrip"] = file.header["aux_file"] = "Secret"
    nibabel.save(file, source := tmp_path / "scan.nii")
    paths = check_reads_back(rng, source, ["nifti", "seg.nrrd"], frame=0)
    scan, mask = nibabel.load(source), nibabel.load(paths["nifti"])
    assert mask.shape == (shape[:3] if shape[3:] == (3,) else shape)
    np.testing.assert_array_equal(mask.affine, scan.affine)
    assert mask.get_data_dtype() == np.uint8 and b"Secret" not in mask.header.binaryblock


@pytest.mark.filterwarnings("ignore:.*qform and sform differ")
def test_a_mask_fits_an_image_whose_forms_differ(rng, tmp_path):
    file = nibabel.Nifti1Image(np.zeros((9, 7, 5), np.int16), turned_affine(rng))
    file.set_qform(np.diag([1, 1.7, 2.6, 1]), "scanner")
    nibabel.save(file, source := tmp_path / "scan.nii.gz")
    for path in check_reads_back(rng, source, ["nifti", "seg.nrrd"]).values():
        assert_same_grid_in_itk(source, path)


@pytest.mark.parametrize("shear", [0, 0.3])
def test_a_mask_fits_a_dicom_series(rng, tmp_path, shear):
    affine = turned_affine(rng)
    affine[:, 2] += shear * affine[:, 1]
    write_series(tmp_path / "ct", np.zeros((9, 7, 5), np.int16), affine, rng)
    check_reads_back(rng, tmp_path / "ct", ["nifti", "seg.nrrd"])


@pytest.mark.parametrize("frames", [(), (3,)])
@pytest.mark.parametrize("is_placed", [False, True])
def test_a_mask_fits_a_dicom_slice_or_frame(rng, tmp_path, frames, is_placed):
    fields = geometry(turned_affine(rng)) if is_placed else {"PixelSpacing": [0.5, 0.8]}
    fields |= {"FrameTime": 40} if frames else {}
    source = save(dataset(np.zeros((*frames, 7, 9), np.uint8), **fields), tmp_path / "slice.dcm")
    paths = check_reads_back(rng, source, SUFFIXES, frame=len(frames))
    for name in () if frames else ("nifti", "seg.nrrd"):
        assert_same_grid_in_itk(source, paths[name])


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize(
    ("name", "shape"), [("a.jpg", (9, 7)), ("a.png", (8, 8)), ("a.tif", (9, 7))]
)
def test_a_mask_fits_a_picture_with_an_exif_rotation(rng, tmp_path, code, name, shape):
    tags = PIL.Image.Exif()
    tags[0x0112] = code
    PIL.Image.new("L", shape).save(source := tmp_path / name, exif=tags, dpi=(300, 300))
    paths = check_reads_back(rng, source, SUFFIXES, spacing=(0.4, 0.7) if code % 2 else None)
    for name in ("nifti", "seg.nrrd"):
        assert_same_grid_in_itk(source, paths[name])


def test_a_segmentation_names_and_colours_its_segments(rng, tmp_path):
    scan = itk_image(Image(np.zeros((9, 7, 5), np.int16), turned_affine(rng)))
    sitk.WriteImage(scan, source := tmp_path / "scan.mha")
    path = check_reads_back(rng, source, ["nifti", "seg.nrrd"])["seg.nrrd"]
    assert_same_grid_in_itk(source, path)
    with open_mask(path) as file:
        assert file.segments == [Segment("rv", 0, 1), Segment("größe", 0, 3)]
    field = sitk.ReadImage(path).GetMetaData
    colours = np.array([field(f"Segment{n}_Color").split() for n in range(2)], float)
    assert colours.shape == (2, 3) and 0.5 < abs(colours[0] - colours[1]).max() <= 1
    assert field("Segment1_Extent") == "0 8 0 6 0 4"


@pytest.mark.parametrize("order", "CF")
def test_a_nifti_mask_is_encoded_without_a_copy(tmp_path, order):
    nibabel.save(
        nibabel.Nifti1Image(voxels := np.zeros((200, 200, 200), np.uint8, order), np.eye(4)),
        source := tmp_path / "scan.nii",
    )
    tracemalloc.start()
    mask_bytes(Image(voxels, np.eye(4)), STRUCTURES, source, "nifti")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < voxels.nbytes / 4


@pytest.mark.parametrize("suffix", [".nii", ".NII.GZ", ".nrrd"])
@pytest.mark.parametrize("dtype", [bool, ">i2", np.int64, np.float16, np.float64])
def test_a_written_volume_keeps_its_values_and_its_sheared_affine(rng, tmp_path, suffix, dtype):
    image = Image((100 * rng.random((6, 5, 4)) // 7).astype(dtype), oblique_affine(rng, 3))
    msljax.write_image(image, path := tmp_path / f"new/image{suffix}")
    read = msljax.read_image(path)
    np.testing.assert_array_equal(read.voxels, image.voxels)
    np.testing.assert_allclose(read.affine, image.affine, atol=1e-3)


@pytest.mark.parametrize(("highest", "mode"), [(255, "L"), (256, "I;16")])
def test_a_png_has_rows_and_columns_and_is_not_replaced_unasked(tmp_path, highest, mode):
    pixels, path = np.array([[0.0, 1, 2], [3, 4, highest]]), tmp_path / "a.png"
    path.write_text("mine")
    with pytest.raises(InputError, match="`overwrite=True`"):
        msljax.write_image(Image.from_pixels(pixels), path)
    assert path.read_text() == "mine"
    msljax.write_image(Image.from_pixels(pixels), path, overwrite=True)
    with PIL.Image.open(path) as picture:
        assert (picture.mode, np.asarray(picture).tolist()) == (mode, pixels.tolist())


@pytest.mark.parametrize(
    ("image", "name", "message"),
    [
        *(
            (Image.from_pixels([[0, v]]), "a.png", "whole numbers")
            for v in (-1, 0.5, np.nan, 2**16)
        ),
        (Image(np.zeros((2, 2, 2)), np.eye(4)), "a.png", "cannot hold a volume"),
        (Image.from_pixels([[0, 1]]), "a.jpg", "no format"),
        (np.eye(2), "a.png", "expected an Image"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, image, name, message):
    with pytest.raises(InputError, match=message):
        msljax.write_image(image, tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_a_phantoms_cavity_fills_its_box_and_ejects_the_given_share(dim):
    sizes = []
    for ejected in (0, 0.6):
        (case,) = phantoms(1, dim=dim, masks=True, ejected=ejected)
        places = case.pose.to_box(case.mask.to_world(np.argwhere(case.mask.voxels == 1)))
        np.testing.assert_allclose([-places.min(0), places.max(0)], 0.475, atol=0.026)
        sizes.append(len(places))
    assert sizes[1] / sizes[0] == pytest.approx(0.4, abs=0.02)
