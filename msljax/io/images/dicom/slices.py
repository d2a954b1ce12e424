"""What one DICOM file's header says of its slices. Through pydicom.

No patient field is ever parsed.
"""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError

SUFFIXES = (".dcm", ".dicom", ".ima")

# Slices at one position that differ in one of these have another contrast. The echo is first.
_CONTRAST_NUMBERS = "EchoNumbers", "EffectiveEchoTime", "EchoTime", "DiffusionBValue"
_CONTRAST_WORDS = "ImageType", "FrameType", "ComplexImageComponent", "DataType"
_TIMES = (
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "TemporalPositionTimeOffset",
    "NominalCardiacTriggerDelayTime",
    "TriggerTime",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
    "FrameAcquisitionDateTime",
    "AcquisitionDateTime",
    "AcquisitionDate",
    "AcquisitionTime",
)
_INVERSIONS = "InversionTime", "InversionTimes"
# The words of ImageType or ComplexImageComponent for what is not a magnitude image.
_COMPONENTS = {"P": 1, "PHASE": 1, "R": 2, "REAL": 2, "I": 3, "IMAGINARY": 3}
_COUNTERS = "AcquisitionNumber", "InstanceNumber", "ContentTime"
_SPACINGS = "PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing"
_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
_VOLUME_TAGS = "GridFrameOffsetVector", "SliceVector"
_TAGS = [
    *("SOPClassUID", "Modality", "StudyInstanceUID", "FrameOfReferenceUID", "SeriesInstanceUID"),
    *("SOPInstanceUID", "Rows", "Columns", "NumberOfFrames", "SliceThickness"),
    *("ImagePositionPatient", "ImageOrientationPatient", "SequenceOfUltrasoundRegions"),
    *("RescaleSlope", "RescaleIntercept", *_CONTRAST_NUMBERS, *_CONTRAST_WORDS),
    *(*_TIMES, *_INVERSIONS, *_COUNTERS, *_SPACINGS, *_GROUPS, *_VOLUME_TAGS),
]
_FLAT, _TISSUE, _CENTIMETRES = 1, 1, 3  # codes of an ultrasound region

_MARK = b"DICM"
_FIRST_GROUPS = b"\2\0", b"\x08\0", b"\0\x08", b"\0\0"  # with which a bare data set can begin
_UID_ROOT = b"1.2.840.10008."  # of every transfer syntax and standard SOP class
_SNIFFED_BYTES = 1024

_AS_MASK = "is not read yet; export it as NIfTI or .seg.nrrd"
# The modality, a part of the SOP class's name, and the refusal.
_NO_SCANS = (
    ("SEG", "Segmentation Storage", f"a DICOM segmentation (SEG) {_AS_MASK}"),
    ("RTSTRUCT", "RT Structure Set", f"a DICOM segmentation as contours (RTSTRUCT) {_AS_MASK}"),
    ("RTDOSE", "RT Dose", "a DICOM dose (RTDOSE) is not read; save NIfTI"),
)


class NoScanError(InputError):
    """A sound DICOM file that is something else than a scan, such as a report."""


class Traits(NamedTuple):
    """What the slices of one volume share, nearly or exactly. Each is 0 if the header lacks it."""

    echo_time: float
    b_value: float
    complex_component: float
    echo_number: float
    temporal_position: float
    cardiac_phase: float
    respiratory_phase: float


class Slice(NamedTuple):
    """One plane of pixels. Geometry is in LPS, and empty where the header has none.

    Attributes:
      path: the file.
      number: of the slice in the file.
      study: the StudyInstanceUID and the FrameOfReferenceUID.
      series: the SeriesInstanceUID.
      instance: the SOPInstanceUID.
      shape: columns and rows.
      spacing: between columns and between rows, in mm.
      thickness: in mm, or 0 if it is not known.
      axes: the directions along a row and down a column.
      position: of the first pixel.
      contrast: tells echoes apart, or magnitude from phase.
      time: sorts slices of one position and contrast.
      inversion: the inversion time, which may drift from slice to slice.
      traits: tell whether slices of different positions belong to one volume.
      counters: sort those of one time. They begin with the acquisition's number.
      rescale: the slope and the intercept.
    """

    path: Path
    number: int
    study: tuple[str, str]
    series: str
    instance: str
    shape: tuple[int, int]
    spacing: tuple[float, ...]
    thickness: float
    axes: tuple[float, ...]
    position: tuple[float, ...]
    contrast: tuple[float | str, ...]
    time: tuple[float, ...]
    inversion: float
    traits: Traits
    counters: tuple[float, ...]
    rescale: tuple[float, float]


