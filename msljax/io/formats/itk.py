"""NRRD and MetaImage, through SimpleITK, which gives both in LPS."""

import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.formats.opened import RAS_FROM_LPS, Opened, check_size, grey, millimetres

SUFFIXES = (".seg.nrrd", ".seq.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
DETACHED_SUFFIXES = (".nhdr", ".mhd")

_HEADER_BYTES = 2**16
# SimpleITK gives a spacing of 1 where there is none, and passes over NRRD's units.
_SPACING = re.compile(
    rb"^(space directions:|spacings:|ElementSpacing|ElementSize).*\d", re.MULTILINE
)
_UNITS = re.compile(rb"^(?:space )?units:(.*)", re.MULTILINE)
_FLAT_CINE = re.compile(rb"^kinds: *\S+ +\S+ +time\s*$", re.MULTILINE)
_ZLIB_DATA = re.compile(rb"CompressedData *= *True.*?ElementDataFile *= *(.+?)\r?\n", re.DOTALL)
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)
_COLOUR = re.compile(rb"^kinds:.*color", re.MULTILINE)


def open_itk(path: Path) -> Opened:
    """A fourth axis holds frames, and so do several values per voxel that are no colour."""
    header = read_header(path)
    with path.open("rb") as file:
        text = file.read(_HEADER_BYTES)
    dim, values = header.GetDimension(), header.GetNumberOfComponents()
    shape = (*header.GetSize(), 1, 1)[:4]
    if dim > 4 or (dim == 4 and values > 1):
        raise InputError("it has more than four axes; save one channel", "unsupported")
    check_size((*shape, values))  # frames cannot be read one by one
    is_bytes = header.GetPixelID() == _library().sitkVectorUInt8 and not path.name.endswith("nrrd")
    is_colour = values in (3, 4) and (is_bytes or _COLOUR.search(text))

    affine, kept = np.eye(4), min(dim, 3)
    if _FLAT_CINE.search(text):
        shape, kept = (*shape[:2], 1, shape[2]), 2
    axes = np.reshape(header.GetDirection(), (dim, dim)) * header.GetSpacing()
    affine[:kept, :kept], affine[:kept, 3] = axes[:kept, :kept], header.GetOrigin()[:kept]
    units = re.findall('"([^"]+)"', found[1].decode()) if (found := _UNITS.search(text)) else []
    for axis, unit in enumerate(units[:kept]):
        affine[axis] *= millimetres(unit)

    def voxels(frame: int) -> np.ndarray:
        if data := _ZLIB_DATA.search(text):
            _check_stream(
                *(
                    (path, data.end())
                    if data[1] == b"LOCAL"
                    else (path.parent / data[1].decode(), 0)
                )
            )
        array = read_array(path).reshape(*shape[::-1], values)
        if is_colour:
            return grey(array[0]).T
        return (array[0, ..., frame] if values > 1 else array[frame, ..., 0]).T

    frames = 1 if is_colour else shape[3] * values
    return Opened(
        shape[:3], frames, voxels, RAS_FROM_LPS @ affine if _SPACING.search(text) else None
    )


def data_files(header: Path) -> list[Path]:
    """The file of voxels that a detached header names. For a list or a pattern, no real file."""
    return [header.parent / os.fsdecode(name) for name in _DATA_FILE.findall(header.read_bytes())]


def read_header(path: Path) -> Any:
    """SimpleITK's reader, with the header read."""
    reader = _library().ImageFileReader()
    reader.SetFileName(str(path))
    _explained(reader.ReadImageInformation)
    return reader


def read_array(path: Path) -> np.ndarray:
    """All values, with the slowest axis first."""
    return np.asarray(_library().GetArrayFromImage(_explained(read_header(path).Execute)))


def _check_stream(path: Path, start: int) -> None:
    """MetaImage's reader goes on with garbage where its compressed data are damaged."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(2**16):
            stream.decompress(block)
    if not stream.eof:
        raise ValueError("its compressed data end early")


def _library() -> Any:
    import SimpleITK

    return SimpleITK


def _explained(read: Any) -> Any:
    """ITK's errors begin with the place in its source."""
    try:
        return read()
    except RuntimeError as error:
        raise ValueError(str(error).strip().splitlines()[-1].rpartition("ERROR: ")[2]) from error
