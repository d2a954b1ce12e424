"""From an `Image` to its working grid, in NumPy on the host or in JAX on a device.

Voxels are binned by whole factors along their own axes and sampled later through the full affine,
so an oblique or sheared image costs and loses nothing more. Only a raster is interpolated.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from msljax.errors import InputError
from msljax.geometry.arrays import Array, clipped, namespace
from msljax.imaging.grid import WHITE, Grid, packed
from msljax.imaging.grid_plan import Binning, GridPlan, layout_of
from msljax.imaging.image import Image
from msljax.imaging.raster import rasterised
from msljax.imaging.voxels import block_means, block_sums, content, finite, forwards, sorted_samples


def work_origin(image: Image) -> np.ndarray:
    """The world position of the working frame's origin: the image's centre."""
    return image.affine[:-1].dot([(n - 1) / 2 for n in image.voxels.shape] + [1.0])


def prepare(
    image: Image, plan: GridPlan, *, around: np.ndarray | None = None, max_voxels: int = 0
) -> Grid:
    """The image's working grid. It does not depend on the order or direction of storage.

    An image whose voxels are traced is prepared by `prepare_on_device`.

    Args:
      image: the image.
      plan: resolution and intensity normalisation.
      around: a world point. If given, a grid with more than `max_voxels` in its first level is
        cut to a window of that many around it.
      max_voxels: see `around`.

    Raises:
      InputError: the image is blank, or its field of view is beyond the limit.
    """
    if not isinstance(image.voxels, np.ndarray):
        return prepare_on_device(image, plan)
    (binning, scale, affines), cut = layout_of(image, plan), None
    if around is not None:
        focus = affines[0] @ [*(around - work_origin(image)), 1] * binning.factors[0]
        spacing, count = image.spacing[[*binning.order]], max_voxels * math.prod(binning.factors[0])
        cut = functools.partial(_cut, focus=focus, spacing=spacing, count=count)
    grid = _pyramid(image.voxels, affines, scale, binning, plan, cut)
    return rasterised(grid, plan.spacing, plan.raster) if plan.raster else grid


def prepare_on_device(image: Image, plan: GridPlan) -> Grid:
    """`prepare` in JAX. A blank image gives a grid whose `is_blank` is true.

    It compiles once for each shape, type and `Binning`, whatever the exact affine.

    Raises:
      InputError: the plan has a raster, or the field of view is beyond the limit.
    """
    if plan.raster:
        raise InputError(
            "this model reads a raster, as `msl` and `fsl` do, whose shape depends on the voxels "
            "and so cannot be traced; use msljax.detect, or train `auto` or `msdl`"
        )
    binning, scale, affines = layout_of(image, plan)
    grid: Grid = _compiled_pyramid(image.voxels, affines, scale, binning, plan)
    return grid


def _pyramid(
    voxels: Array,
    voxel_from_work: Array,
    scale: float | Array,
    binning: Binning,
    plan: GridPlan,
    cut: Callable[..., tuple[Any, Any]] | None = None,
) -> Grid:
    xp, totals = namespace(voxels), np.cumprod(binning.factors, 0)
    flips = tuple(slice(None, None, sign) for sign in binning.signs)
    voxels = finite(voxels[flips].transpose(binning.order))
    low, high = plan.window or own_window(voxels, plan.quantiles)
    first, stop = content(voxels, low)
    first, stop = cut(first, stop) if cut else (first, stop)
    # Bins keep their place in the whole image, so a stray voxel far away changes nothing.
    first = xp.array(first) // totals[-1] * totals[-1]

    if xp is np:
        levels = _levels(voxels[tuple(map(slice, first, stop))], binning, low, low, high)
        affines = voxel_from_work.copy()
        affines[..., -1] -= first // totals
        return packed(levels, affines, scale)

    # A traced shape cannot depend on the voxels, so what NumPy trims away is blanked instead.
    background = low if voxels.dtype.kind == "f" else jnp.floor(low)
    voxels = voxels.astype(jnp.float32)
    for index, begin, end in zip(jnp.indices(voxels.shape, sparse=True), first, stop, strict=True):
        voxels = jnp.where((begin <= index) & (index < end), voxels, background)
    grid = packed(_levels(voxels, binning, background, low, high), voxel_from_work, scale)
    bounds = jnp.stack([first // totals[0] + 1, -(-jnp.array(stop) // totals[0])])
    return dataclasses.replace(grid, content=bounds)


_compiled_pyramid = jax.jit(_pyramid, static_argnames=("binning", "plan"))


def _levels(voxels: Array, binning: Binning, background: Any, low: Any, high: Any) -> list[Array]:
    """The pyramid in 8 bits, in which `low` is 0 and `high` is `WHITE`."""
    xp, bins, width = namespace(voxels), math.prod(binning.factors[0]), high - low
    is_small = voxels.dtype == np.uint8 and bins <= 2**8 and 0 <= low <= WHITE
    sums = block_sums(voxels, binning.factors[0], background, np.uint16 if is_small else np.float32)
    flips = forwards(sums)
    # Many whole values fall exactly between two grey levels, so NumPy and XLA must round alike.
    gain, offset = WHITE / (width * bins), (low * WHITE - width / 2) / width
    level = sums[flips].astype(np.float32)
    level *= gain
    if xp is jnp:  # this changes no result, and keeps XLA from fusing the multiply and the add
        level = jnp.maximum(level, offset)
    level -= offset
    levels = [clipped(level, 0, WHITE).astype(np.uint8)[flips]]
    for factors in binning.factors[1:]:
        levels.append(block_means(levels[-1], factors))
    return levels


def own_window(voxels: Array, quantiles: tuple[float, float]) -> tuple[Any, Any]:
    """The low quantile of all values, and the high quantile of those above it.

    So the amount of background does not move the window's top.
    """
    values = sorted_samples(voxels)
    low = values[int(quantiles[0] * (len(values) - 1))]
    above = len(values) - values.searchsorted(low, "right")
    # The values above `low` are the last ones, and a traced shape forbids slicing them off. With
    # none, the index steps back into range, and the image's maximum is used instead.
    rank = (quantiles[1] * (above - 1)).astype(int)
    high = values[len(values) - above + rank - (above == 0)]
    if isinstance(voxels, np.ndarray):
        return float(low), float(high if above else voxels.max())
    return low, jnp.where(above > 0, high, voxels.max())


def _cut(
    first: list[int], stop: list[int], focus: np.ndarray, spacing: np.ndarray, count: float
) -> tuple[list[int], list[int]]:
    """The part of an index range, nearest to a cube around `focus`, with about `count` voxels."""
    length = np.subtract(stop, first)
    side = (length * spacing).max()
    while length.prod() > count:
        side *= 0.95
        length = np.minimum(length, np.ceil(side / spacing).astype(int))
    begin = np.clip(np.rint(focus - length / 2).astype(int), first, stop - length)
    return begin.tolist(), (begin + length).tolist()
