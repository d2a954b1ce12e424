"""The plan of a boundary stage, which can follow any method's box: its patch and its training."""

import collections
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
_MOST_SLICES = 24  # in a box, for the patch to get a plane on each
_SPARE_SLICES = 1.5  # the least margin across them
_ENOUGH_MASKS = 100  # fewer are warped more, with the square root of their scarcity,
_MOST_WARPING = 2.5  # up to this factor
_MOST_REFINEMENT = 3.0  # the factor on `points` that thin structures may ask for
_MOST_STEPS = 2.0  # the factor on `steps` that a small patch may afford
_USUAL_SHARE = 0.95  # of each structure's masks lie within the patch before its margin is added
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
      rotation_deg: the same for its rotation.
      log_scale: the same for the logarithm of its sides.
      far_share: of the examples whose box is several times as far off.
      warp: of a smooth random displacement, in the patch's sides.
      gamma: of the log of a random exponent on the intensities.
      bias: of the log of a smooth random gain.
    """

    points: int = setting(4500, low=64)
    across: float = setting(3.0)
    margin: float = setting(0.22, high=2)
    widths: tuple[int, ...] = setting((24, 32, 48), low=1)
    steps: int = setting(24000, low=1)
    batch: int = setting(4, low=1)
    learning_rate: float = setting(5e-3)
    weight_decay: float = setting(0.15)
    shift: float = setting(0.035, high=1)
    rotation_deg: float = setting(7.0, high=180)
    log_scale: float = setting(0.06, high=1)
    far_share: float = setting(0.4, high=1)
    warp: float = setting(0.01, high=1)
    gamma: float = setting(0.3, high=2)
    bias: float = setting(0.15, high=2)


# In 3D, a margin costs more points and each step more time, so less is spent on poor boxes.
_IN_3D = {
    "points": 110_000, "margin": 0.14, "widths": (16, 32, 64), "steps": 6000, "batch": 1,
    "learning_rate": 4e-3, "weight_decay": 0.05, "far_share": 0, "warp": 0.02,
}  # fmt: skip
# Thick slices are not folded together, so a point costs more, and the network is nearly 2D.
_ON_SLICES = {"points": 46_000, "widths": BoundarySettings.widths}
_CALIBRATED = {"gamma": 0.05, "bias": 0.03}  # Hounsfield units hardly vary between scanners


@dataclasses.dataclass(frozen=True)
class _Named:
    boundary: BoundarySettings = BoundarySettings()


def split_settings(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A user's changes to the boundary's settings, and those to the method's."""
    own = {name: value for name, value in changes.items() if name.split(".")[0] == "boundary"}
    return own, {name: value for name, value in changes.items() if name not in own}


def boundary_settings(
    masks: Sequence[MaskStatistics], calibrated: bool, changes: Mapping[str, Any]
) -> BoundarySettings:
    """The defaults for these training masks, with the user's changes to `boundary.NAME`."""
    defaults: dict[str, Any] = dict(_CALIBRATED if calibrated else {})
    defaults |= _IN_3D if len(masks[0].voxels) == 3 else {}
    defaults |= _ON_SLICES if _slice_axis(masks) is not None else {}
    scarcity = np.clip(math.sqrt(_ENOUGH_MASKS / len(masks)), 1, _MOST_WARPING)
    defaults["warp"] = round(defaults.get("warp", BoundarySettings.warp) * float(scarcity), 3)
    return overridden(overridden(_Named(), {"boundary": defaults}), changes).boundary


def _slice_axis(masks: Sequence[MaskStatistics]) -> int | None:
    """The box axis that runs across a few thick slices, if there is one."""
    spacing = np.median([mask.spacing for mask in masks], 0)
    axis = int(spacing.argmax())
    is_thick = len(spacing) == 3 and spacing[axis] > _THICK * np.median(spacing)
    is_few = np.quantile([mask.voxels[axis] for mask in masks], _SLICED_SHARE) <= _MOST_SLICES
    return axis if is_thick and is_few else None


def plan_patch(
    masks: Sequence[MaskStatistics], symmetric_axes: Sequence[int], settings: BoundarySettings
) -> tuple[Patch, UNet]:
    """A patch that holds the masks at a resolution that suits them, and a network for it.

    Along each box axis, the points are in proportion to the voxels, so thick slices get few.
    """
    by_structure = collections.defaultdict(list)
    for mask in masks:
        for structure, bounds in mask.bounds.items():
            by_structure[structure if len(mask.structures) > 1 else None].append(
                bounds * [[-1], [1]]
            )
    reach = np.max([np.quantile(own, _USUAL_SHARE, 0) for own in by_structure.values()], 0)
    margins = np.full(reach.shape[1], settings.margin)
    if (slice_axis := _slice_axis(masks)) is not None:
        slices = np.quantile([mask.voxels[slice_axis] for mask in masks], _SLICED_SHARE)
        margins[slice_axis] = max(settings.margin, _SPARE_SLICES / slices)
    low, high = -reach[0] - margins, reach[1] + margins
    for axis in symmetric_axes:
        high[axis] = max(high[axis], -low[axis])
        low[axis] = -high[axis]
    size, dim = high - low, len(low)
    each = np.array([mask.voxels for mask in masks]) * size
    voxels = np.median(each, 0)
    on_slices, axes = slice_axis is not None, np.roll(range(dim), -(slice_axis or 0))

    planes = np.quantile(each[:, axes[0]], _SLICED_SHARE) if on_slices else 1.0
    free = axes[1:] if on_slices else axes
    for_thin = (settings.across / np.median([m.thickness for m in masks]) * size[free]).prod()
    points = np.clip(planes * for_thin, settings.points, _MOST_REFINEMENT * settings.points)
    counts = voxels * min(_FINEST, (points / planes / voxels[free].prod()) ** (1 / len(free)))
    if on_slices:
        counts[axes[0]] = planes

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
    share = min(settings.points / math.prod(patch.shape), _MOST_STEPS)
    steps = max(round(settings.steps * share * effort), 1)
    schedule = Schedule(
        steps, settings.batch, settings.learning_rate, settings.weight_decay, muon=True
    )
    turn = np.minimum(np.radians(settings.rotation_deg), planning.rotation_limit(fingerprint))
    step = join_step(fingerprint.dim, settings.shift, turn, settings.log_scale)
    return schedule, PatchAugmentation(
        tuple(step.tolist()), settings.warp, settings.gamma, settings.bias, settings.far_share
    )
