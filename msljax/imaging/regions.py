"""The part of an image around a box, at the image's own resolution, for the local stage to read.

The search's working grid is too coarse for a boundary, and a fine grid of the whole image would
cost as much as the image is large.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from msljax.errors import InputError
from msljax.geometry import Array, Pose
from msljax.geometry.arrays import matmul
from msljax.imaging.grid import blended, neighbours, positions_of, rounded_up, unfused
from msljax.imaging.grid_plan import canonical_order
from msljax.imaging.image import Image
from msljax.imaging.voxels import block_sums, finite

_USUAL_VOXELS = {2: 2**15, 3: 2**18}  # by dimension; most regions fit
_ROUNDING_UP = 0.25  # a bin may be this share of a voxel wider than the step that it serves


class Bins(NamedTuple):
    """An image's voxels in an order that does not depend on how they are stored, and in bins.

    Attributes:
      flips: reverses some axes.
      order: of the axes after that.
      factors: how many voxels make a bin along each of those.
      shape: the number of whole bins.
      voxel_from_work: from the working frame to the bins' indices, without its last row.
      axes: the bins' axes in the world, as columns.
    """

    flips: tuple[slice, ...]
    order: tuple[int, ...]
    factors: tuple[int, ...]
    shape: tuple[int, ...]
    voxel_from_work: Float[np.ndarray, "dim dim+1"]
    axes: Float[np.ndarray, "dim dim"]

    def view(self, voxels: Array) -> Array:
        """The voxels in this order, not yet binned. NumPy copies nothing."""
        return voxels[self.flips].transpose(self.order)

    def span(self, box: Pose) -> tuple[list[int], list[int]]:
        """The range of bins that interpolation reads within a box. It is never empty."""
        axes = self.voxel_from_work[:, :-1]
        middles = (axes @ box.center + self.voxel_from_work[:, -1]).tolist()
        reaches = (abs(axes @ box.rotation) @ box.size / 2).tolist()
        first, stop = [], []
        for middle, reach, length in zip(middles, reaches, self.shape, strict=True):
            first.append(min(max(math.floor(middle - reach), 0), length - 1))
            stop.append(min(max(math.ceil(middle + reach), 0) + 1, length))
        return first, stop


def bins_of(shape: tuple[int, ...], affine: np.ndarray, step: float = 0.0) -> Bins:
    """The bins that suit samples which lie `step` apart. With 0, they are the voxels."""
    return _bins(shape, tuple(map(tuple, affine[:-1, :-1].tolist())), step)


@functools.lru_cache(maxsize=1024)  # a cine's frames and a scanner's images share theirs
def _bins(shape: tuple[int, ...], rows: tuple[tuple[float, ...], ...], step: float) -> Bins:
    signs, order = canonical_order(np.array(rows))
    axes, lengths = (np.array(rows) * signs)[:, order], np.array(shape)[order]
    factors = (step / np.linalg.norm(axes, axis=0) + _ROUNDING_UP).clip(1, lengths).astype(int)
    shifts = (lengths - factors) / (2 * factors)
    return Bins(
        tuple(slice(None, None, sign) for sign in signs.tolist()),
        tuple(order.tolist()),
        tuple(factors.tolist()),
        tuple((lengths // factors).tolist()),
        np.column_stack([np.linalg.inv(axes) / factors[:, None], shifts]),
        axes * factors,
    )


class Region(NamedTuple):
    """An array in a flat buffer, placed in the working frame. It ends where its image does.

    With a leading batch axis on every field but `voxels`, it holds regions of many images.

    Attributes:
      voxels: the array in C order, from `start` on.
      start: see `voxels`.
      shape: of the array. It is data, so regions of different shapes share a compiled program.
      voxel_from_work: its affine, without the last row.
    """

    voxels: Real[Array, " voxels"]
    start: Int[Array, "*batch"]
    shape: Int[Array, "*batch dim"]
    voxel_from_work: Float[Array, "*batch dim dim+1"]

    @classmethod
    def of(cls, array: Array, voxel_from_work: np.ndarray) -> "Region":
        """The region that is this array."""
        start, shape = np.zeros((), np.int32), np.array(array.shape, np.int32)
        return cls(array.ravel(), start, shape, voxel_from_work.astype(np.float32))

    @classmethod
    def joined(cls, regions: Sequence["Region"]) -> "Region":
        """One batched region from single ones on the host."""
        buffers, _, shapes, affines = zip(*regions, strict=True)
        starts = np.cumsum([0, *map(len, buffers[:-1])]).astype(np.int32)
        return cls(np.concatenate(buffers), starts, np.stack(shapes), np.stack(affines))

    def padded(self, least: int = 0) -> "Region":
        """The region on the host, in a buffer of one of few lengths, and of at least this one."""
        length = rounded_up(max(len(self.voxels), least), _USUAL_VOXELS[len(self.shape)])
        buffer = np.zeros(length, self.voxels.dtype)
        buffer[: len(self.voxels)] = self.voxels
        return self._replace(voxels=buffer)

    def member(self, number: int | Array) -> "Region":
        """One region of a batch; the buffer is shared."""
        return Region(self.voxels, *(table[number] for table in self[1:]))


def region_around(image: Image, bins: Bins, box: Pose | None) -> Region:
    """The means of the bins that a box in the working frame covers.

    Without a box it is all of them, and the voxels may be traced.
    """
    first, stop = bins.span(box) if box else ([0] * image.dim, list(bins.shape))
    ends = zip(first, stop, bins.factors, strict=True)
    part = bins.view(image.voxels)[tuple(slice(a * f, b * f) for a, b, f in ends)]
    try:
        part = finite(part)
    except InputError:  # the image has values elsewhere, so this is no reason to fail
        part = np.zeros_like(part)
    count = math.prod(bins.factors)
    is_small = part.dtype == np.uint8 and count <= 2**8
    sums = block_sums(part, bins.factors, 0, np.uint16 if is_small else np.float32)
    affine = bins.voxel_from_work.copy()
    affine[:, -1] -= first
    return Region.of(sums.astype(np.float32) / count, affine)


def read(
    region: Region, pose: Pose, coordinates: Sequence[Array], *, classes: int = 0
) -> tuple[jax.Array, jax.Array]:
    """A region's values at points of a box, and how far each point is inside it, from 0 to 1.

    Args:
      region: one region.
      pose: the box, in the working frame.
      coordinates: of the points in the box frame, with a flat array for each axis.
      classes: if given, the region is a label map, and the values are the shares of the labels
        from 1 to this number, on a new first axis.
    """
    affine = jnp.asarray(region.voxel_from_work)
    axes = matmul(affine[:, :-1], pose.rotation * pose.size)
    origin = matmul(affine[:, :-1], pose.center[:, None])[:, 0] + affine[:, -1]

    def interpolated() -> tuple[jax.Array, jax.Array]:
        positions = positions_of(origin, axes, coordinates)
        values, fractions = neighbours(region.voxels, region.start, region.shape, positions)
        if classes:
            labels = np.arange(1, classes + 1, dtype=np.uint8)[:, None]
            values = [value == labels for value in values]
        return blended(values, fractions), coverage(positions, region.shape)

    return unfused(region.start[None], interpolated)


def coverage(positions: Sequence[Array], shape: Int[Array, " dim"]) -> jax.Array:
    """The interpolation of an array of ones, with zeros all around it."""
    ramps = [jnp.clip(jnp.minimum(p + 1, shape[k] - p), 0, 1) for k, p in enumerate(positions)]
    return functools.reduce(jnp.multiply, ramps)
