"""TIFF pictures, cines and z-stacks, through tifffile."""

import contextlib
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from msljax.errors import InputError
from msljax.io.images.opened import Opened, check_size, grey, millimetres, once, stacked

_MARKS = b"II", b"MM"
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_JPEG = 7  # a compression whose decoder turns YCbCr into RGB
# By the orientation tag: whether rows and columns swap, and the steps along them after that.
_TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_STRAIGHT_LINE, _SIGNED = 0, (-32768, 1)  # a calibration function of ImageJ, and its coefficients
_NO_SPACING = None, "", "pixel", "pixels", "inch"  # ImageJ makes inches of a DPI tag


def open_tiff(path: Path) -> Opened | None:
    """Pages are frames, unless the metadata make them the slices of a z-stack.

    Gives None for what is left to Pillow: another format under this name, or colours such as CMYK.
    """
    import tifffile

    with contextlib.ExitStack() as closing:
        stream = closing.enter_context(path.open("rb"))
        if stream.read(2) not in _MARKS:
            return None
        stream.seek(0)
        file: Any = closing.enter_context(tifffile.TiffFile(stream))
        _check_is_whole(file)
        first = file.pages.first
        is_decoded_as_rgb = first.photometric == _YCBCR and first.compression == _JPEG
        if first.photometric > _PALETTE and not is_decoded_as_rgb:
            return None
        shape = (first.imagewidth, first.imagelength)[:: -1 if _turn(first)[0] else 1]
        if (stack := _stack(file)) is not None:
            return _open_stack(file, stack, shape, closing)
        if first.imagedepth > 1:
            raise InputError("its pages are volumes; save it as OME-TIFF or NIfTI", "unsupported")
        pages = [page for page in file.pages if not page.keyframe.is_reduced] or [first]

        def voxels(frame: int) -> np.ndarray:
            check_size(pages[frame].shape)
            stored = _calibrated(pages[frame].asarray(), file)
            return _shown(stored, pages[frame].keyframe, has_palette=True).T

        return Opened((*shape, 1), len(pages), voxels, close=_handed_over(closing, shape))


def _handed_over(closing: contextlib.ExitStack, shape: tuple[int, ...]) -> Any:
    """What closes the file from now on. A refusal comes first, while it is still being closed."""
    check_size(shape)
    return closing.pop_all().close


def _check_is_whole(file: Any) -> None:
    """Where a file is cut short, tifffile gives the pages that are left and raises nothing."""
    if not len(file.pages):
        raise ValueError("it has no page")
    file.filehandle.seek(file.pages.next_page_offset)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"it ends after page {len(file.pages)}")


def _stack(file: Any) -> Any:
    """The series that the metadata describe, if it has slices, or planes without a page."""
    if not (file.is_imagej or file.is_ome or file.is_shaped):
        return None
    series = file.series[0]
    if file.is_imagej and series.kind != "imagej" and file.imagej_metadata.get("slices", 1) > 1:
        raise ValueError("its ImageJ header does not match its pages")
    if not any("Z" in own.axes or own.is_truncated for own in file.series):
        return None
    if len(file.series) > 1 or series.is_multifile:
        message = "it holds several stacks, or a part of one; save one stack in one file"
        raise InputError(message, "unsupported")
    return series


def _open_stack(
    file: Any, series: Any, shape: tuple[int, ...], closing: contextlib.ExitStack
) -> Opened:
    """Each channel at each time is a frame."""
    page = series.keyframe
    lengths = {
        axis: length
        for axis, length in zip(series.axes, series.shape, strict=True)
        if axis not in "YXS"
    }
    depth, count = lengths.get("Z", 1), math.prod(lengths.values())
    planes = np.arange(count).reshape(*lengths.values())
    if "Z" in lengths:
        planes = np.moveaxis(planes, list(lengths).index("Z"), -1)
    planes = planes.reshape(-1, depth)
    has_pages = len(series) == count  # ImageJ writes only the first page's header beyond 4 GB
    if not has_pages:
        check_size(series.shape)
    elif any(own is None for own in series):
        raise ValueError("some of its slices are missing")
    whole = once(lambda: series.asarray().reshape(count, *series.shape[len(lengths) :]))

    def voxels(frame: int) -> np.ndarray:
        numbers = planes[frame].tolist()
        stored = (series[n].asarray() if has_pages else whole()[n] for n in numbers)
        # The palette of a stack only colours it on the screen.
        shown = (_shown(_calibrated(plane, file), page, has_palette=False) for plane in stored)
        return stacked(shown, depth).T

    spacing = _spacing(file) if depth > 1 else None
    if spacing and _turn(page)[0]:
        spacing[:2] = spacing[1::-1]
    affine, shape = np.diag([*spacing, 1]) if spacing else None, (*shape, depth)
    return Opened(shape, len(planes), voxels, affine, close=_handed_over(closing, shape))


def _spacing(file: Any) -> list[float] | None:
    """Along x, y and z in mm, if all three are known."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        assert pixels is not None
        steps: list[Any] = [pixels.get(f"PhysicalSize{axis}") for axis in "XYZ"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XYZ"]
    elif file.is_imagej:
        fields = file.imagej_metadata
        steps = [*(1 / count for count in file.pages.first.resolution), fields.get("spacing", 1)]
        units = [fields.get(name, fields.get("unit")) for name in ("unit", "yunit", "zunit")]
    else:
        return None
    if not all(steps) or any(unit in _NO_SPACING for unit in units):
        return None
    return [
        abs(float(step)) * millimetres(unit.lower().replace("\\u00b5", "µ"))  # as ImageJ escapes it
        for step, unit in zip(steps, units, strict=True)
    ]


def _calibrated(values: np.ndarray, file: Any) -> np.ndarray:
    """ImageJ stores signed and rescaled values as unsigned ones, with a line to restore them."""
    fields = file.imagej_metadata if values.dtype == np.uint16 and file.is_imagej else {}
    if fields.get("cf") != _STRAIGHT_LINE or file.pages.first.photometric == _PALETTE:
        return values
    intercept, slope = fields.get("c0", 0), fields.get("c1", 1)
    line = values * np.float32(slope) + np.float32(intercept)
    return line.astype(np.int16) if (intercept, slope) == _SIGNED else line


def _turn(page: Any) -> tuple[bool, int, int]:
    return _TURNS.get(page.tags.valueof("Orientation", 1), _TURNS[1])


def _shown(values: np.ndarray, page: Any, *, has_palette: bool) -> np.ndarray:
    """Rows by columns of grey in which bright is high, turned as viewers show them."""
    if page.samplesperpixel > 1:
        values = np.moveaxis(values, page.axes.index("S") - len(page.axes), -1)
        is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE)
        values = values[..., 0] if is_grey else grey(values)
    values = values.reshape(page.imagelength, page.imagewidth)
    if page.photometric == _PALETTE and has_palette:
        colours = page.colormap.T
        values = grey((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))[
            values.astype(np.intp)
        ]
    bits = page.bitspersample
    if values.dtype == bool:
        values, bits = values * np.uint8(255), 8
    if page.photometric == _WHITE_IS_ZERO:
        values = {"u": 2**bits - 1, "i": -1}.get(values.dtype.kind, 0) - values
    is_swapped, down, across = _turn(page)
    return (values.T if is_swapped else values)[::down, ::across]
