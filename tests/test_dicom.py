import gdcm
import numpy as np
import pydicom
import pytest
from dicom_files import dataset, geometry, item, save, write_series
from helpers import random_rotations

from msljax import InputError, read_image
from msljax.io.inputs import frames_of, gather_cases


@pytest.fixture
def voxels(rng):
    return rng.integers(0, 4000, (40, 34, 5)).astype(np.int16)


@pytest.fixture
def affine(rng):
    """Oblique, with unequal spacing, and sheared as by a gantry tilt."""
    matrix = np.eye(4)
    matrix[:3, :3] = random_rotations(rng, 1, 3)[0] @ [[0.5, 0, 0], [0, 2, 0.9], [0, 0, 3]]
    matrix[:3, 3] = 40, -70, 110
    return matrix


def assert_is(image, voxels, affine):
    np.testing.assert_array_equal(image.voxels, voxels)
    np.testing.assert_allclose(image.affine, affine, atol=1e-4)


def rows(folder):
    return [
        (c.image.name, c.series, c.frame)
        for case in gather_cases([folder])
        for c in frames_of(case)
    ]


def test_a_series_in_any_order_beside_other_files(tmp_path, rng, voxels, affine):
    files = write_series(folder := tmp_path / "scan", voxels, affine, rng)
    (folder / "notes.txt").write_text("x" * 200)
    (folder / "copy").write_bytes(files[1].read_bytes())
    report = item(SOPClassUID=pydicom.uid.BasicTextSRStorage, SOPInstanceUID="1.9")
    report.file_meta = dataset(voxels[..., 0]).file_meta
    save(report, folder / "report.dcm")
    assert_is(read_image(folder), voxels, affine)
    with pytest.warns(UserWarning, match=r"passed over 1 file.*(notes\.txt|report\.dcm)"):
        assert rows(tmp_path) == [("scan", None, None)]


def test_a_row_for_each_series_and_frame(tmp_path, rng, voxels, affine):
    for phase in (1, 0, 2):
        time = {"TriggerTime": 40 * phase**3}  # 320 sorts before 40 as text
        write_series(tmp_path, voxels + phase, affine, rng, SeriesInstanceUID="1.1", **time)
        write_series(
            tmp_path, voxels[..., :1] - phase, affine, rng, SeriesInstanceUID="1.2", **time
        )
    save(
        dataset(voxels[..., 0], SeriesInstanceUID="1.1", **geometry(np.eye(4))), tmp_path / "scout"
    )
    wanted = [(tmp_path.name, series, frame) for series in ("1.1", "1.2") for frame in range(3)]
    assert sorted(rows(tmp_path), key=str) == [("scout", None, None), *wanted]
    assert_is(read_image(tmp_path, series="1.1", frame=2), voxels + 2, affine)
    plane = read_image(tmp_path, series="1.2", frame=1)
    assert_is(plane, voxels[..., 0] - 1, np.diag([0.5, 2, 1]))
    np.testing.assert_allclose(
        plane.patient_from_world @ [1.5, 8, 0, 1], affine @ [3, 4, 0, 1], atol=1e-4
    )
    with pytest.raises(InputError, match=r"series.*1\.1, 1\.2"):
        read_image(tmp_path)


@pytest.mark.parametrize("phases", [1, 2])
def test_a_missing_slice_is_named_and_never_stretched(tmp_path, rng, voxels, affine, phases):
    for phase in range(phases):
        files = write_series(tmp_path, voxels, affine, rng, TriggerTime=phase)
    files[2].unlink()
    message = (
        f"gap of 6.26 mm between {files[1].name} and {files[3].name}" if phases == 1 else "missing"
    )
    with pytest.raises(InputError, match=message) as caught:
        read_image(tmp_path, frame=0)
    assert caught.value.reason == "missing_slice"


@pytest.mark.parametrize("slope", [2, 0.5])
def test_rescale_and_monochrome1_are_each_applied_once(tmp_path, voxels, slope):
    stored = voxels[..., 0].astype(np.uint16)
    rescale = {"RescaleSlope": slope, "RescaleIntercept": -1024}
    plain = dataset(stored, bits=12, **rescale)
    inverted = dataset(
        4095 - stored, bits=12, colour="MONOCHROME1", PresentationLUTShape="INVERSE", **rescale
    )
    for made in (plain, inverted):
        image = read_image(save(made, tmp_path / "a.dcm"))
        np.testing.assert_array_equal(image.voxels.T, slope * stored.astype(float) - 1024)


