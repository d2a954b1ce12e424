"""How images become working grids, and what follows from that for one image's geometry."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging.grid import LEVELS
from msljax.imaging.image import Image
from msljax.imaging.raster import RasterPlan

MAX_WORKING_VOXELS = 2**30
"""This keeps a grid within an int32 index, and a search within seconds."""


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


class Binning(NamedTuple):
    """What is done to an image's voxels. Images that share this and their shape share a program.

    Attributes:
      signs: -1 for each axis that is reversed.
      order: of the axes after that. The axis vectors decide both, so storage order does not matter.
      factors: for each level and axis, how many voxels of the level before make one.
    """

    signs: tuple[int, ...]
    order: tuple[int, ...]
    factors: tuple[tuple[int, ...], ...]


class Layout(NamedTuple):
    """What follows from an image's shape and axes alone.

    Attributes:
      binning: see `Binning`.
      scale: see `Grid`.
      voxel_from_work: each level's affine, before trimming and the border.
    """

    binning: Binning
    scale: float
    voxel_from_work: np.ndarray


def layout_of(image: Image, plan: GridPlan) -> Layout:
    """The image's layout.

    Raises:
      InputError: its field of view is beyond the limit.
    """
    return _layout(plan, image.voxels.shape, tuple(map(tuple, image.affine[:-1, :-1].tolist())))


def canonical_order(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `signs` and `order` of a `Binning`, for an affine with these axes as columns."""
    leading = abs(axes).argmax(0)
    signs = np.sign(axes[leading, range(len(axes))]).astype(int)
    return signs, np.lexsort([*(axes * signs), leading])


@functools.lru_cache(maxsize=1024)  # a cine's frames and a scanner's images share theirs
def _layout(plan: GridPlan, shape: tuple[int, ...], rows: tuple[tuple[float, ...], ...]) -> Layout:
    axes = np.array(rows)
    signs, order = canonical_order(axes)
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
    binning = Binning(tuple(signs.tolist()), tuple(order.tolist()), tuple(map(tuple, factors)))
    return Layout(binning, scale, affines)
