"""DICOM as archives hold it: odd encodings, other objects among the slices, and mixed series."""

import numpy as np
import pytest
from dicom_files import dataset, geometry, item, save, write_series
from pydicom import dcmwrite, uid

from msljax import InputError, read_image
from msljax.io.images.dicom import pixels as dicom_pixels
from msljax.io.images.reading import images_of, opened
from msljax.io.inputs import frames_of, gather_cases
from msljax.io.labels.pairing import pair_up

AFFINE = np.array([[0, 0, -3, 40], [-0.5, 0, 0, -70], [0, 2, 0, 110], [0, 0, 0, 1]])
STUDY = {"StudyInstanceUID": "1.7", "FrameOfReferenceUID": "1.8"}


@pytest.fixture
def voxels(rng):
    return rng.integers(0, 900, (8, 6, 5)).astype(np.int16)


def found(folder, **options):
    """The images of all rows."""
    return list(images_of(f for case in gather_cases([folder], **options) for f in frames_of(case)))


def assert_are(images, volumes, affine=AFFINE):
    np.testing.assert_array_equal([image.voxels for image in images], volumes)
    for image in images:
        np.testing.assert_allclose(image.affine, affine, atol=1e-4)


def write_slice(folder, rng, voxels, number, affine=AFFINE, **fields):
    made = dataset(voxels[..., number].T, **geometry(affine, number), **fields)
    return save(made, folder / f"I{rng.integers(10**9)}")


def write_without_preamble(made, path, syntax, start):
    """`start` is what the file begins with: the mark, the file meta information or the data."""
    if syntax.is_compressed:
        made.compress(syntax)
    if not syntax.is_little_endian:
        made.PixelData = made.pixel_array.byteswap().tobytes()
    made.file_meta.TransferSyntaxUID = syntax
    dcmwrite(path, made, enforce_file_format=True)
    content = path.read_bytes()
    data = 144 + int.from_bytes(content[140:144], "little")
    path.write_bytes(content[{"mark": 128, "meta": 132, "data": data}[start] :])


PLAIN = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian
PACKED = uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless


@pytest.mark.parametrize("suffix", ["", ".dcm"])
@pytest.mark.parametrize(
    ("syntax", "start"),
    [*((s, "meta") for s in PLAIN + PACKED), *((s, "data") for s in PLAIN), (PLAIN[1], "mark")],
)
def test_a_series_without_preambles(tmp_path, voxels, syntax, start, suffix):
    for n in range(5):
        made = dataset(voxels[..., n].T, **geometry(AFFINE, n))
        write_without_preamble(made, tmp_path / f"IM{n}{suffix}", syntax, start)
    assert_are(found(tmp_path), [voxels])


def test_compressed_pixels_without_a_transfer_syntax_are_not_taken_for_values(tmp_path, voxels):
    write_without_preamble(dataset(voxels[..., 0]), tmp_path / "a", uid.RLELossless, "data")
    with pytest.raises(InputError, match="does not say how"):
        read_image(tmp_path / "a")


@pytest.mark.parametrize("has_preamble", [True, False])
@pytest.mark.parametrize(
    ("sop_class", "refusal"),
    [
        (uid.SegmentationStorage, r"segmentation \(SEG\) is not read yet"),
        (uid.RTStructureSetStorage, r"\(RTSTRUCT\) is not read yet; export it as NIfTI"),
        (uid.EnhancedSRStorage, "holds no image"),
    ],
)
def test_other_objects_are_no_scans(tmp_path, rng, voxels, sop_class, refusal, has_preamble):
    write_series(tmp_path, voxels, AFFINE, rng)
    other = dataset(voxels[..., 0].T, SOPClassUID=sop_class, **geometry(AFFINE, 5))
    if sop_class != uid.SegmentationStorage:
        del other.Rows, other.PixelData
    path = save(other, tmp_path / "other.dcm")
    if not has_preamble:
        write_without_preamble(other, path, uid.ImplicitVRLittleEndian, "data")
    with pytest.warns(UserWarning, match="1 file that is DICOM but no scan.*other.dcm"):
        assert_are(found(tmp_path), [voxels])
    with pytest.raises(InputError, match=refusal), opened(path):
        pass


