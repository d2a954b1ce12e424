"""NRRD and MetaImage, through SimpleITK, which gives both in LPS."""

import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.images.opened import RAS_FROM_LPS, Opened, check_size, grey, millimetres, once

SUFFIXES = (".seg.nrrd", ".seq.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
DETACHED_SUFFIXES = (".nhdr", ".mhd")

_HEADER_BYTES = 2**16
# SimpleITK gives a spacing of 1 where there is none, and passes over NRRD's units.
_SPACING = re.compile(
    rb"^(space directions:|spacings:|ElementSpacing|ElementSize).*\d", re.MULTILINE
)
_ZLIB_DATA = re.compile(rb"CompressedData *= *True.*?ElementDataFile *= *(.+?)\r?\n", re.DOTALL)
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)
_SPACE_KINDS = "domain", "space", "???", "none"
_TRANSPOSED_BYTES = 2**17  # at a time, so that they stay in the processor's cache


def open_itk(path: Path) -> Opened:
    """A time or fourth axis holds frames, and so do several values per voxel that are no colour."""
    header = read_header(path)
    with path.open("rb") as file:
        text = file.read(_HEADER_BYTES)
    size, values = header.GetSize(), header.GetNumberOfComponents()
    dim, kinds = len(size), _field(text, b"kinds").lower().split()
    is_colour = values in (3, 4) and _is_colour(header, kinds)
    if dim > 4 or (dim == 4 and values > 1 and not is_colour):
        raise InputError("it has more than four axes; save one channel", "unsupported")
    check_size((*size, values))  # frames cannot be read one by one

    # SimpleITK keeps a time axis where the file has it, as if it were an axis of space.
    own_kinds = [kind for kind in kinds if kind in (*_SPACE_KINDS, "time")]
    time = own_kinds.index("time") if "time" in own_kinds else 3
    if time < dim and values > 1 and not is_colour:
        raise InputError("it has several values per voxel and frame; save one", "unsupported")
    space = [axis for axis in range(dim) if axis != time]
    shape = (*(size[axis] for axis in space), 1, 1)[:3]
    frames = size[time] if time < dim else 1 if is_colour else values

    @once
    def whole() -> tuple[np.ndarray, Any]:
        """The frames, and the image whose memory they may share."""
        if data := _ZLIB_DATA.search(text):
            is_local = data[1] == b"LOCAL"
            _check_stream(
                *((path, data.end()) if is_local else (path.parent / data[1].decode(), 0))
            )
        image = read_whole(path)
        array = _library().GetArrayViewFromImage(image)
        array = grey(array) if is_colour else array
        if frames > 1 and (time == 0 or time >= dim):
            array = _transposed(array.reshape(-1, frames))
        elif frames > 1:
            array = np.moveaxis(array, dim - 1 - time, 0)
        return array.reshape(frames, *shape[::-1]), image

    def voxels(frame: int) -> np.ndarray:
        array, _ = whole()
        return np.array(array[frame]).T  # a copy, which outlives the image

    affine = _affine(header, text, space, kinds) if _SPACING.search(text) else None
    return Opened(shape, frames, voxels, affine)


def _field(text: bytes, name: bytes) -> str:
    """The value of a field of an NRRD header, or "" if it has none."""
    found = re.search(rb"^" + name + rb":(.*)", text, re.MULTILINE)
    return found[1].decode(errors="replace") if found else ""


def _is_colour(header: Any, kinds: list[str]) -> bool:
    """ITK writes a colour image as vectors of bytes. Slicer's frames and layers are a list."""
    if any(kind.endswith("color") for kind in kinds):
        return True
    is_segmentation = any(key.startswith("Segment") for key in header.GetMetaDataKeys())
    is_bytes = header.GetPixelID() == _library().sitkVectorUInt8
    return is_bytes and "list" not in kinds and not is_segmentation


def _affine(header: Any, text: bytes, space: list[int], kinds: list[str]) -> np.ndarray:
    dim, affine, kept = header.GetDimension(), np.eye(4), len(space)
    axes = np.reshape(header.GetDirection(), (dim, dim)) * header.GetSpacing()
    # Without directions, the world's axes are the array's, with time among them.
    world = list(range(kept)) if _field(text, b"space directions") else space
    affine[:kept, :kept] = axes[np.ix_(world, space)]
    affine[:kept, 3] = np.take(header.GetOrigin(), world)
    units = re.findall('"([^"]*)"', _field(text, b"space units"))
    if not units:  # these are given for every axis, also for one of time or colour
        units = re.findall('"([^"]*)"', _field(text, b"units"))
        if kinds:
            units = [unit for unit, kind in zip(units, kinds, strict=False) if kind in _SPACE_KINDS]
    for axis, unit in enumerate(units[:kept]):
        affine[axis] *= millimetres(unit)
    return np.asarray(RAS_FROM_LPS @ affine)


def _transposed(array: np.ndarray) -> np.ndarray:
    """A contiguous transpose. Gathering each frame by itself would pass over all of them."""
    result = np.empty(array.shape[::-1], array.dtype)
    step = max(_TRANSPOSED_BYTES // array[0].nbytes, 1)
    for start in range(0, len(array), step):
        result[:, start : start + step] = array[start : start + step].T
    return result


def data_files(header: Path) -> list[Path]:
    """The file of voxels that a detached header names. For a list or a pattern, no real file."""
    return [header.parent / os.fsdecode(name) for name in _DATA_FILE.findall(header.read_bytes())]


def read_header(path: Path) -> Any:
    """SimpleITK's reader, with the header read."""
    reader = _library().ImageFileReader()
    reader.SetFileName(str(path))
    _explained(reader.ReadImageInformation)
    return reader


def read_whole(path: Path) -> Any:
    """SimpleITK's image."""
    return _explained(read_header(path).Execute)


def read_array(path: Path) -> np.ndarray:
    """All values, with the slowest axis first."""
    return np.asarray(_library().GetArrayFromImage(read_whole(path)))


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
