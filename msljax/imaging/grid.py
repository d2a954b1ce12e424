"""The working grid that stages read, and interpolation on it."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8, UInt32

from msljax.geometry import Array, Pose
from msljax.geometry.arrays import assigned, incremented, matmul, namespace

T = TypeVar("T")

WHITE = 255
"""The stored value of intensity 1."""

LEVELS = 4
"""The number of pyramid levels."""

_LEAST_BUFFER = {2: 2**16, 3: 2**21}  # by dimension; most grids fit, and padding takes microseconds


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """An image pyramid in one flat buffer, placed in the *working frame*.

    The working frame is the world shifted to the image's centre, which keeps float32 coordinates
    precise. Shapes are data, so images of different shapes share one compiled program. With a
    leading batch axis on every field but `voxels`, the grid holds many images.

    Attributes:
      voxels: every level in C order, each inside a border of zeros, then padding.
      start: where each level begins in `voxels`.
      shape: each level's shape, border included.
      voxel_from_work: each level's affine, without its last row.
      scale: the object's expected size in this image, relative to the training set's mean.
      gradients: in a raster, a word for each entry of `voxels`: its intensity and its slopes.
      integrals: in a raster, a grid whose voxels are 32-bit sums, with a level for each angle.
      content: in a grid that was prepared on a device and so is not trimmed, its `bounds`.
    """

    voxels: UInt8[Array, " voxels"]
    start: Int[Array, "*batch levels"]
    shape: Int[Array, "*batch levels dim"]
    voxel_from_work: Float[Array, "*batch levels dim dim+1"]
    scale: Float[Array, "*batch"]
    gradients: UInt32[Array, " voxels"] | None = None
    integrals: "Grid | None" = None
    content: Int[Array, "*batch 2 dim"] | None = None

    @property
    def bounds(self) -> Int[Array, "*batch 2 dim"]:
        """The first and the last voxel of level 0 that are not trimmed away as background."""
        if self.content is not None:
            return self.content
        xp, last = namespace(self.shape), self.shape[..., 0, :] - 2
        return xp.stack([xp.ones_like(last), last], -2)

    @property
    def is_blank(self) -> Bool[Array, "*batch"]:
        """Whether all is background. On the host, `prepare` raises an error instead."""
        return self.bounds[..., 1, 0] < self.bounds[..., 0, 0]

    @classmethod
    def placeholder(cls, dim: int) -> "Grid":
        """An empty image, for tracing the shapes of what reads a grid."""
        return cls(
            np.zeros(2**dim, np.uint8),
            np.zeros(LEVELS, np.int32),
            np.full((LEVELS, dim), 2, np.int32),
            np.zeros((LEVELS, dim, dim + 1), np.float32),
            np.ones((), np.float32),
        )

    def __getitem__(self, index: int | Array) -> "Grid":
        """Selects among the images of a batch; the buffers are shared."""
        tables = (t[index] for t in (self.start, self.shape, self.voxel_from_work, self.scale))
        start, shape, affine, scale = tables
        integrals = self.integrals and self.integrals[index]
        content = None if self.content is None else self.content[index]
        return Grid(self.voxels, start, shape, affine, scale, self.gradients, integrals, content)

    def __iter__(self) -> Iterator["Grid"]:
        """The images of a batch."""
        return (self[number] for number in range(len(self.scale)))


def packed(levels: Sequence[Array], voxel_from_work: Array, scale: float | Array) -> Grid:
    """The grid of these levels and their affines, which gain the border here."""
    xp, shapes = namespace(levels[0]), [[n + 2 for n in level.shape] for level in levels]
    starts = [0, *itertools.accumulate(map(math.prod, shapes))]
    if xp is np:  # `np.pad` takes longer than copying a small picture
        flat = np.zeros(starts[-1], np.uint8)
        for level, shape, ends in zip(levels, shapes, itertools.pairwise(starts), strict=True):
            flat[slice(*ends)].reshape(shape)[(slice(1, -1),) * level.ndim] = level
    else:
        flat = xp.concatenate([xp.pad(level, 1).astype(np.uint8).ravel() for level in levels])
    affines = incremented(voxel_from_work.astype(np.float32), (..., -1), 1)
    tables = np.array(starts[:-1], np.int32), np.array(shapes, np.int32), affines
    return Grid(flat, *tables, xp.array(scale, np.float32))


def concatenate(grids: Sequence[Grid]) -> Grid:
    """One batched grid from single ones that were prepared on the host."""
    offsets = np.cumsum([0] + [grid.voxels.size for grid in grids[:-1]])
    gradients = [grid.gradients for grid in grids if grid.gradients is not None]
    integrals = [grid.integrals for grid in grids if grid.integrals is not None]
    return Grid(
        np.concatenate([grid.voxels for grid in grids]),
        (np.stack([grid.start for grid in grids]) + offsets[:, None]).astype(np.int32),
        np.stack([grid.shape for grid in grids]),
        np.stack([grid.voxel_from_work for grid in grids]),
        np.stack([grid.scale for grid in grids]),
        np.concatenate(gradients) if gradients else None,
        concatenate(integrals) if integrals else None,
    )


def buffer_length(grid: Grid) -> int:
    """The length that `padded` gives the grid's `voxels`."""
    return rounded_up(grid.voxels.size, _LEAST_BUFFER[grid.shape.shape[-1]])


