"""Cutting a box out of an image, upright, and mapping a result back. Host only."""

import dataclasses
import itertools
import math

import numpy as np
import scipy  # loads `ndimage` on first use, which takes a third as long as JAX
from numpy.typing import ArrayLike

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging.image import MAX_VOXELS, Image
from msljax.imaging.voxels import finite

_BLUR_REACH = 3.0  # in standard deviations
_SPACINGS = 1e-9, 1e4  # in mm: finer than any microscope's voxel, and longer than any patient
_BYTES_PER_VOXEL = 24  # at the peak of cutting and writing a crop: its values, masks and indices


def crop(
    image: Image,
    pose: Pose,
    *,
    margin: float = 0.0,
    spacing: ArrayLike | None = None,
    shape: ArrayLike | None = None,
    nearest: bool = False,
) -> Image:
    """The box's content with box axis i as array axis i, and an affine that lays it over `image`.

    Values keep the source's unit. Outside the image they are its minimum. Where the crop is coarser
    than the source, the source is smoothed first, so that nothing aliases.

    Args:
      image: the source.
      pose: the box, in its world coordinates.
      margin: added on each side, in the image's unit.
      spacing: of the crop, one number or one for each axis; by default the source's finest.
      shape: of the crop. Alone, it stretches the box and margin to fit. With `spacing`, it gives a
        fixed window about the box's centre.
      nearest: take the nearest voxel and keep the type, for masks. Otherwise the crop is float32.

    Raises:
      InputError: an argument does not fit the image, or the crop would be over the limit.
    """
    if not isinstance(pose, Pose) or np.shape(pose.center) != (image.dim,):
        raise InputError(f"a crop needs one {image.dim}D box; an absent or failed result has none")
    extent = np.asarray(pose.size) + 2 * margin
    if not (np.isfinite(extent) & (extent > 0)).all():
        raise InputError(f"a margin of {margin} leaves nothing of a box of size {pose.size}")
    finest = np.full(image.dim, image.spacing.min())
    steps = finest if spacing is None else per_axis("spacing", spacing, image.dim)
    lengths = per_axis("shape", extent / steps * (1 - 1e-7) if shape is None else shape, image.dim)
    if spacing is None and shape is not None:
        steps = extent / lengths
    affine = np.eye(image.dim + 1)
    affine[:-1, :-1] = np.asarray(pose.rotation) * steps
    affine[:-1, -1] = pose.center - affine[:-1, :-1] @ (lengths - 1) / 2
    voxels = _sampled(image, affine, tuple(lengths), nearest, fill=None)
    return dataclasses.replace(image, voxels=voxels, affine=affine)


def per_axis(name: str, value: ArrayLike, dim: int) -> np.ndarray:
    """A crop's spacing or shape as a number for each axis, or an `InputError`."""
    numbers = np.array(value, float, ndmin=1)
    if numbers.shape not in ((1,), (dim,)) or not ((numbers > 0) & (numbers < np.inf)).all():
        raise InputError(f"a crop's {name} is 1 or {dim} numbers above 0, not {numbers.tolist()}")
    numbers = np.broadcast_to(numbers, dim)
    if name == "shape":
        return _fitting(np.ceil(numbers))
    if numbers.min() < _SPACINGS[0] or numbers.max() > _SPACINGS[1]:
        limits = " to ".join(f"{limit:g}" for limit in _SPACINGS)
        raise InputError(f"a crop's spacing is from {limits} mm, not {numbers.tolist()}")
    return numbers


def _fitting(shape: np.ndarray) -> np.ndarray:
    """The shape as integers, if such a crop is within the limit and there is memory to cut it."""
    count = math.prod(shape.tolist())
    try:
        if count <= MAX_VOXELS:
            np.empty(int(count) * _BYTES_PER_VOXEL, np.uint8)  # reserved, but never touched
            return shape.astype(int)
        cause = f"is over {MAX_VOXELS:,} voxels"
    except MemoryError:
        cause = f"needs {count * _BYTES_PER_VOXEL / 1e9:.1f} GB, more memory than there is"
    sides = " × ".join(f"{side:.0f}" for side in shape)
    raise InputError(
        f"a crop of {sides} voxels {cause}; give it a smaller shape or a coarser spacing",
        "too_large",
    )