@pytest.mark.parametrize(
    "syntax",
    [
        "JPEGLosslessProcess14_1",
        "JPEGLSLossless",
        "JPEG2000Lossless",
        "RLELossless",
        "ImplicitVRLittleEndian",
    ],
)
def test_compressed_files_give_the_same_pixels(tmp_path, voxels, syntax):
    pixels, path = voxels[..., 0] - 1000, str(tmp_path / "a.dcm")
    save(dataset(pixels), tmp_path / "a.dcm")
    reader = gdcm.ImageReader()
    change = gdcm.ImageChangeTransferSyntax()
    writer = gdcm.ImageWriter()
    reader.SetFileName(path)
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(path)
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed == ("Lossless" in syntax)
    np.testing.assert_array_equal(read_image(path).voxels.T, pixels)


def test_an_enhanced_multi_frame_file(tmp_path, rng, voxels, affine):
    fields, order = geometry(affine), rng.permutation(10)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=fields["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=fields["PixelSpacing"])],
    )
    own = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=geometry(affine, n % 5)["ImagePositionPatient"])
            ],
            FrameContentSequence=[item(TemporalPositionIndex=1 + n // 5)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-n)],
        )
        for n in order.tolist()
    ]
    pixels = np.stack([voxels[..., n % 5].T + n + 7 * (n // 5) for n in order.tolist()])
    made = dataset(
        pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=own
    )
    assert_is(read_image(save(made, tmp_path / "IM1"), frame=1), voxels + 7, affine)


def region(kind, x, y, unit=3):
    return item(
        RegionSpatialFormat=1 if unit == 3 else 3,
        RegionDataType=kind,
        PhysicalUnitsXDirection=unit,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=x,
        PhysicalDeltaY=y,
    )


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        ({"PixelSpacing": [0.5, 2]}, [2, 0.5]),
        ({"PixelSpacing": [0.5, 2], "ImagerPixelSpacing": [3, 4]}, [2, 0.5]),
        ({"ImagerPixelSpacing": [3, 4]}, [4, 3]),
        ({"PixelSpacing": None}, None),
        (
            {
                "SequenceOfUltrasoundRegions": [
                    region(3, 9, 9, unit=4),
                    region(2, 1, 1),
                    region(1, 0.02, 0.03),
                ]
            },
            [0.2, 0.3],
        ),
        ({"SequenceOfUltrasoundRegions": [region(1, 0.05, 0.05), region(1, 0.02, 0.02)]}, None),
    ],
)
def test_spacing_comes_from_the_first_field_that_has_it(tmp_path, voxels, fields, spacing):
    path = save(dataset(voxels[..., 0], **fields), tmp_path / "a.dcm")
    assert read_image(path).unit == ("mm" if spacing else "px")
    np.testing.assert_allclose(read_image(path, spacing=7).spacing, spacing or 7)


def test_a_colour_cine_is_grey_frames(tmp_path, rng):
    grey = rng.integers(0, 256, (3, 6, 8), np.uint8)
    path = save(dataset(grey[..., None].repeat(3, -1), colour="RGB"), tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_image(path, frame=2).voxels.T, grey[2])


def test_x_rays_of_one_series_are_rows_of_their_own(tmp_path, voxels):
    for name in ("front", "side"):
        save(dataset(voxels[..., 0], ImagerPixelSpacing=[1, 1]), tmp_path / name)
    assert rows(tmp_path) == [("front", None, None), ("side", None, None)]


def test_damaged_and_huge_files_are_named(tmp_path, rng, voxels, affine):
    files = write_series(tmp_path / "cut", voxels, affine, rng)
    files[3].write_bytes(files[3].read_bytes()[:-100])
    with pytest.raises(InputError, match=f"cut short.*{files[3].name}"):
        read_image(tmp_path / "cut")
    files[3].write_bytes(b"")
    with pytest.raises(InputError, match=f"{files[3].name} is damaged"):
        read_image(tmp_path / "cut")
    (tmp_path / "text.dcm").write_text("no image " * 50)
    assert ("text.dcm", None, None) in rows(tmp_path)
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "text.dcm")
    with pytest.raises(InputError, match="1,073,741,824"):
        read_image(save(dataset(voxels[..., 0], Rows=60000, Columns=60000), tmp_path / "huge.dcm"))
