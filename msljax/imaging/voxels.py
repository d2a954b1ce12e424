"""Cleaning, trimming and binning plain voxel arrays, in NumPy or JAX."""

import math
from typing import cast

import numpy as np

from msljax.errors import InputError
from msljax.geometry.arrays import Array, SameArray, assigned, incremented, namespace

_INTENSITY_SAMPLES = 5000


def finite(voxels: SameArray) -> SameArray:
    """Replaces NaN and infinity by a finite neighbour's value, or else by the minimum.

    Raises:
      InputError: no value is finite. Under JAX, which cannot raise, all become -inf and so blank.
    """
    if voxels.dtype.kind != "f":
        return voxels
    xp = namespace(voxels)
    good = xp.isfinite(voxels)
    if xp is np and good.all():
        return voxels
    if xp is np and not good.any():
        raise InputError("the image holds no finite value", "blank")
    lowest = xp.where(good.any(), voxels.min(where=good, initial=np.inf), -np.inf)
    filled = xp.where(good, voxels, lowest)
    for axis in range(voxels.ndim):
        values, known = filled.swapaxes(0, axis), good.swapaxes(0, axis)
        later = xp.where(known[:-1] & ~known[1:], values[:-1], values[1:])
        filled = assigned(values, slice(1, None), later).swapaxes(0, axis)
    return cast(SameArray, filled)


def sorted_samples(voxels: Array) -> Array:
    """A few thousand evenly spread values in float32, sorted. Any NaN comes last."""
    stride = max(1, round((voxels.size / _INTENSITY_SAMPLES) ** (1 / voxels.ndim)))
    spread = voxels[tuple(slice(min(stride, n) // 2, None, stride) for n in voxels.shape)]
    values: Array = namespace(voxels).sort(spread.astype(np.float32), axis=None)
    return values


def finite_samples(voxels: np.ndarray) -> np.ndarray:
    """The finite ones among `sorted_samples`."""
    values = np.asarray(sorted_samples(voxels))
    return np.asarray(values[np.isfinite(values)])


def content(voxels: Array, low: float | Array) -> tuple[list[Array], list[Array]]:
    """The index range of the voxels above `low`. All others read as 0, like the outside.

    Raises:
      InputError: there is no such voxel. Under JAX, which cannot raise, the range is then empty.
    """
    flips = forwards(voxels)
    axes, voxels = _slowest_first(voxels), voxels[flips]
    # Two passes over the voxels, both in memory order, give every axis's profile.
    projection, first, stop = voxels.max(axes[0], keepdims=True), [], []
    for axis in range(voxels.ndim):
        others = tuple(other for other in axes if other != axis)
        is_used = (voxels if axis == axes[0] else projection).max(others)[flips[axis]] > low
        first.append(is_used.argmax())
        stop.append((len(is_used) - is_used[::-1].argmax()) * is_used[first[-1]])
    if isinstance(voxels, np.ndarray) and not stop[0]:
        raise InputError(f"the image is blank: no value is above {low:g}", "blank")
    return first, stop


def block_sums(voxels: Array, factors: tuple[int, ...], outside: float, dtype: type) -> Array:
    """The sum of each block of `factors` voxels. Those at the far edges are filled by `outside`."""
    axes = list(range(voxels.ndim))
    if voxels.dtype.kind != "f":  # these sums are exact, so the fastest order gives the same
        axes, outside = _slowest_first(voxels), math.floor(outside)
    for axis in axes:
        if (factor := factors[axis]) == 1:
            continue
        along = voxels.swapaxes(0, axis)
        total: Array = along[::factor].astype(dtype)
        for phase in range(1, factor):
            part = along[phase::factor]
            total = incremented(total, slice(len(part)), part)
        if lacking := -len(along) % factor:
            total = incremented(total, -1, lacking * outside)
        voxels, outside = total.swapaxes(0, axis), outside * factor
    return voxels


def block_means(voxels: SameArray, factors: tuple[int, ...]) -> SameArray:
    """The next pyramid level of 8-bit voxels."""
    count = math.prod(factors)
    return cast(SameArray, (block_sums(voxels, factors, 0, np.uint16) + count // 2) // count)


def forwards(voxels: Array) -> tuple[slice, ...]:
    """Reverses the axes that run backwards in memory, where NumPy is several times as slow."""
    return tuple(slice(None, None, -1 if stride < 0 else 1) for stride in _strides(voxels))


def _slowest_first(voxels: Array) -> list[int]:
    strides = [-abs(stride) for stride in _strides(voxels)]
    return sorted(range(voxels.ndim), key=strides.__getitem__)


def _strides(voxels: Array) -> tuple[int, ...]:
    """XLA chooses its own layout, so for JAX all axes are alike."""
    return voxels.strides if isinstance(voxels, np.ndarray) else (1,) * voxels.ndim