@pytest.mark.parametrize(
    "first_and_second",
    [
        [{"EchoNumbers": 1}, {"EchoNumbers": 2}],
        [{"EchoTime": 2.5}, {"EchoTime": 10}],
        [{"ImageType": ["ORIGINAL", "PRIMARY", kind]} for kind in "MP"],
        [{"NominalPercentageOfCardiacPhase": percent} for percent in (30, 70)],
        [{"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}],
        [{"ContentTime": "101500"}, {"ContentTime": "101501"}],
    ],
)
def test_each_frame_holds_one_echo_and_one_phase(tmp_path, rng, voxels, first_and_second):
    volumes = []
    for time in (0, 400):
        for fields in first_and_second:
            volumes.append(voxels + 1000 * len(volumes))
            for n in range(5):
                write_slice(
                    tmp_path, rng, volumes[-1], n, InstanceNumber=n, TriggerTime=time, **fields
                )
    assert_are(found(tmp_path), volumes)


def test_echoes_come_before_instance_numbers_in_any_order(tmp_path, rng, voxels):
    for echo in (1, 2):
        write_series(tmp_path, voxels + 1000 * echo, AFFINE, rng, EchoNumbers=echo)
    images = sorted(found(tmp_path), key=lambda image: image.voxels.min())
    assert_are(images, [voxels + 1000, voxels + 2000])


def test_volumes_that_nothing_tells_apart_are_refused(tmp_path, rng, voxels):
    for n in range(10):
        write_slice(tmp_path, rng, voxels + n // 5, n % 5)
    with pytest.raises(InputError, match="no echo, time or number tells"):
        read_image(tmp_path, frame=0)


@pytest.mark.parametrize(("again", "renumbered"), [([2], 0), ([0, 4], 50), (range(5), 0)])
def test_slices_that_are_stored_twice(tmp_path, rng, voxels, again, renumbered):
    for n in range(5):
        write_slice(tmp_path, rng, voxels, n, InstanceNumber=n)
    for n in again:
        write_slice(tmp_path, rng, voxels, n, InstanceNumber=n + renumbered)
    assert_are(found(tmp_path), [voxels])


def test_the_equal_slices_of_a_cine_are_no_copies(tmp_path, rng, voxels):
    for n in range(10):
        write_slice(tmp_path, rng, voxels, n % 5, InstanceNumber=n)
    assert_are(found(tmp_path), [voxels, voxels])


def shifted(slices):
    return AFFINE + np.outer(AFFINE[:, 2] * slices, [0, 0, 0, 1])


@pytest.mark.parametrize("shift", [0.5, 2, 2.3, 4])
def test_overlapping_acquisitions_are_a_volume_each(tmp_path, rng, voxels, shift):
    write_series(tmp_path, voxels, AFFINE, rng, AcquisitionNumber=1, SliceThickness=3)
    write_series(tmp_path, voxels + 1, shifted(shift), rng, AcquisitionNumber=2, SliceThickness=3)
    first, second = found(tmp_path)
    assert_are([first], [voxels])
    assert_are([second], [voxels + 1], shifted(shift))


@pytest.mark.parametrize("acquisitions", [(1, 2, 1, 2, 1), (1, 1, 1, 2, 2), (1, 2, 3, 4, 5)])
def test_acquisitions_that_complete_each_other_are_one_volume(tmp_path, rng, voxels, acquisitions):
    for n, number in enumerate(acquisitions):
        write_slice(tmp_path, rng, voxels, n, AcquisitionNumber=number, SliceThickness=3)
    assert_are(found(tmp_path), [voxels])


@pytest.mark.parametrize("phases", [1, 3])
def test_a_series_for_each_slice_is_a_volume_for_a_3d_model(tmp_path, rng, voxels, phases):
    for n in range(5):
        for phase in range(phases):
            own = {"SeriesInstanceUID": f"1.2.{9 - n}", "TriggerTime": 40 * phase + n}
            write_slice(tmp_path, rng, voxels + phase, n, **own, **STUDY)
    assert_are(found(tmp_path), [voxels + phase for phase in range(phases)])
    assert_are([read_image(tmp_path, frame=0)], [voxels])
    assert [image.dim for image in found(tmp_path, dim=2)] == [2] * 5 * phases

    write_slice(tmp_path, rng, voxels, 0, np.eye(4), SeriesInstanceUID="1.3", **STUDY)
    assert [image.dim for image in found(tmp_path)] == [3] * phases + [2]


def test_a_series_for_each_slice_is_labelled_as_a_volume_or_slice_by_slice(tmp_path, rng, voxels):
    for folder in ("images/a", "volume", "slices/a"):
        (tmp_path / folder).mkdir(parents=True)
    for n in range(5):
        write_slice(tmp_path / "images/a", rng, voxels, n, SeriesInstanceUID=f"1.2.{n}", **STUDY)
    (tmp_path / "volume/a.nii").touch()
    for file in sorted((tmp_path / "images/a").iterdir())[:2]:
        (tmp_path / "slices/a" / f"{file.name}.png").touch()
    for labels, count in (("volume", 1), ("slices", 2)):
        pairing = pair_up(tmp_path / "images", tmp_path / labels)
        assert (len(pairing.pairs), pairing.unpaired) == (count, [])


def test_slices_of_different_studies_are_never_joined(tmp_path, rng, voxels):
    for n in range(5):
        own = STUDY | {"SeriesInstanceUID": f"1.2.{n}", "FrameOfReferenceUID": f"1.8.{n}"}
        write_slice(tmp_path, rng, voxels, n, **own)
    assert [image.dim for image in found(tmp_path)] == [2] * 5


def test_an_enhanced_ultrasound_volume(tmp_path, rng, voxels):
    fields, order = geometry(AFFINE), rng.permutation(10).tolist()
    axes = [float(value) for value in fields["ImageOrientationPatient"]]
    shared = item(
        PlaneOrientationVolumeSequence=[item(ImageOrientationVolume=axes)],
        PixelMeasuresSequence=[item(PixelSpacing=fields["PixelSpacing"])],
    )
    own = [
        item(
            PlanePositionVolumeSequence=[item(ImagePositionVolume=[-40 + 3.0 * (n % 5), 70, 110])],
            TemporalPositionSequence=[item(TemporalPositionTimeOffset=0.1 * (n // 5))],
        )
        for n in order
    ]
    made = dataset(
        np.stack([voxels[..., n % 5].T + n // 5 for n in order]),
        SOPClassUID=uid.EnhancedUSVolumeStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
    )
    assert_are(found(save(made, tmp_path / "a.dcm")), [voxels, voxels + 1])


@pytest.mark.parametrize("colour", ["MONOCHROME2", "MONOCHROME1"])
def test_a_modality_lookup_table_is_applied(tmp_path, colour):
    table = item(LUTDescriptor=[3, 10, 16])
    table.add_new("LUTData", "US", [500, 20, 40000])
    made = dataset(
        np.array([[9, 10, 11, 12, 13]], "u1"), colour=colour, ModalityLUTSequence=[table]
    )
    wanted = np.array([500, 500, 20, 40000, 40000])
    values = read_image(save(made, tmp_path / "a.dcm")).voxels[:, 0]
    np.testing.assert_array_equal(values, wanted if colour == "MONOCHROME2" else 65535 - wanted)


def test_an_rt_image_has_its_spacing(tmp_path, voxels):
    made = dataset(voxels[..., 0], SOPClassUID=uid.RTImageStorage, ImagePlanePixelSpacing=[0.5, 2])
    assert read_image(save(made, tmp_path / "a.dcm")).spacing.tolist() == [2, 0.5]


@pytest.mark.parametrize(
    ("stored", "fields"),
    [
        (-2000, [("PixelPaddingValue", "SS", -2000)]),
        (-2000, [("PixelPaddingValue", "US", 63536)]),
        (4095, [("PixelPaddingValue", "SS", 4095)]),
        (-1500, [("PixelPaddingValue", "SS", -2000), ("PixelPaddingRangeLimit", "SS", -1000)]),
    ],
)
def test_padding_is_background(tmp_path, voxels, stored, fields):
    is_padding = np.zeros(voxels.shape, bool)
    is_padding[:2] = is_padding[..., 0] = True
    for n in range(5):
        pixels = np.where(is_padding, stored, voxels)[..., n].T
        made = dataset(pixels, **geometry(AFFINE, n), RescaleSlope=1, RescaleIntercept=-1024)
        for field in fields:
            made.add_new(*field)
        save(made, tmp_path / f"{n}.dcm")
    assert_are(found(tmp_path), [np.where(is_padding, voxels[~is_padding].min(), voxels) - 1024])


def test_padding_with_0_stays_darker_than_the_object(tmp_path):
    made = dataset(np.array([[0, 200, 300]], "u2"))
    made.add_new("PixelPaddingValue", "US", 0)
    assert read_image(save(made, tmp_path / "a.dcm")).voxels[:, 0].tolist() == [0, 200, 300]


@pytest.mark.parametrize("syntax", PLAIN + PACKED)
def test_a_long_cine_is_read_frame_by_frame(tmp_path, voxels, syntax, monkeypatch):
    monkeypatch.setattr(dicom_pixels, "_HELD_BYTES", 100)
    write_without_preamble(dataset(voxels.T), path := tmp_path / "a", syntax, "meta")
    np.testing.assert_array_equal([image.voxels.T for image in found(path)], voxels.T)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="cut short"):
        read_image(path, frame=4)


def test_slices_that_are_scaled_differently_keep_their_fractions(tmp_path, rng, voxels):
    slopes = np.array([1, 1, 0.5, 2, 0.25])
    for n, slope in enumerate(slopes):
        write_slice(tmp_path, rng, voxels, n, RescaleSlope=slope, RescaleIntercept=0)
    assert_are(found(tmp_path), [voxels * slopes])


def test_inversion_times_come_before_instance_numbers_and_clock_times(tmp_path, rng, voxels):
    for n in range(5):
        for k in (0, 1):
            own = {"InstanceNumber": (n + k) % 2, "AcquisitionTime": f"10150{(n + k) % 2}"}
            write_slice(tmp_path, rng, voxels + k, n, InversionTime=100 + 500 * k + n, **own)
    assert_are(found(tmp_path), [voxels, voxels + 1])


@pytest.mark.parametrize(
    ("field", "by_position", "cause"),
    [
        ("EchoNumbers", [[1], [2], [1], [2], [1]], "echo number"),
        ("EchoTime", [[5], [55], [5], [55], [5]], "echo time"),
        ("EchoTime", [[40, 45], [40, 45], [45, 50], [40, 45], [40, 45]], "echo time"),
        ("TemporalPositionIdentifier", [[1], [1], [1], [2], [2]], "temporal position"),
        ("NominalPercentageOfCardiacPhase", [[40, 80], [0, 80], [0, 40]], "cardiac phase"),
        ("ImageType", [[["ORIGINAL", "PRIMARY", kind]] for kind in "MMPPP"], "complex component"),
    ],
)
def test_slices_of_different_kinds_make_no_volume(tmp_path, rng, voxels, field, by_position, cause):
    for n, values in enumerate(by_position):
        for value in values:
            write_slice(tmp_path, rng, voxels, n, **{field: value})
    with pytest.raises(InputError, match=f"differ in {cause}"):
        read_image(tmp_path, frame=0)


@pytest.mark.parametrize("is_joined", [False, True])
def test_times_that_drift_from_slice_to_slice_make_one_volume(tmp_path, rng, voxels, is_joined):
    for n in range(5):
        own = {"InversionTime": 250 + 30 * n, "TriggerTime": 600 + 45 * n, "EchoTime": 1.5 + n / 32}
        own |= {"TemporalPositionIdentifier": n, "NominalPercentageOfCardiacPhase": 74 + n % 3}
        write_slice(
            tmp_path, rng, voxels, n, SeriesInstanceUID=f"1.{n * is_joined}", **own, **STUDY
        )
    assert_are(found(tmp_path), [voxels])


def test_only_series_of_one_contrast_are_joined(tmp_path, rng, voxels):
    for n in range(5):
        own = {"SeriesInstanceUID": f"1.2.{n}", "EchoTime": 1 + 80 * (n % 2)}
        write_slice(tmp_path, rng, voxels, n, **own, **STUDY)
    volume, *rest = sorted(found(tmp_path), key=lambda image: -image.dim)
    assert_are([volume], [voxels[..., ::2]], AFFINE * [1, 1, 2, 1])
    assert [image.dim for image in rest] == [2, 2]
