"""An image on another lattice, smoothed first where that lattice is coarser."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # loads `ndimage` on first use, which takes a third as long as JAX
from jax.scipy.ndimage import map_coordinates
from numpy.typing import ArrayLike

from msljax.geometry.arrays import Array, matmul, namespace
from msljax.imaging.image import Image
from msljax.imaging.voxels import finite

_BLUR_REACH = 3.0  # in standard deviations
_NO_BLUR = 0.1  # a σ below this many voxels changes nothing


def sampled(
    image: Image, affine: np.ndarray, shape: tuple[int, ...], nearest: bool, fill: float | None
) -> np.ndarray:
    """The image on the lattice of that shape and affine. Only what both cover is worked on."""
    step, lengths = np.linalg.solve(image.affine, affine), np.array(image.voxels.shape)
    dtype = image.voxels.dtype.newbyteorder("=") if nearest else np.dtype(np.float32)
    sigma = _blur((step[:-1, :-1] ** 2).sum(1), lengths) * (not nearest)
    wanted = _reached(np.linalg.inv(step), -0.5 + 0 * lengths, lengths - 0.5, 0, np.array(shape))
    first, stop = _reached(step, wanted[0], wanted[1] - 1, 1 + _BLUR_REACH * sigma, lengths)
    result = np.zeros(shape, dtype)
    is_inside = np.zeros(shape, bool)
    if (stop > first).all() and (wanted[1] > wanted[0]).all():
        source = image.voxels[tuple(map(slice, first, stop))].astype(dtype, copy=False)
        source = source if nearest else finite(source)
        if sigma.max() > _NO_BLUR:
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
        result[~is_inside] = minimum(image.voxels) if fill is None else fill
    return result


def sampled_in_jax(
    image: Image, affine: Array, shape: tuple[int, ...], nearest: bool, widest_step: float
) -> jax.Array:
    """`sampled` for traced voxels or a traced lattice.

    No window of the source can be cut out in advance, so all of it is smoothed. The kernel is long
    enough for lattice steps up to `widest_step`.
    """
    inverse, lengths = np.linalg.inv(image.affine)[:-1], np.array(image.voxels.shape)
    step, source = matmul(inverse, affine), jnp.asarray(image.voxels)
    least = jnp.nanmin(finite(source))
    if not nearest:
        source = finite(source.astype(jnp.float32))
        sigmas = _blur((step[:, :-1] ** 2).sum(1), lengths)
        widest = _blur((inverse[:, :-1] ** 2).sum(1) * widest_step**2, lengths)
        for axis in np.flatnonzero(widest > _NO_BLUR).tolist():
            source = _smoothed(source, axis, sigmas[axis], int(_BLUR_REACH * widest[axis] + 0.5))
    index = jnp.indices(shape, sparse=True)
    places = [sum((row[k] * line for k, line in enumerate(index)), row[-1]) for row in step]
    values = map_coordinates(source, places, order=1 - nearest, mode="nearest")
    for along, length in zip(places, lengths, strict=True):
        values = jnp.where((along >= -0.5) & (along < length - 0.5), values, least)
    return values.astype(source.dtype)


def _smoothed(voxels: jax.Array, axis: int, sigma: Array, radius: int) -> jax.Array:
    """SciPy's Gaussian filter for a traced `sigma`. A convolution would lose precision on a GPU."""
    offsets = np.arange(-radius, radius + 1)
    weights = jnp.exp(-((offsets / jnp.maximum(sigma, 1e-3)) ** 2) / 2)
    weights = jnp.where(abs(offsets) <= _BLUR_REACH * sigma + 0.5, weights, 0)
    widths = [(radius * (own == axis),) * 2 for own in range(voxels.ndim)]
    wider, length = jnp.pad(voxels, widths, "edge"), voxels.shape[axis]
    shifted = (jax.lax.slice_in_dim(wider, n, n + length, axis=axis) for n in range(len(offsets)))
    return sum(weights[n] * part for n, part in enumerate(shifted)) / weights.sum()


def _blur(squared_steps: Array, lengths: np.ndarray) -> Array:
    """The σ, in voxels along each source axis, that keeps a lattice of such steps from aliasing."""
    xp = namespace(squared_steps)
    sigma = xp.sqrt(xp.maximum(squared_steps - 1, 1e-12)) / 2  # the floor keeps gradients finite
    return xp.minimum(sigma, lengths)  # wider, it changes little and takes ever longer


def _reached(
    step: np.ndarray, low: np.ndarray, high: np.ndarray, room: ArrayLike, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index range that a box of indices, from `low` to `high`, covers on another lattice."""
    corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
    corners = corners @ step[:-1, :-1].T + step[:-1, -1]
    ends = np.floor(corners.min(0) - room), np.ceil(corners.max(0) + room) + 1
    first, stop = (end.clip(0, lengths).astype(int) for end in ends)
    return first, stop


def minimum(voxels: np.ndarray) -> float:
    """The least finite value."""
    least = float(voxels.min())
    return least if math.isfinite(least) else float(finite(voxels).min())