def is_dicom(path: Path) -> bool:
    """By its name, by the mark after its preamble, or without a preamble by its first fields."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    is_bare = start.startswith((_MARK, *_FIRST_GROUPS)) and _UID_ROOT in start
    return is_bare or start[128:132] == _MARK


def read_dataset(path: Path, **options: Any) -> Any:
    """`pydicom.dcmread`, with or without a preamble. The result names its transfer syntax."""
    import pydicom

    with path.open("rb") as file:
        has_only_mark = file.read(6) == _MARK + _FIRST_GROUPS[0]
        file.seek(0)
        source = io.BytesIO(bytes(128) + file.read()) if has_only_mark else file
        dataset = pydicom.dcmread(source, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little = dataset.original_encoding
        uid = pydicom.uid
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if is_implicit else explicit
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def read_slices(path: Path) -> list[Slice]:
    """From the header alone.

    Raises:
      NoScanError: the file is a segmentation, a report or the like.
    """
    header = read_dataset(path, stop_before_pixels=True, specific_tags=_TAGS)
    _check_is_scan(header)
    if "MOSAIC" in (header.get("ImageType") or ()) or any(tag in header for tag in _VOLUME_TAGS):
        raise InputError("mosaic, dose and SPECT volumes are not read; save NIfTI", "unsupported")
    shared, own = (header.get(name) or [] for name in _GROUPS)
    count = int(header.get("NumberOfFrames") or 1)
    if count > path.stat().st_size or len(own) not in (0, count):
        raise ValueError(f"it claims {count} frames that it does not hold")
    common = _fields([header]) | _fields(_macros(shared[:1]))
    if not own:
        first = _slice(path, 0, common)
        return [first._replace(number=number) for number in range(count)]
    return [_slice(path, n, common | _fields(_macros([group]))) for n, group in enumerate(own)]


def _check_is_scan(header: Any) -> None:
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    name = getattr(sop_class, "name", "")
    for modality, storage, refusal in _NO_SCANS:
        if header.get("Modality") == modality or storage in name:
            raise NoScanError(refusal, "unsupported")
    if "Rows" not in header:
        if not name or "Image Storage" in name or "Volume Storage" in name:
            raise ValueError("it is cut short, or is no DICOM file")
        raise NoScanError(f"this DICOM file ({name}) holds no image", "unsupported")


def _macros(groups: list[Any]) -> list[Any]:
    """The items that hold the fields of an enhanced file's functional groups."""
    sequences = (e for group in groups for e in group if e.VR == "SQ" and not e.is_private)
    return [item for sequence in sequences for item in sequence.value[:1]]


def _fields(datasets: list[Any]) -> dict[str, Any]:
    return {e.keyword: e.value for dataset in datasets for e in dataset if not e.is_empty}


def _slice(path: Path, number: int, fields: dict[str, Any]) -> Slice:
    def numbers(name: str) -> tuple[float, ...]:
        value = fields.get(name, ())
        if isinstance(value, str):  # a date or time, perhaps with marks, a time zone, or hidden
            digits = re.match(r"\d+(\.\d+)?", value.replace(":", ""))
            value = digits[0] if digits else ()
        return tuple(np.array(value, float, ndmin=1).tolist())

    def first(name: str) -> float:
        return (*numbers(name), 0.0)[0] if name in fields else 0.0

    def text(name: str) -> str:
        return str(fields.get(name, ""))

    words = re.findall(r"\w+", text("ComplexImageComponent") or text("ImageType"))
    spacings = _ultrasound_spacing(fields), *map(numbers, _SPACINGS)
    # An ultrasound volume need not be placed in the patient, and then has a space of its own.
    is_in_patient = "ImagePositionPatient" in fields and "ImageOrientationPatient" in fields
    space = "Patient" if is_in_patient else "Volume"
    return Slice(
        path,
        number,
        study=(text("StudyInstanceUID"), text("FrameOfReferenceUID")),
        series=text("SeriesInstanceUID"),
        instance=text("SOPInstanceUID"),
        shape=(fields["Columns"], fields["Rows"]),
        spacing=next((pair[::-1] for pair in spacings if len(pair) == 2 and min(pair) > 0), ()),
        thickness=first("SliceThickness"),
        axes=numbers(f"ImageOrientation{space}"),
        position=numbers(f"ImagePosition{space}"),
        contrast=(*map(first, _CONTRAST_NUMBERS), *map(text, _CONTRAST_WORDS)),
        time=tuple(map(first, _TIMES)),
        inversion=max(map(first, _INVERSIONS)),
        traits=Traits(
            first("EffectiveEchoTime") or first("EchoTime"),
            first("DiffusionBValue"),
            max((_COMPONENTS.get(word, 0) for word in words), default=0),
            first("EchoNumbers"),
            first("TemporalPositionIndex") or first("TemporalPositionIdentifier"),
            first("NominalPercentageOfCardiacPhase"),
            first("NominalPercentageOfRespiratoryPhase"),
        ),
        counters=tuple(map(first, _COUNTERS)),
        rescale=(first("RescaleSlope") or 1, first("RescaleIntercept")),
    )


def _ultrasound_spacing(fields: dict[str, Any]) -> tuple[float, ...]:
    """Between rows and between columns, unless the tissue regions disagree."""
    flat = [
        region
        for region in fields.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") == _FLAT
        and region.get("PhysicalUnitsXDirection") == _CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    regions = [region for region in flat if region.get("RegionDataType") == _TISSUE] or flat
    steps = 10 * abs(np.array([[r.PhysicalDeltaY, r.PhysicalDeltaX] for r in regions]))
    return tuple(steps[0].tolist()) if regions and np.allclose(steps, steps[0], 1e-3) else ()
