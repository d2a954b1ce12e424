"""Grids of cubic voxels on the world's axes, with gradients and integral images. Host only.

Haar and steerable features read these. A raster is interpolated from a plain grid's first level,
so it does not depend on the order or direction of storage either.
"""

import dataclasses
import itertools

import numpy as np
import scipy  # loads `ndimage` on first use, which takes a third as long as JAX
from jaxtyping import Float, UInt8, UInt32

from msljax.geometry import Array, rotations
from msljax.imaging.grid import LEVELS, Grid, packed
from msljax.imaging.voxels import block_means, content

GRADIENT_ZERO = 128
"""The byte that stands for a slope of 0."""


@dataclasses.dataclass(frozen=True)
class RasterPlan:
    """Which integral images a raster has.

    Attributes:
      angles_deg: one integral image is made on axes turned by each of these (2D), since Haar
        features on one cannot see an angle. Each serves its half turn too.
      level: the pyramid level that they sum.
    """

    angles_deg: tuple[float, ...] = (0.0,)
    level: int = 0


def rasterised(
    grid: Grid,
    spacing: float,
    plan: RasterPlan,
    *,
    transform: Float[np.ndarray, "dim dim"] | None = None,
    gamma: float = 1.0,
) -> Grid:
    """The grid at exactly `spacing` times its scale, with `gradients` and `integrals`.

    Args:
      grid: one image's plain grid.
      spacing: of level 0 at scale 1.
      plan: the integral images.
      transform: a linear map about the working frame's origin, to apply to the image first.
      gamma: an exponent on its intensities.
    """
    dim, step = grid.shape.shape[-1], spacing * float(grid.scale)
    source, affine = _level(grid, 0)
    if transform is not None:
        affine[:, :-1] = affine[:, :-1] @ np.linalg.inv(transform)
    if gamma != 1:
        source = np.rint(255 * (np.arange(256) / 255) ** gamma).astype(np.uint8)[source]
    first, affine = _resampled(source, affine, np.eye(dim) * step)

    levels, affines = [first], [affine]
    for _ in range(1, LEVELS):
        levels.append(block_means(levels[-1], (2,) * dim))
        affines.append((affines[-1] - np.eye(dim + 1)[-1] / 2) / 2)
    raster = packed(levels, np.array(affines), grid.scale)
    gradients = [_gradients(_level(raster, level)[0]).ravel() for level in range(LEVELS)]

    frames = []
    for angle in plan.angles_deg:
        frame = levels[plan.level], affines[plan.level]
        if angle:
            axes = np.asarray(rotations.from_vector(np.radians([angle]))) * step * 2**plan.level
            frame = _resampled(*_level(raster, plan.level), axes)
        frames.append(frame)
    integrals = _integrals(frames, grid.scale)
    return dataclasses.replace(raster, gradients=np.concatenate(gradients), integrals=integrals)


def _level(grid: Grid, level: int) -> tuple[np.ndarray, np.ndarray]:
    """A level with its border, and its affine."""
    shape = np.asarray(grid.shape[level])
    voxels = np.asarray(grid.voxels)[grid.start[level] :][: shape.prod()].reshape(shape)
    return voxels, np.array(grid.voxel_from_work[level], float)


def _resampled(
    source: UInt8[np.ndarray, "..."], affine: np.ndarray, axes: Float[np.ndarray, "dim dim"]
) -> tuple[np.ndarray, np.ndarray]:
    """A bordered level at the whole multiples of the columns of `axes`, and its new affine."""
    matrix, shift = affine[:, :-1] @ axes, affine[:, -1]
    edges = np.array(list(itertools.product(*((0.5, n - 1.5) for n in source.shape))))
    sites = np.linalg.solve(matrix, (edges - shift).T)
    first, stop = (np.ceil(ends - 1e-3).astype(int) for ends in (sites.min(1), sites.max(1)))
    shape, offset = np.maximum(stop - first, 1), matrix @ first + shift
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        voxels = _zoomed(source, matrix.diagonal(), offset, shape)
    else:
        voxels = scipy.ndimage.affine_transform(source, matrix, offset, shape, order=1)
        if voxels.any():  # turning adds empty corners
            low, high = content(voxels, 0)
            voxels, first = voxels[tuple(map(slice, low, high))], first + low
    return voxels, np.column_stack([np.linalg.inv(axes), -first])


def _zoomed(
    source: np.ndarray, steps: np.ndarray, offset: np.ndarray, shape: np.ndarray
) -> UInt8[np.ndarray, "..."]:
    """Linear interpolation one axis at a time, which is several times as fast as SciPy's."""
    values = source.astype(np.float32)
    for step, first, count in zip(steps, offset, shape, strict=True):
        position = (first + step * np.arange(count)).clip(0, len(values) - 1.001)
        cell = position.astype(int)
        share = (position - cell).astype(np.float32).reshape(-1, *(1,) * (values.ndim - 1))
        low = values[cell]
        values = np.ascontiguousarray(np.moveaxis(low + (values[cell + 1] - low) * share, 0, -1))
    return (values + 0.5).astype(np.uint8)


def _gradients(level: UInt8[np.ndarray, "..."]) -> UInt32[np.ndarray, "..."]:
    """Each voxel's intensity in the lowest byte, then its Sobel slope along each axis."""
    words, values = level.astype(np.uint32), np.pad(level, 1).astype(np.int16)
    shift = 2 * level.ndim - 1  # the weights on each side sum to 4 ** (ndim - 1), two voxels apart
    for axis in range(level.ndim):
        slope = values
        for other in range(level.ndim):
            line = slope.swapaxes(0, other)
            line = line[2:] - line[:-2] if other == axis else line[2:] + 2 * line[1:-1] + line[:-2]
            slope = line.swapaxes(0, other)
        slope = np.minimum((slope + 2 ** (shift - 1) >> shift) + GRADIENT_ZERO, 255)
        # The border stands for everything outside the image, which is flat.
        slope = np.pad(slope[(slice(1, -1),) * level.ndim], 1, constant_values=GRADIENT_ZERO)
        words |= slope.astype(np.uint32) << np.uint32(8 * (axis + 1))
    return words


def _integrals(frames: list[tuple[np.ndarray, np.ndarray]], scale: Array) -> Grid:
    """Entry i is the sum of the voxels before i on every axis.

    Sums wrap around in 32 bits, so a box's sum is exact however large the image is.
    """
    tables = []
    for voxels, _ in frames:
        table = np.pad(voxels, (1, 0)).astype(np.uint32)
        for axis in range(table.ndim):
            np.cumsum(table, axis, out=table)
        tables.append(table)
    affines = np.array([affine for _, affine in frames], np.float32)
    affines[..., -1] += 0.5  # entries lie on the corners between voxels
    starts = np.cumsum([0] + [table.size for table in tables[:-1]], dtype=np.int32)
    shapes = np.array([table.shape for table in tables], np.int32)
    return Grid(np.concatenate([table.ravel() for table in tables]), starts, shapes, affines, scale)