def resample(
    image: Image, like: Image, *, nearest: bool = False, fill: float | None = None
) -> Image:
    """`image` on the voxels of `like`, as when a crop's segmentation goes back onto its source.

    Args:
      image: what to resample.
      like: gives the shape and the affine.
      nearest: take the nearest voxel and keep the type, for masks.
      fill: the value outside `image`. By default its minimum, but for a mask at most 0.

    Raises:
      InputError: the dimensions differ.
    """
    if image.dim != like.dim:
        raise InputError(f"a {image.dim}D image cannot be resampled like a {like.dim}D one")
    affine = like.affine
    if image.plane is not None:  # a 2D file has its own world, and is placed only by its plane
        across = np.linalg.solve(image.plane, np.eye(4) if like.plane is None else like.plane)
        affine = across[np.ix_([0, 1, 3], [0, 1, 3])] @ affine
    if fill is None and nearest:
        fill = min(_minimum(image.voxels), 0)
    return dataclasses.replace(
        like, voxels=_sampled(image, affine, like.voxels.shape, nearest, fill)
    )


def _sampled(
    image: Image, affine: np.ndarray, shape: tuple[int, ...], nearest: bool, fill: float | None
) -> np.ndarray:
    """The image on the lattice of that shape and affine. Only what both cover is worked on."""
    step, lengths = np.linalg.solve(image.affine, affine), np.array(image.voxels.shape)
    dtype = image.voxels.dtype.newbyteorder("=") if nearest else np.dtype(np.float32)
    sigma = np.sqrt(np.maximum((step[:-1, :-1] ** 2).sum(1) - 1, 0)) / 2 * (not nearest)
    sigma = np.minimum(sigma, lengths)  # wider, it changes little and takes ever longer
    wanted = _reached(np.linalg.inv(step), -0.5 + 0 * lengths, lengths - 0.5, 0, np.array(shape))
    first, stop = _reached(step, wanted[0], wanted[1] - 1, 1 + _BLUR_REACH * sigma, lengths)
    result = np.zeros(shape, dtype)
    is_inside = np.zeros(shape, bool)
    if (stop > first).all() and (wanted[1] > wanted[0]).all():
        source = image.voxels[tuple(map(slice, first, stop))].astype(dtype, copy=False)
        source = source if nearest else finite(source)
        if sigma.max() > 0.1:
            source = scipy.ndimage.gaussian_filter(
                source, sigma, mode="nearest", truncate=_BLUR_REACH
            )
        part, matrix = tuple(map(slice, *wanted)), step[:-1, :-1]
        offset = matrix @ wanted[0] + step[:-1, -1] - first
        result[part] = scipy.ndimage.affine_transform(
            source, matrix, offset, result[part].shape, order=1 - nearest, mode="nearest"
        )
        index = np.ogrid[part]
        is_inside[part] = True
        for row, length in zip(step, lengths, strict=False):
            along = sum((row[k] * line for k, line in enumerate(index)), row[-1])
            is_inside[part] &= (along >= -0.5) & (along < length - 0.5)
    if not is_inside.all():
        result[~is_inside] = _minimum(image.voxels) if fill is None else fill
    return result


def _reached(
    step: np.ndarray, low: np.ndarray, high: np.ndarray, room: ArrayLike, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index range that a box of indices, from `low` to `high`, covers on another lattice."""
    corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
    corners = corners @ step[:-1, :-1].T + step[:-1, -1]
    ends = np.floor(corners.min(0) - room), np.ceil(corners.max(0) + room) + 1
    first, stop = (end.clip(0, lengths).astype(int) for end in ends)
    return first, stop


def _minimum(voxels: np.ndarray) -> float:
    least = float(voxels.min())
    return least if math.isfinite(least) else float(finite(voxels).min())
