"""The plan of a boundary stage, which can follow any method's box: its patch and its training."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msljax.classifiers import UNet
from msljax.geometry.pose import join_step
from msljax.methods import planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.mask_statistics import MaskStatistics
from msljax.methods.settings import overridden, setting
from msljax.stages import Patch, PatchAugmentation, Schedule

_THICK = 2.0  # slices are thick if they lie this many times as far apart as the voxels within them
_FINEST = 1.6  # points for each voxel; with 1, interpolating there and back would blur thin parts
_MOST_PLANES = 32  # of a patch that lies on slices
_SLICED_COST = 2.4  # of a point of such a patch, relative to that of any other
_MOST_REFINEMENT = 3.0  # the factor on `points` that thin structures may ask for
_MOST_STEPS = 2.0  # the factor on `steps` that a small patch may afford
_USUAL_SHARE = 0.95  # of the masks lie within the patch before its margin is added
_SLICED_SHARE = 0.75  # of the cases get a plane for each of their slices


@dataclasses.dataclass(frozen=True)
class BoundarySettings:
    """The settings under `boundary.`, whose defaults here are those for 2D.

    Attributes:
      points: about how many the patch has, unless the images are too coarse for them.
      across: how many points should span the thinnest structure. The patch gets up to three times
        its `points` for that.
      margin: around the usual masks, in box sides. It leaves room for the box's error.
      widths: the channels of the network's levels.
      steps: of training, for a patch of `points`. A larger one takes fewer, in the same time.
      batch: the examples in each step.
      learning_rate: the peak learning rate.
      weight_decay: as in AdamW.
      shift: the standard deviation of the steering box's error, in its sides.
      turn_deg: the same for its rotation.
      stretch: the same for the logarithm of its sides.
      warp: of a smooth random displacement, in the patch's sides.
      gamma: of the log of a random exponent on the intensities.
      bias: of the log of a smooth random gain.
    """

    points: int = setting(4500, low=64)
    across: float = setting(3.0)
    margin: float = setting(0.14, high=2)
    widths: tuple[int, ...] = setting((16, 32, 64), low=1)
    steps: int = setting(12000, low=1)
    batch: int = setting(4, low=1)
    learning_rate: float = setting(5e-3)
    weight_decay: float = setting(0.05)
    shift: float = setting(0.035, high=1)
    turn_deg: float = setting(7.0, high=180)
    stretch: float = setting(0.06, high=1)
    warp: float = setting(0.02, high=1)
    gamma: float = setting(0.3, high=2)
    bias: float = setting(0.15, high=2)


_IN_3D = {"points": 110_000, "steps": 6000, "batch": 1, "learning_rate": 4e-3}
_CALIBRATED = {"gamma": 0.05, "bias": 0.03}  # Hounsfield units hardly vary between scanners


@dataclasses.dataclass(frozen=True)
class _Named:
    boundary: BoundarySettings = BoundarySettings()


def is_boundary_setting(name: str) -> bool:
    """Whether a name in a user's `settings` is one of these, and not the method's."""
    return name.partition(".")[0] == "boundary"


def boundary_settings(dim: int, calibrated: bool, changes: Mapping[str, Any]) -> BoundarySettings:
    """The defaults for images of this kind, with the user's changes to `boundary.NAME`."""
    defaults = (_IN_3D if dim == 3 else {}) | (_CALIBRATED if calibrated else {})
    return overridden(overridden(_Named(), {"boundary": defaults}), changes).boundary


def plan_patch(
    masks: Sequence[MaskStatistics], symmetric_axes: Sequence[int], settings: BoundarySettings
) -> tuple[Patch, UNet]:
    """A patch that holds the masks at a resolution that suits them, and a network for it.

    Along each box axis, the points are in proportion to the voxels, so thick slices get few.
    """
    bounds = np.array([mask.bounds for mask in masks])
    low = np.quantile(bounds[:, 0], 1 - _USUAL_SHARE, 0) - settings.margin
    high = np.quantile(bounds[:, 1], _USUAL_SHARE, 0) + settings.margin
    for axis in symmetric_axes:
        high[axis] = max(high[axis], -low[axis])
        low[axis] = -high[axis]
    size, dim = high - low, len(low)
    each = np.array([mask.voxels for mask in masks]) * size
    voxels, spacing = np.median(each, 0), np.median([mask.spacing for mask in masks], 0)

    thinnest = np.median([mask.thickness for mask in masks])
    for_thin = (settings.across / thinnest * size).prod()
    points = np.clip(for_thin, settings.points, _MOST_REFINEMENT * settings.points)
    first = int(spacing.argmax()) if dim == 3 else 0
    planes = np.quantile(each[:, first], _SLICED_SHARE)
    on_slices = bool(dim == 3 and spacing[first] > _THICK * np.median(spacing))
    on_slices &= bool(planes <= _MOST_PLANES)
    axes = np.roll(range(dim), -first)
    counts = voxels * min(_FINEST, (points / voxels.prod()) ** (1 / dim))
    if on_slices:
        in_plane = points / _SLICED_COST / planes / voxels[axes[1:]].prod()
        counts = voxels * min(_FINEST, math.sqrt(in_plane))
        counts[first] = planes

    # Thick slices are never folded together, and only the coarsest level reads across them.
    levels = len(settings.widths)
    blocks = ((1 if on_slices else 2, *(2,) * (dim - 1)),) * levels
    unit = np.prod(blocks, 0)
    shape = (np.maximum(np.rint(counts[axes] / unit), 1) * unit).astype(int)
    patch = Patch(_plain(shape), _plain(axes), _plain((low + high) / 2), _plain(size), on_slices)
    return patch, UNet(settings.widths, blocks, (levels - 1) * on_slices)


def _plain(array: np.ndarray) -> tuple[Any, ...]:
    return tuple(array.tolist())


def plan_training(
    fingerprint: Fingerprint, patch: Patch, settings: BoundarySettings, effort: float
) -> tuple[Schedule, PatchAugmentation]:
    """How long a patch's network is trained, and how its examples vary."""
    cost = math.prod(patch.shape) * (_SLICED_COST if patch.on_slices else 1)
    share = min(settings.points / cost, _MOST_STEPS)
    steps = max(round(settings.steps * share * effort), 1)
    schedule = Schedule(
        steps, settings.batch, settings.learning_rate, settings.weight_decay, muon=True
    )
    turn = np.minimum(np.radians(settings.turn_deg), planning.rotation_limit(fingerprint))
    step = join_step(fingerprint.dim, settings.shift, turn, settings.stretch)
    return schedule, PatchAugmentation(
        tuple(step.tolist()), settings.warp, settings.gamma, settings.bias
    )
