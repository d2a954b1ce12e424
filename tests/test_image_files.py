import struct
import zlib

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
from helpers import oblique_affine

from msljax import InputError, read_image
from msljax.io.inputs import gather_cases


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (7, 11), np.uint8)


def write_nifti(path, voxels, affine, unit="mm"):
    file = nibabel.Nifti1Image(voxels, affine)
    file.header.set_xyzt_units(unit)
    nibabel.save(file, path)
    return path


@pytest.mark.parametrize(("unit", "per_mm"), [("mm", 1), ("meter", 1e-3), ("micron", 1e3)])
@pytest.mark.parametrize("extra", [(), (1,)])
def test_a_volume_is_read_in_millimetres(tmp_path, rng, unit, per_mm, extra):
    voxels, affine = rng.normal(size=(5, 6, 7)).astype("f4"), oblique_affine(rng, 3)
    stored = np.diag([per_mm] * 3 + [1]) @ affine
    image = read_image(
        write_nifti(tmp_path / "a.nii.gz", voxels.reshape(5, 6, 7, *extra), stored, unit)
    )
    np.testing.assert_array_equal(image.voxels, voxels)
    np.testing.assert_allclose(image.affine, affine, atol=1e-3)


def test_slope_and_intercept_are_applied(tmp_path):
    file = nibabel.Nifti1Image(np.full((3, 4, 5), 10, np.int16), np.eye(4))
    file.header.set_slope_inter(2, -1024)
    nibabel.save(file, tmp_path / "a.nii")
    assert (read_image(tmp_path / "a.nii").voxels == -1004).all()


def test_the_sform_wins_with_a_warning(tmp_path):
    file = nibabel.Nifti1Image(np.ones((3, 4, 5), np.int16), np.eye(4))
    file.set_qform(nibabel.affines.from_matvec(np.eye(3), [3, 4, 0]), 1)
    file.set_sform(np.eye(4), 1)
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.warns(UserWarning, match="5.0 mm"):
        np.testing.assert_array_equal(read_image(tmp_path / "a.nii").affine, np.eye(4))


def test_one_slice_is_a_2d_image_and_a_cine_needs_its_frame(tmp_path, rng):
    voxels = rng.integers(0, 99, (5, 6, 1, 3), np.int16)
    path = write_nifti(tmp_path / "a.nii", voxels, np.diag([-0.5, 2, 8, 1]))
    image = read_image(path, frame=2)
    np.testing.assert_array_equal(image.voxels, voxels[:, :, 0, 2])
    np.testing.assert_array_equal(image.affine, np.diag([0.5, 2, 1]))
    with pytest.raises(InputError, match="3 frames"):
        read_image(path)
    with pytest.raises(InputError, match="no frame 3"):
        read_image(path, frame=3)


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_copies_of_a_grey_picture_are_the_same(tmp_path, pixels, mode, suffix):
    PIL.Image.fromarray(pixels).convert(mode).save(path := tmp_path / f"a{suffix}", dpi=(300, 300))
    image = read_image(path)
    np.testing.assert_array_equal(image.voxels, pixels.T)
    assert image.unit == "px"


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bits_are_kept(tmp_path, pixels, suffix):
    deep = pixels.astype(np.uint16) * 200
    PIL.Image.fromarray(deep).save(path := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_image(path, spacing=0.5).voxels, deep.T)


def test_a_jpeg_is_turned_as_viewers_show_it(tmp_path):
    upright = np.zeros((16, 32), np.uint8)
    upright[:8, :8] = 255
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    PIL.Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg").voxels > 128, upright.T > 128)


