"""Masks whose values were blurred, resized, compressed or predicted. Host only.

In a label map, every value is a structure. In a soft mask, the values between the background's and
the object's belong to the object's edge, so it is thresholded halfway.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from msljax.errors import InputError
from msljax.imaging.voxels import content

_ROUNDING = 0.02  # a float this near a whole number stands for it
_BYTE_ERROR = 1.01 / 510  # of the range; half a step where floats are scaled into 8 bits
_FEW_LABELS = 8  # below this peak, a thin layer of 1 around a 2 is a structure, and not an edge
_MOSTLY = 0.8  # of a value's voxels, for it to count as a value of the edges
_MANY_LEVELS = 16  # no label map nests this many structures in the order of their values
_FEWEST_LEVELS = 3  # between the background and the object; fewer are walls, and no blur
# An edge crosses the grid, so each of its values lies in specks. A thin structure is a whole layer.
# A blur with few grey levels has layers too, but it has no cliff: no step of over half the peak.
_LAYER_VOXELS, _LEVELS_TRIED = 12, 9
# Ringing scatters several values, each over several voxels, beside a solid object near the peak.
# A label map of single points or of thin lines does not have all three.
_RINGING_VALUES, _RINGING_VOXELS, _SOLID_SHARE = 6, 4, 0.1
_LEAST_LOSSY_PEAK = 16  # JPEG's noise is as large as smaller values
_OVERSHOOT = 0.3  # of the peak; cubic interpolation and JPEG ring this far above the object's value
_USUAL_LEVELS, _NEAR = (1, 255), 0.12  # a value within this share of a level is that level
# Around a flat voxel, the values span less than this share of the peak, and of the steepest edge.
_FLAT_OF_PEAK, _FLAT_OF_EDGE = 0.2, 0.4
_LEVEL_BINS = 25  # the lowest bin is the background's noise
_SECOND_LEVEL = 0.02  # of the object's voxels; fewer at another level are noise
_TAIL_WIDTHS, _JPEG_BLOCK = 2, 8  # how far a blur fades out, in edge widths, and JPEG, in pixels
_HALO_FLOOR = 0.08  # of the object's level; what is fainter is noise
_HALO_WIDTH = 0.05  # in voxels; anything thinner is noise too
_CURVATURE = 0.15  # per voxel; a curved edge spills more than it loses, by the square of its width

SEVERAL_LEVELS = (
    "it holds {kind} with more than one level, so its structures cannot be told from its edges; "
    "threshold it, or save the original labels without loss (resize by nearest neighbour)"
)


class LabelMap(NamedTuple):
    """A mask as whole numbers, and whether it was soft and so has been thresholded."""

    values: np.ndarray
    was_soft: bool = False


def label_map(values: np.ndarray, *, is_lossy: bool = False, is_named: bool = False) -> LabelMap:
    """A mask as whole numbers. A soft mask becomes 0 and its object's value.

    Args:
      values: the mask as it is stored.
      is_lossy: whether it was a JPEG.
      is_named: whether the user chooses among its values, and so knows a few of them as labels.

    Raises:
      InputError: it is soft and has several levels, or is too faint to threshold.
    """
    if values.dtype.kind == "f":
        values = _rounded(np.nan_to_num(values, posinf=0, neginf=0))
    is_fractional = values.dtype.kind == "f"
    peak = values.max()
    if peak <= 0 or (peak < _FEW_LABELS and not (is_fractional or is_lossy)):
        return LabelMap(values.astype(np.int32) if is_fractional else values)

    first, stop = content(values, 0)
    window = tuple(slice(max(low - 1, 0), high + 1) for low, high in zip(first, stop, strict=True))
    part = values[window]
    if is_lossy and peak < _LEAST_LOSSY_PEAK:
        raise InputError(f"lossy compression has mixed up its values of 0 to {peak}; save a PNG")
    if ((part == 0) | (part == peak)).all():
        value = np.int32(max(round(float(peak)), 1))
        return LabelMap((values > 0) * value if is_fractional else values)
    if not (is_fractional or is_lossy or _is_soft(part, is_named)):
        return LabelMap(values)
    if peak <= 0.5:
        raise InputError(f"it holds fractions of at most {peak:.2g}; threshold it")
    kind = "fractions" if is_fractional else "lossy values" if is_lossy else "soft edges"
    if is_fractional and peak < _FEW_LABELS:  # an interpolated label map keeps its whole numbers
        lower_labels = np.isin(part, range(1, round(float(peak))))
        if lower_labels.sum() > _SECOND_LEVEL * np.count_nonzero(part):
            raise InputError(SEVERAL_LEVELS.format(kind=kind))
    level = _object_level(part.astype(np.float32), kind)
    if not is_fractional and _has_dim_structure(part, level):
        raise InputError(SEVERAL_LEVELS.format(kind=kind))
    return LabelMap((values > level / 2) * np.int32(max(round(level), 1)), was_soft=True)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Floats as the integers that they stand for, or as they are if they are fractions."""
    whole = np.rint(values)
    error = abs(values - whole).max()
    # Scaling moves all voxels of a label alike, so rounding them merges no two values.
    is_whole = error <= _ROUNDING or (
        error <= _BYTE_ERROR * np.ptp(values) and len(np.unique(values)) == len(np.unique(whole))
    )
    return whole.astype(np.int32) if is_whole and whole.max() >= 1 else values


