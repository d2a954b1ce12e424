"""The plan of a boundary stage, which can follow any method's box: its patch and its training."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from msljax.classifiers import UNet
from msljax.geometry.pose import join_step
from msljax.methods import planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.mask_statistics import MaskStatistics
from msljax.methods.settings import overridden, setting
from msljax.stages import Patch, PatchAugmentation, Schedule

_THICK = 2.0  # slices are thick if they lie this many times as far apart as the voxels within them
_FINEST = 1.25  # in points for each voxel; more would add no detail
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
    margin: float = setting(0.16, high=2)
    widths: tuple[int, ...] = setting((16, 32, 64), low=1)
    steps: int = setting(8000, low=1)
    batch: int = setting(8, low=1)
    learning_rate: float = setting(6e-3)
    weight_decay: float = setting(0.05)
    shift: float = setting(0.035, high=1)
    turn_deg: float = setting(7.0, high=180)
    stretch: float = setting(0.06, high=1)
    warp: float = setting(0.03, high=1)
    gamma: float = setting(0.3, high=2)
    bias: float = setting(0.15, high=2)


_IN_3D = {"points": 45000, "steps": 3000, "batch": 2}
_CALIBRATED = {"gamma": 0.05, "bias": 0.03}  # Hounsfield units hardly vary between scanners


def default_boundary_settings(dim: int, calibrated: bool) -> BoundarySettings:
    """The defaults for images of this kind."""
    changes = (_IN_3D if dim == 3 else {}) | (_CALIBRATED if calibrated else {})
    return overridden(BoundarySettings(), changes)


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
    counts = voxels * min(_FINEST, (points / voxels.prod()) ** (1 / dim))
    first = int(spacing.argmax())
    is_thick = dim == 3 and spacing[first] > _THICK * np.median(spacing)
    on_slices = bool(is_thick and counts[first] >= voxels[first] / _FINEST)
    if on_slices:
        counts[first] = np.quantile(each[:, first], _SLICED_SHARE)
    axes = np.roll(range(dim), -first if dim == 3 else 0)

    # Across thick slices, the first levels keep their resolution until they are nearly isotropic.
    ratio = spacing[first] / np.median(spacing) if on_slices else 1.0
    kept = min(round(math.log2(ratio)), len(settings.widths))
    blocks = [
        (1 if level < kept else 2, *(2,) * (dim - 1)) for level in range(len(settings.widths))
    ]
    unit = np.prod(blocks, 0)
    shape = (np.maximum(np.rint(counts[axes] / unit), 1) * unit).astype(int)
    patch = Patch(
        *(tuple(own.tolist()) for own in (shape, axes, (low + high) / 2, size)), on_slices
    )
    return patch, UNet(settings.widths, tuple(blocks), max(kept - 1, 0))


def plan_training(
    fingerprint: Fingerprint, patch: Patch, settings: BoundarySettings, effort: float
) -> tuple[Schedule, PatchAugmentation]:
    """How long a patch's network is trained, and how its examples vary."""
    share = min(settings.points / math.prod(patch.shape), _MOST_STEPS)
    steps = max(round(settings.steps * share * effort), 1)
    schedule = Schedule(
        steps, settings.batch, settings.learning_rate, settings.weight_decay, muon=True
    )
    turn = np.minimum(np.radians(settings.turn_deg), planning.rotation_limit(fingerprint))
    step = join_step(fingerprint.dim, settings.shift, turn, settings.stretch)
    return schedule, PatchAugmentation(
        tuple(step.tolist()), settings.warp, settings.gamma, settings.bias
    )