def rounded_up(size: int, least: int) -> int:
    """The length of a buffer for this many entries: a power of four times the least one."""
    while least < size:
        least *= 4
    return min(least, 2**31 - 1)


def padded(grid: Grid, like: Sequence[Grid] = ()) -> Grid:
    """The grid with longer buffers, which are long enough for the grids in `like` too.

    That changes no answer, and lets images of many shapes share one compiled program.
    """
    length = max(map(buffer_length, (grid, *like)))

    def filled(buffer: Array) -> Array:
        return assigned(namespace(buffer).zeros(length, buffer.dtype), slice(buffer.size), buffer)

    tables = grid.start, grid.shape, grid.voxel_from_work, grid.scale
    gradients = None if grid.gradients is None else filled(grid.gradients)
    others = [other.integrals for other in like if other.integrals]
    integrals = grid.integrals and padded(grid.integrals, others)
    return Grid(filled(grid.voxels), *tables, gradients, integrals, grid.content)


def alike(grids: Sequence[Grid]) -> list[Grid]:
    """Grids from the host and from a device, `padded` so that they can be stacked."""
    longest = [max(grids, key=lambda grid: grid.voxels.size)]
    if grids[0].integrals:
        longest.append(max(grids, key=lambda grid: grid.integrals.voxels.size))  # type: ignore[union-attr]
    return [dataclasses.replace(padded(grid, longest), content=grid.bounds) for grid in grids]


def sample(
    grid: Grid,
    poses: Pose,
    points: Float[Array, "... points dim"],
    *,
    level: int | Int[Array, "..."] = 0,
    linear: bool = True,
) -> Float[jax.Array, "... points"]:
    """Intensities from 0 to 1 at points given in each pose's box frame; 0 outside the image.

    Args:
      grid: one image, or one for each pose.
      poses: boxes in the working frame.
      points: one pattern for all poses, or one for each.
      level: the pyramid level, one for all poses or one for each. Each is about twice
        as coarse as the one before.
      linear: interpolate, which is differentiable in the pose, or take the nearest voxel.
    """
    dim = poses.dim

    def of_level(table: Array, trailing: int) -> jax.Array:
        options = jnp.moveaxis(table, -1 - trailing, 0)
        chosen = jnp.asarray(level)[(..., *(None,) * trailing)]
        return sum(((chosen == n) * options[n] for n in range(LEVELS)), jnp.zeros((), table.dtype))

    affine = of_level(grid.voxel_from_work, 2)
    axes = matmul(affine[..., :dim], poses.rotation * poses.size[..., None, :])
    origin = matmul(affine[..., :dim], poses.center[..., None])[..., 0] + affine[..., dim]
    voxels = jnp.asarray(grid.voxels)
    placed = origin, axes, of_level(grid.start, 0), of_level(grid.shape, 1)
    coordinates = [points[..., axis] for axis in range(dim)]
    return unfused(voxels, lambda: _interpolate(voxels, *placed, coordinates, linear))