def test_bad_files_are_named_with_their_cause(tmp_path, rng):
    whole = write_nifti(tmp_path / "whole.nii.gz", rng.normal(size=(20, 20, 20)), np.eye(4))
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    contents = {
        "cut.nii.gz": (whole.read_bytes()[:2000], "unreadable"),
        "empty.png": (b"", "unreadable"),
        "text.nii": (b"not an image" * 99, "unreadable"),
        "notes.docx": (b"PK", "unsupported"),
        "huge.nii": (header.binaryblock + bytes(4), "too_large"),
        "missing.png": (None, "missing"),
    }
    for name, (content, reason) in contents.items():
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name) as caught:
            read_image(tmp_path / name)
        assert caught.value.reason == reason
        assert "\n" not in str(caught.value)


def test_16_bit_colour_is_not_cut_to_8_bits(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(b"\0" + b"\x12\x34" * 3), b"IEND"))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert read_image(tmp_path / "a.png").voxels.tolist() == [[0x1234]]


def test_inputs_follow_links_and_a_table_row_wins(tmp_path):
    for name in ("in/a.png", "elsewhere/b.png"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    (table := tmp_path / "t.csv").write_text("image,spacing\nin/a.png,2\n")
    cases = gather_cases([tmp_path / "in", table, tmp_path / "in/a.png"])
    assert [(case.image.name, case.spacing) for case in cases] == [("a.png", 2), ("b.png", None)]
    table.write_text("image,spacing\nin/a.png,2\nin/a.png,3\n")
    with pytest.raises(InputError, match="has a row already"):
        gather_cases([table])


def test_a_fourth_axis_is_a_3d_cine_and_a_spacing_of_0_is_none(tmp_path, rng):
    voxels = rng.integers(0, 99, (5, 6, 4, 3), np.int16)
    path = write_nifti(tmp_path / "a.nii", voxels, np.diag([0.5, 2, 8, 1]))
    np.testing.assert_array_equal(read_image(path, frame=1).voxels, voxels[..., 1])

    nibabel.save(nibabel.Nifti1Image(voxels[..., 0], None), path)
    content = bytearray(path.read_bytes())
    content[80:92] = bytes(12)  # pixdim[1:4]
    path.write_bytes(content)
    assert read_image(path).unit == "px"


def test_a_picture_that_claims_a_huge_size_is_refused_with_the_limit(tmp_path):
    PIL.Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 90_000, 90_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="limit of 178,956,970 pixels"):
        read_image(path)


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6)])
def test_a_nifti_without_forms_lies_where_itk_puts_it(tmp_path, shape):
    file = nibabel.Nifti1Image(np.ones(shape, np.int16), None)
    file.header.set_zooms((0.5, 2, 3)[: len(shape)])
    nibabel.save(file, path := tmp_path / "a.nii")
    image, index = read_image(path), (4, 3, 2)[: len(shape)]
    lps = sitk.ReadImage(path).TransformIndexToPhysicalPoint(index)
    ras = image.patient_from_world @ [*(*image.to_world(index), 0)[:3], 1]
    np.testing.assert_allclose(ras[:2], [-2, -6])
    np.testing.assert_allclose((ras * [-1, -1, 1, 1])[: len(shape)], lps)


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.img.gz", "a.mgz"])
def test_pairs_and_mgh_files(tmp_path, rng, name):
    voxels, affine = rng.integers(0, 99, (5, 6, 4, 3), np.int16), oblique_affine(rng, 3)
    kind = nibabel.MGHImage if ".mg" in name else nibabel.Nifti1Pair
    nibabel.save(kind(voxels, affine), tmp_path / name)
    (case,) = gather_cases([tmp_path])
    for path in (case.image, tmp_path / name):
        np.testing.assert_array_equal(read_image(path, frame=2).voxels, voxels[..., 2])
        np.testing.assert_allclose(read_image(path, frame=2).affine, affine, atol=1e-3)


def test_analyze_is_refused_for_its_unknown_sides(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(np.ones((3, 4, 5), np.int16), np.eye(4)), tmp_path / "a.hdr")
    with pytest.raises(InputError, match="left from right"):
        read_image(tmp_path / "a.hdr")