def _is_soft(values: np.ndarray, is_named: bool) -> bool:
    """Whether most of the values lie only on slopes or in scattered voxels, and fill no region."""
    peak, has_cliff = values.max(), False
    between = (values != 0) & (values != peak)
    levels, counts = np.unique(values[between], return_counts=True)
    if len(levels) < (_MANY_LEVELS if is_named else _FEWEST_LEVELS):
        return False

    on_slope, even_axes = np.zeros(values.shape, bool), np.zeros(values.shape, np.uint8)
    for axis in range(values.ndim):
        along = np.moveaxis(values, axis, 0)
        steps = np.maximum(along[1:], along[:-1]) - np.minimum(along[1:], along[:-1])
        has_cliff |= steps.max(initial=0) > peak / 2
        rises, falls = along[1:] > along[:-1], along[1:] < along[:-1]
        slopes = (rises[1:] & rises[:-1]) | (falls[1:] & falls[:-1])
        np.moveaxis(on_slope, axis, 0)[1:-1] |= slopes
        is_equal, has_equal = ~(rises | falls), np.zeros(along.shape, bool)
        has_equal[1:] = is_equal
        has_equal[:-1] |= is_equal
        even_axes += np.moveaxis(has_equal, 0, axis)

    if len(levels) >= _MANY_LEVELS and not has_cliff:
        return True

    def lie_mostly(where: np.ndarray) -> np.ndarray:
        places = np.searchsorted(levels, values[between & where])
        return np.bincount(places, minlength=len(levels)) >= _MOSTLY * counts

    # The faint tails of a wide blur are flat, so values count by how far they are from both ends.
    weights = np.minimum(abs(levels.astype(float)), float(peak) - levels)
    if np.average(lie_mostly(on_slope), weights=weights) > 0.5:
        return not (has_cliff and _are_layers(values, levels))
    is_scattered = lie_mostly(on_slope | (even_axes < 2))
    if is_scattered.sum() < max(_RINGING_VALUES, len(levels) / 2):
        return False
    solid = ndimage.binary_erosion(values > (1 - _OVERSHOOT) * peak).sum()
    return bool(
        counts[is_scattered].mean() >= _RINGING_VOXELS
        and solid >= _SOLID_SHARE * np.count_nonzero(values)
    )


def _are_layers(values: np.ndarray, levels: np.ndarray) -> bool:
    """Whether nearly all of these values lie in large connected pieces."""
    tried = levels[:: -(-len(levels) // _LEVELS_TRIED)]
    neighbours = np.ones((3,) * values.ndim)
    masks = (values == level for level in tried)
    sizes = [mask.sum() / ndimage.label(mask, neighbours)[1] for mask in masks]
    return bool(np.quantile(sizes, 0.25) >= _LAYER_VOXELS)


def _object_level(values: np.ndarray, kind: str) -> float:
    """The value inside the object, unless some other structure has another one."""
    peak = float(values.max())
    spans = ndimage.maximum_filter(values, 3) - ndimage.minimum_filter(values, 3)
    is_flat = spans <= min(_FLAT_OF_PEAK * peak, _FLAT_OF_EDGE * spans.max())
    high = values[is_flat & (values > (1 - _OVERSHOOT) * peak)]
    level = float(np.median(high)) if high.size else peak

    # Ringing is flat too, but it keeps returning to the background's value or the object's.
    is_flat &= spans < np.minimum(abs(values), abs(values - level)) / 2
    others = values[is_flat & (values > level / _LEVEL_BINS) & (abs(values / level - 1) > _NEAR)]
    histogram, _ = np.histogram(others, _LEVEL_BINS, (0, peak))
    has_plateau = (histogram[1:] + histogram[:-1]).max() > _SECOND_LEVEL * (
        values > level / 2
    ).sum()
    if has_plateau or _has_halo(values / level):
        raise InputError(SEVERAL_LEVELS.format(kind=kind))
    # A small object may be blurred so much that it nowhere reaches its value.
    return next((usual for usual in _USUAL_LEVELS if abs(level / usual - 1) < _NEAR), level)


def _has_dim_structure(values: np.ndarray, level: float) -> bool:
    """Whether a region of one value, however faint, lies beyond the reach of the object's edge."""
    inside = values > level / 2
    edge = np.count_nonzero(abs(values / level - 0.5) < 0.5 - _NEAR)
    reach = round(_TAIL_WIDTHS * edge / _faces(inside)) + (_JPEG_BLOCK if values.ndim == 2 else 1)
    beyond = ~ndimage.maximum_filter(inside, 2 * reach + 1)
    if not (beyond & (values == 0)).any():  # the background itself is faint, and not 0
        return False
    is_even = ndimage.maximum_filter(values, 3) == ndimage.minimum_filter(values, 3)
    return bool((beyond & is_even & (values > 0)).sum() > _SECOND_LEVEL * inside.sum())


def _faces(inside: np.ndarray) -> int:
    """The area of a region's surface, in faces of voxels."""
    return sum(int(np.diff(inside, axis=axis, prepend=False).sum()) for axis in range(inside.ndim))


def _has_halo(shares: np.ndarray) -> bool:
    """Whether a dim structure lines the object, too thin to be flat anywhere.

    Blurring moves as much out of the object as is then missing inside. A halo adds to the outside.
    """
    inside = shares > 0.5
    beyond = ~ndimage.binary_dilation(inside)  # the first layer may be up to half covered
    spilled = shares[beyond & (shares > _HALO_FLOOR)].sum()
    missing = abs(1 - shares[inside]).sum()
    faces = _faces(inside)
    return bool(spilled > missing + max(_HALO_WIDTH * faces, _CURVATURE * missing**2 / faces))