def _interpolate(
    voxels: jax.Array,
    origin: Float[Array, "... dim"],
    axes: Float[Array, "... dim dim"],
    start: Int[Array, "..."],
    shape: Int[Array, "... dim"],
    coordinates: list[Array],
    linear: bool,
) -> jax.Array:
    """Reads the level at `start` at the voxel positions `origin + axes @ coordinates`."""
    positions = positions_of(origin, axes, coordinates)
    values, fractions = neighbours(voxels, start, shape, positions, linear)
    return blended(values, fractions) / WHITE


def positions_of(
    origin: Float[Array, "... dim"], axes: Float[Array, "... dim dim"], coordinates: Sequence[Array]
) -> list[Array]:
    """`origin + axes @ coordinates`, with one array for each axis, which XLA vectorises well."""
    return [
        origin[..., axis, None]
        + sum(axes[..., axis, k, None] * along for k, along in enumerate(coordinates))
        for axis in range(len(coordinates))
    ]


def neighbours(
    voxels: Array,
    start: Int[Array, "..."] | int,
    shape: Int[Array, "... dim"],
    positions: Sequence[Array],
    linear: bool = True,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The voxels around each position, and the fractions by which `blended` weighs them.

    The array of this `shape` begins at `start` in the flat `voxels`. Beyond its edges, it repeats
    its outermost voxels. Without `linear`, the nearest voxel is the only neighbour.
    """
    index = jnp.asarray(start)[..., None]
    stride, fractions = jnp.ones_like(index), []
    offsets = [jnp.zeros_like(index)]
    for axis in reversed(range(len(positions))):
        # Gathers are unchecked: clip each axis, in a form that sends NaN to the border too.
        last = shape[..., axis, None] - 1
        position = jnp.where(positions[axis] > 0, jnp.minimum(positions[axis], last), 0)
        if linear:
            cell = jnp.minimum(jnp.floor(position), jnp.maximum(last - 1, 0))
            offsets += [offset + stride * (last > 0) for offset in offsets]
            fractions.append(position - cell)
        else:
            cell = jnp.floor(position + 0.5)
        index = index + cell.astype(jnp.int32) * stride
        stride = stride * shape[..., axis, None]
    return unfused(voxels, lambda: [gather(voxels, index + step) for step in offsets]), fractions


def blended(values: Sequence[jax.Array], fractions: Sequence[jax.Array]) -> jax.Array:
    """The linear interpolation of `neighbours`."""
    values = [value.astype(jnp.float32) for value in values]
    for fraction in fractions:
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [low + (high - low) * fraction for low, high in pairs]
    return values[0]


def gather(buffer: Array, index: Array) -> jax.Array:
    """The entries of a flat buffer, unchecked: each axis of the index must have been clipped."""
    return jnp.asarray(buffer).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def unfused(voxels: Array, compute: Callable[[], T]) -> T:
    """`compute()`, kept apart from what computes its inputs.

    On a CPU, XLA would fuse the arithmetic for each pose, that for each point, and the gather into
    one scalar loop, which is three times as slow. It drops optimisation barriers too early to
    prevent that, but never fuses across a conditional. This one holds for any voxels, but XLA
    cannot tell.
    """
    traced_once = jax.jit(compute, inline=True)
    like, always = traced_once.eval_shape(), (voxels[0] == 0) | (voxels[0] != 0)
    return cast(T, jax.lax.cond(always, traced_once, lambda: jax.tree.map(jnp.zeros_like, like)))
