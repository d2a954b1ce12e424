"""Cutting a box out of an image, upright, and mapping a result back."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.geometry.arrays import is_traced
from msljax.imaging.image import MAX_VOXELS, Image
from msljax.imaging.resampling import minimum, sampled, sampled_in_jax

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

    With `shape`, the voxels and the pose may be traced by `jit` or `vmap`.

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
    is_in_jit = any(map(is_traced, jax.tree.leaves((image, pose))))
    if is_in_jit and (shape is None or is_traced(image.affine)):
        raise InputError("under `jit` or `vmap`, a crop needs `shape=` and a concrete affine")
    xp = jnp if is_in_jit else np
    extent = xp.asarray(pose.size) + 2 * margin
    if not is_in_jit and not (np.isfinite(extent) & (extent > 0)).all():
        raise InputError(f"a margin of {margin} leaves nothing of a box of size {pose.size}")
    finest = np.full(image.dim, image.spacing.min())
    steps = finest if spacing is None else per_axis("spacing", spacing, image.dim)
    lengths = per_axis("shape", extent / steps * (1 - 1e-7) if shape is None else shape, image.dim)
    widest = steps
    if spacing is None and shape is not None:
        steps, widest = extent / lengths, np.linalg.norm(image.field_of_view) / lengths
    axes = xp.asarray(pose.rotation) * steps
    origin = xp.asarray(pose.center) - (axes * (lengths - 1) / 2).sum(-1)
    affine = xp.vstack([xp.column_stack([axes, origin]), np.eye(image.dim + 1)[-1]])
    voxels: Any
    if is_in_jit:
        voxels = sampled_in_jax(image, affine, tuple(lengths), nearest, widest.max())
    else:
        voxels = sampled(image, affine, tuple(lengths), nearest, fill=None)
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
        fill = min(minimum(image.voxels), 0)
    return dataclasses.replace(
        like, voxels=sampled(image, affine, like.voxels.shape, nearest, fill)
    )
