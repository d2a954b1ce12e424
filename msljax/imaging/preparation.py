"""From an `Image` to its working grid, on the host.

Voxels are binned by whole factors along their own axes and sampled later through the full affine,
so an oblique or sheared image costs and loses nothing more. Only a raster is interpolated.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging.grid import LEVELS, WHITE, Grid, packed
from msljax.imaging.image import Image
from msljax.imaging.raster import RasterPlan, rasterised
from msljax.imaging.voxels import block_means, block_sums, content, finite, forwards

MAX_WORKING_VOXELS = 2**30
"""This keeps a grid within an int32 index, and a search within seconds."""

_INTENSITY_SAMPLES = 5000


@dataclasses.dataclass(frozen=True)
class GridPlan:
    """How images become working grids.

    Attributes:
      spacing: the wanted spacing of level 0 at scale 1. Coarser images are left as they are.
      window: the values that map to 0 and 1 in calibrated images (CT). With None, each image's
        own `quantiles` do.
      quantiles: the lower one of all voxels, and the upper one of those above it.
      field_of_view: the geometric mean side of an image of scale 1.
      zoom_exponent: scale = (image's field of view / `field_of_view`) ** `zoom_exponent`.
      scale_range: the limits of that scale.
      raster: if given, the grid is interpolated onto cubic voxels of exactly that spacing, and
        gains gradients and integral images.
    """

    spacing: float
    window: tuple[float, float] | None = None
    quantiles: tuple[float, float] = (0.005, 0.998)
    field_of_view: float = 1.0
    zoom_exponent: float = 0.0
    scale_range: tuple[float, float] = (1.0, 1.0)
    raster: RasterPlan | None = None

    def scale(self, field_of_view: np.ndarray) -> float:
        """The object's expected size in an image, relative to the training set's mean."""
        side = math.prod(field_of_view) ** (1 / len(field_of_view))
        low, high = self.scale_range
        return min(max((side / self.field_of_view) ** self.zoom_exponent, low), high)


def work_origin(image: Image) -> np.ndarray:
    """The world position of the working frame's origin: the image's centre."""
    return image.affine[:-1].dot([(n - 1) / 2 for n in image.voxels.shape] + [1.0])


def subsample(voxels: np.ndarray) -> np.ndarray:
    """A few thousand evenly spread finite values, sorted."""
    stride = max(1, round((voxels.size / _INTENSITY_SAMPLES) ** (1 / voxels.ndim)))
    spread = voxels[tuple(slice(min(stride, n) // 2, None, stride) for n in voxels.shape)]
    values = spread.astype(np.float32).ravel("K")
    values.sort()
    return values[np.isfinite(values)] if voxels.dtype.kind == "f" else values


def prepare(
    image: Image, plan: GridPlan, *, around: np.ndarray | None = None, max_voxels: int = 0
) -> Grid:
    """The image's working grid. It does not depend on the order or direction of storage.

    Args:
      image: the image.
      plan: resolution and intensity normalisation.
      around: a world point. If given, a grid with more than `max_voxels` in its first level is
        cut to a window of that many around it.
      max_voxels: see `around`.

    Raises:
      InputError: the image is blank, or its field of view is beyond the limit.
    """
    layout = _layout(plan, image.voxels.shape, tuple(map(tuple, image.affine[:-1, :-1].tolist())))
    voxels = finite(image.voxels[layout.flips].transpose(layout.order))
    low, high = plan.window or _own_window(voxels, plan.quantiles)
    first, stop = content(voxels, low)
    bins = math.prod(layout.factors[0])
    if around is not None:
        focus = layout.voxel_from_work[0] @ [*(around - work_origin(image)), 1] * layout.total[0]
        first, stop = _cut(first, stop, focus, image.spacing[layout.order], max_voxels * bins)
    # Bins keep their place in the whole image, so a stray voxel far away changes nothing.
    first = [n - n % step for n, step in zip(first, layout.total[-1].tolist(), strict=True)]
    voxels = voxels[tuple(map(slice, first, stop))]

    gain = WHITE / (high - low)
    is_small = voxels.dtype == np.uint8 and bins <= 2**8 and 0 <= low <= WHITE
    sums = block_sums(voxels, layout.factors[0], low, np.uint16 if is_small else np.float32)
    flips = forwards(sums)
    level = np.multiply(sums[flips], gain / bins, dtype=np.float32)
    level -= low * gain - 0.5
    levels = [level.clip(0, WHITE, out=level).astype(np.uint8)[flips]]
    for factors in layout.factors[1:]:
        levels.append(block_means(levels[-1], factors))

    affines = layout.voxel_from_work.copy()
    affines[..., -1] -= first // layout.total
    grid = packed(levels, affines, layout.scale)
    return rasterised(grid, plan.spacing, plan.raster) if plan.raster else grid


class _Layout(NamedTuple):
    """What follows from an image's shape and axes alone.

    Attributes:
      flips: with `order`, brings the voxels into a storage order that the axis vectors decide.
      order: see `flips`.
      scale: see `Grid`.
      factors: for each level and axis, how many voxels of the level before make one.
      total: the same in voxels of the image.
      voxel_from_work: each level's affine, before cutting and the border.
    """

    flips: tuple[slice, ...]
    order: list[int]
    scale: float
    factors: list[list[int]]
    total: np.ndarray
    voxel_from_work: np.ndarray


@functools.lru_cache(maxsize=1024)  # a cine's frames and a scanner's images share theirs
def _layout(plan: GridPlan, shape: tuple[int, ...], rows: tuple[tuple[float, ...], ...]) -> _Layout:
    axes = np.array(rows)
    leading = abs(axes).argmax(0)
    signs = np.sign(axes[leading, range(len(axes))]).astype(int)
    order = np.lexsort([*(axes * signs), leading])
    axes, lengths = (axes * signs)[:, order], np.array(shape)[order]
    spacing = np.linalg.norm(axes, axis=0)
    scale = plan.scale(spacing * lengths)

    factors, total = [], np.ones(len(axes), int)
    for level in range(LEVELS):
        wanted = np.minimum(plan.spacing * scale * 2**level / spacing, lengths)
        factors.append(np.maximum(np.rint(wanted / total), 1).astype(int).tolist())
        total *= factors[-1]
    totals = np.cumprod(factors, 0)
    needed = np.maximum(lengths / totals[0], lengths * spacing / (plan.spacing * scale))
    if needed.prod() > MAX_WORKING_VOXELS:
        view = " × ".join(f"{side:.4g}" for side in lengths * spacing)
        raise InputError(
            f"a field of view of {view} is over the limit of {MAX_WORKING_VOXELS:,} working voxels "
            f"of {plan.spacing * scale:.3g}; check the spacing, or crop the image",
            "too_large",
        )
    shifts = (lengths - totals) / (2 * totals)
    affines = np.concatenate([np.linalg.inv(axes) / totals[..., None], shifts[..., None]], -1)
    flips = tuple(slice(None, None, sign) for sign in signs)
    return _Layout(flips, order.tolist(), scale, factors, totals, affines)


def _own_window(voxels: np.ndarray, quantiles: tuple[float, float]) -> tuple[float, float]:
    values = subsample(voxels)
    low = values[int(quantiles[0] * (len(values) - 1))]
    above = values[values.searchsorted(low, "right") :]
    high = above[int(quantiles[1] * (len(above) - 1))] if len(above) else voxels.max()
    return float(low), float(high)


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
