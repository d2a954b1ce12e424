"""The three marginal spaces of both papers: position, then orientation, then scale."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from msljax.errors import InputError
from msljax.geometry import mean_side, rotations
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.settings import choice, setting
from msljax.stages import (
    Known,
    Orientations,
    PoseAugmentation,
    Positions,
    Sizes,
    Space,
    Tolerance,
)

_PAPER_SIDE = 83.0  # mm; the geometric mean of the middles of the 2009 paper's size ranges
_MAX_SIZES = 100_000
_MAX_ROTATION = np.radians(12)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The settings that all the papers' methods share. All lengths are in the model's unit.

    Attributes:
      resolution: the working spacing.
      intensity: "calibrated" applies one window to all images, as CT allows; "relative" scales
        each on its own. The default is decided from the images.
      inherit: see `Stage`. The papers have 0. In training, a late classifier never meets the
        distant false positives that an earlier one rejects, so on its own it may rank one first in
        a new image.
      cluster_radius: survivors within this share of the diagonal are averaged.
    """

    resolution: float = setting(low=1e-6)
    intensity: str = choice("relative", "calibrated")
    inherit: float = setting(0.5)
    cluster_radius: float = setting(0.15, low=1e-3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpaceSettings(SearchSettings):
    """The hypotheses, and which of them are positive.

    Attributes:
      position_step: the distance between the positions that are tried.
      turn_step_deg: the angle between the orientations that are tried. In 2D they go round the
        circle. In 3D they cover the training orientations, or all with `any_rotation`.
      max_turns: in 3D, the step grows until no more orientations than this are tried.
      size_step: the difference between the lengths that are tried for each side. They cover its
        training range.
      position_tolerance: a positive is this near along each axis (equation 1), and within one step
        in orientation (equation 3) and size (equation 5).
    """

    position_step: float = setting(low=1e-6)
    turn_step_deg: float = setting(low=0.5, high=180)
    max_turns: int = setting(1500, low=1, high=20_000)
    size_step: float = setting(low=1e-6)
    position_tolerance: float = setting(low=1e-6)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """What a stage's classifier learns from.

    Attributes:
      positives: the number of positives for each stage.
      negatives: the largest number of negatives for each stage.
      mined: the number of images on which the trained stages are run to find the next stage's
        negatives.
      mining: in that run, a stage keeps this many times its usual survivors, up to a few thousand.
        It makes fewer mistakes on its own training images than on new ones, and its runners-up
        stand in for those mistakes.
      zoom: see `PoseAugmentation`.
      stretch: see `PoseAugmentation`.
      gamma: see `PoseAugmentation`.
      view_share: see `PoseAugmentation`.
    """

    positives: int = setting(60_000, low=100, high=3_000_000)
    negatives: int = setting(3_000_000, low=1000, high=30_000_000)
    mined: int = setting(720, low=1)
    mining: float = setting(8.0, low=1, high=100)
    zoom: float = setting(0.1, high=1)
    stretch: float = setting(0.06, high=1)
    gamma: float = setting(0.25, high=2)
    view_share: float = setting(0.3, high=1)


class StageSpace(NamedTuple):
    """A stage's name, its hypotheses, which of them are positive, and its `Stage.knows`."""

    name: str
    space: Space
    tolerance: Tolerance
    knows: Known


def paper_millimetre(fingerprint: Fingerprint) -> float:
    """The length that takes the place of the 2009 paper's 1 mm for an object of this size.

    It is 1 for a mean side of 59 to 117, and doubles or halves with the object.
    """
    side = fingerprint.whole_side or mean_side(fingerprint.pose.size)
    return float(2.0 ** round(math.log2(side / _PAPER_SIDE)))


def _rounded(length: float) -> float:
    """Rounds to three significant digits, so that the setting is short when it is listed."""
    return float(f"{length:.3g}")


def intensity_of(fingerprint: Fingerprint) -> str:
    """The default of `SearchSettings.intensity`."""
    return "calibrated" if planning.is_calibrated(fingerprint) else "relative"


def coarse_spaces(fingerprint: Fingerprint) -> dict[str, Any]:
    """`SpaceSettings` as in the 2015 paper, whose 3 mm step is a tenth of its object's side."""
    side = mean_side(fingerprint.pose.size)
    step = _rounded(side / (10 if fingerprint.dim == 3 else 20))
    return {
        "intensity": intensity_of(fingerprint),
        "resolution": step / 2,
        "position_step": step,
        "position_tolerance": _rounded(0.6 * step),
        "turn_step_deg": 8.0 if fingerprint.dim == 3 else 5.0,
        "size_step": _rounded(0.08 * side),
    }


def sample_changes(fingerprint: Fingerprint) -> dict[str, float]:
    """The overrides of `SampleSettings` that suit this training set.

    CT gets little gamma augmentation, since Hounsfield units hardly vary between scanners.
    """
    changes = {"view_share": 1.0} if fingerprint.any_rotation else {}
    return changes | ({"gamma": 0.06} if planning.is_calibrated(fingerprint) else {})


def pose_augmentation_of(fingerprint: Fingerprint, settings: SampleSettings) -> PoseAugmentation:
    """The augmentation, limited to rotations that the training boxes show. Squares stay square."""
    return PoseAugmentation(
        np.minimum(planning.rotation_limit(fingerprint), _MAX_ROTATION),
        settings.zoom,
        0.0 if is_square(np.asarray(fingerprint.pose.size)) else settings.stretch,
        settings.gamma,
        planning.likely_rotations(fingerprint),
        settings.view_share,
    )


def plan_grid(fingerprint: Fingerprint, settings: SearchSettings) -> GridPlan:
    """The plan with exactly the settings' resolution."""
    plan = planning.plan_grid(fingerprint, 1, settings.intensity == "calibrated")
    return dataclasses.replace(plan, spacing=settings.resolution)


def multiples(low: float, high: float, step: float) -> Float[np.ndarray, " n"]:
    """The positive multiples of `step` from the one nearest `low` to the one nearest `high`."""
    first = max(round(low / step), 1)
    return step * np.arange(first, max(round(high / step), first) + 1)


def is_square(sizes: Float[np.ndarray, "cases dim"]) -> bool:
    """Whether every box has equal sides, as parts do."""
    return bool(np.allclose(sizes, sizes[:, :1]))


def plan_spaces(
    fingerprint: Fingerprint, settings: SpaceSettings, plan: GridPlan
) -> list[StageSpace]:
    """The spaces of sections 3.1 to 3.3 of the 2009 paper."""
    orientations, angle_step = _orientations(
        fingerprint, math.radians(settings.turn_step_deg), settings.max_turns
    )
    sizes = planning.sizes_at_unit_scale(fingerprint, plan)
    sides = [multiples(side.min(), side.max(), settings.size_step) for side in sizes.T]
    if is_square(sizes):
        tried = np.stack(sides, 1)
    elif math.prod(map(len, sides)) <= _MAX_SIZES:
        tried = np.array(list(itertools.product(*sides)))
    else:
        raise InputError(
            f"size_step={settings.size_step} gives over {_MAX_SIZES:,} sizes; raise it"
        )
    lattice, distance = Positions(np.array([settings.position_step])), settings.position_tolerance
    return [
        StageSpace("position", lattice, Tolerance(distance), "position"),
        StageSpace(
            "orientation",
            Orientations(orientations),
            Tolerance(distance, angle_step),
            "orientation",
        ),
        StageSpace(
            "scale", Sizes(tried), Tolerance(distance, angle_step, settings.size_step), "pose"
        ),
    ]


def _orientations(
    fingerprint: Fingerprint, step: float, most: int
) -> tuple[Float[np.ndarray, "n dim dim"], float]:
    """The orientations to try, and the angle between neighbouring ones."""
    if fingerprint.dim == 2:
        return rotations.evenly(2, round(2 * np.pi / step)), step
    if fingerprint.any_rotation:
        count = min(math.ceil(8 * np.pi**2 / step**3), most)  # 8π² is the volume of all rotations
        return rotations.evenly(3, count), (8 * np.pi**2 / count) ** (1 / 3)
    # A ball of ¾ step has about the volume per point that a cubic lattice gives, with overlaps.
    orientations, radius = planning.plan_rotations(
        planning.likely_rotations(fingerprint), 0.75 * step, most
    )
    return orientations, radius / 0.75
