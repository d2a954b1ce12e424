"""One DICOM file's slices: what their headers say, and their pixels. Through pydicom.

No patient field is ever parsed.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.io.formats.opened import grey

SUFFIXES = (".dcm", ".dicom", ".ima")

_TIMES = (
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "NominalCardiacTriggerDelayTime",
    "TriggerTime",
    "FrameAcquisitionDateTime",
    "AcquisitionDate",
    "AcquisitionTime",
    "InstanceNumber",
)
_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
_VOLUME_TAGS = "GridFrameOffsetVector", "SliceVector"
_TAGS = [
    *("SeriesInstanceUID", "SOPInstanceUID", "ImageType", "Rows", "Columns", "NumberOfFrames"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "ImagerPixelSpacing"),
    *("SequenceOfUltrasoundRegions", "RescaleSlope", "RescaleIntercept"),
    *(*_TIMES, *_GROUPS, *_VOLUME_TAGS),
]
_FLAT, _TISSUE, _CENTIMETRES = 1, 1, 3  # codes of an ultrasound region
# Left to itself, pydicom would use GDCM for all of these, and that can end the process on bad data.
_DECODERS = {"50": "pillow", "80": "pyjpegls", "81": "pyjpegls", "90": "pillow", "91": "pillow"}


class Slice(NamedTuple):
    """One plane of pixels. Geometry is in LPS, and empty where the header has none.

    Attributes:
      path: the file.
      number: of the slice in the file.
      series: the SeriesInstanceUID.
      instance: the SOPInstanceUID.
      shape: columns and rows.
      spacing: between columns and between rows, in mm.
      axes: the directions along a row and down a column.
      position: of the first pixel.
      time: sorts slices at one position.
      rescale: the slope and the intercept.
    """

    path: Path
    number: int
    series: str
    instance: str
    shape: tuple[int, int]
    spacing: tuple[float, ...]
    axes: tuple[float, ...]
    position: tuple[float, ...]
    time: tuple[float, ...]
    rescale: tuple[float, float]


def is_dicom(path: Path) -> bool:
    """By its name, or else by the mark after its preamble."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_slices(path: Path) -> list[Slice]:
    """From the header alone. A file without an image, such as a report, has none."""
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=_TAGS)
    if "Rows" not in header:
        kind = header.file_meta.get("MediaStorageSOPClassUID")
        if kind is None or "Image Storage" in kind.name:
            raise ValueError("it is cut short, or is no DICOM file")
        return []
    if "MOSAIC" in (header.get("ImageType") or ()) or any(tag in header for tag in _VOLUME_TAGS):
        raise InputError("mosaic, dose and SPECT volumes are not read; save NIfTI", "unsupported")
    shared, own = (header.get(name) or [] for name in _GROUPS)
    count = int(header.get("NumberOfFrames") or 1)
    if count > path.stat().st_size or len(own) not in (0, count):
        raise ValueError(f"it claims {count} frames that it does not hold")
    return [
        _slice(path, number, header, [*own[number : number + 1], *shared])
        for number in range(count)
    ]


def _slice(path: Path, number: int, header: Any, groups: list[Any]) -> Slice:
    sources = [
        item
        for group in groups
        for e in group
        if e.VR == "SQ" and not e.is_private
        for item in e.value[:1]
    ]

    def numbers(name: str) -> tuple[float, ...]:
        values = (source.get(name) for source in (*sources, header))
        value = next((value for value in values if value not in (None, "")), ())
        if isinstance(value, str):  # a date or time, perhaps with marks, a time zone, or hidden
            digits = re.match(r"\d+(\.\d+)?", value.replace(":", ""))
            value = digits[0] if digits else ()
        return tuple(np.array(value, float, ndmin=1).tolist())

    spacings = _ultrasound_spacing(header), numbers("PixelSpacing"), numbers("ImagerPixelSpacing")
    return Slice(
        path,
        number,
        str(header.get("SeriesInstanceUID", "")),
        str(header.get("SOPInstanceUID", "")),
        (header.Columns, header.Rows),
        next((pair[::-1] for pair in spacings if len(pair) == 2 and min(pair) > 0), ()),
        numbers("ImageOrientationPatient"),
        numbers("ImagePositionPatient"),
        (*((*numbers(name), 0.0)[0] for name in _TIMES), number),
        ((*numbers("RescaleSlope"), 1)[0] or 1, (*numbers("RescaleIntercept"), 0)[0]),
    )


def _ultrasound_spacing(header: Any) -> tuple[float, ...]:
    """Between rows and between columns, unless the tissue regions disagree."""
    flat = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _FLAT
        and region.get("PhysicalUnitsXDirection") == _CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    regions = [region for region in flat if region.get("RegionDataType") == _TISSUE] or flat
    steps = 10 * abs(np.array([[r.PhysicalDeltaY, r.PhysicalDeltaX] for r in regions]))
    return tuple(steps[0].tolist()) if regions and np.allclose(steps, steps[0], 1e-3) else ()


def read_pixels(one: Slice) -> np.ndarray:
    """Rows by columns of grey in which bright is high, rescaled to the modality's unit."""
    import pydicom
    from pydicom import pixels

    meta, header = pydicom.filereader.read_file_meta_info, pydicom.Dataset()
    source: Any = one.path
    try:
        syntax = meta(one.path).TransferSyntaxUID
    except pydicom.errors.InvalidDicomError:  # no preamble
        syntax = pydicom.uid.ImplicitVRLittleEndian
    if not syntax.is_compressed:  # only a whole data set is checked for its length, or inflated
        source = header = _whole(one.path, syntax)
    decoder = _DECODERS.get(syntax.removeprefix("1.2.840.10008.1.2.4."), "")
    values = pixels.pixel_array(source, ds_out=header, index=one.number, decoding_plugin=decoder)

    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, _whole(one.path, syntax))
    if values.ndim == 3:
        return grey(values)
    if header.PhotometricInterpretation == "MONOCHROME1":
        values = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - values
    slope, intercept = one.rescale
    scaled = values * np.float32(slope) + np.float32(intercept)
    is_whole = values.dtype.kind != "f" and not (slope % 1 or intercept % 1)
    return scaled.astype(np.int16 if is_whole and abs(scaled).max() < 2**15 else np.float32)


def _whole(path: Path, syntax: Any) -> Any:
    import pydicom

    dataset = pydicom.dcmread(path, force=True)
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset
