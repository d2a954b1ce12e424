"""Cleaning, trimming and binning plain voxel arrays, on the host."""

import math

import numpy as np

from msljax.errors import InputError


def finite(voxels: np.ndarray) -> np.ndarray:
    """Replaces NaN and infinity by a finite neighbour's value, or else by the minimum."""
    if voxels.dtype.kind != "f" or (good := np.isfinite(voxels)).all():
        return voxels
    if not good.any():
        raise InputError("the image holds no finite value", "blank")
    filled = np.where(good, voxels, voxels.min(where=good, initial=np.inf))
    for axis in range(voxels.ndim):
        values, known = np.moveaxis(filled, axis, 0), np.moveaxis(good, axis, 0)
        np.copyto(values[1:], values[:-1], where=known[:-1] & ~known[1:])
    return filled


def content(voxels: np.ndarray, low: float) -> tuple[list[int], list[int]]:
    """The index range of the voxels above `low`. All others read as 0, like the outside."""
    flips = forwards(voxels)
    axes, voxels = _slowest_first(voxels), voxels[flips]
    # Two passes over the voxels, both in memory order, give every axis's profile.
    projection, first, stop = np.maximum.reduce(voxels, axes[0], keepdims=True), [], []
    for axis in range(voxels.ndim):
        others = tuple(other for other in axes if other != axis)
        profile = np.maximum.reduce(voxels if axis == axes[0] else projection, others)
        if not (used := (profile[flips[axis]] > low).nonzero()[0]).size:
            raise InputError(f"the image is blank: no value is above {low:g}", "blank")
        first.append(int(used[0]))
        stop.append(int(used[-1]) + 1)
    return first, stop


def block_sums(voxels: np.ndarray, factors: list[int], outside: float, dtype: type) -> np.ndarray:
    """Blocks at the far edges are completed with `outside`."""
    axes = list(range(voxels.ndim))
    if voxels.dtype.kind != "f":  # these sums are exact, so the fastest order gives the same
        axes, outside = _slowest_first(voxels), math.floor(outside)
    for axis in axes:
        if (factor := factors[axis]) == 1:
            continue
        along = voxels.swapaxes(0, axis)
        total: np.ndarray = along[::factor].astype(dtype)
        for phase in range(1, factor):
            part = along[phase::factor]
            total[: len(part)] += part
        if outside and len(along) % factor:
            total[-1] += -len(along) % factor * outside
        voxels, outside = total.swapaxes(0, axis), outside * factor
    return voxels


def block_means(voxels: np.ndarray, factors: list[int]) -> np.ndarray:
    """The next pyramid level of 8-bit voxels."""
    count = math.prod(factors)
    return (block_sums(voxels, factors, 0, np.uint16) + count // 2) // count


def forwards(voxels: np.ndarray) -> tuple[slice, ...]:
    """Reverses the axes that run backwards in memory, where NumPy is several times as slow."""
    return tuple(slice(None, None, -1 if stride < 0 else 1) for stride in voxels.strides)


def _slowest_first(voxels: np.ndarray) -> list[int]:
    strides = [-abs(stride) for stride in voxels.strides]
    return sorted(range(voxels.ndim), key=strides.__getitem__)
