"""The settings of `auto`. Lengths are shares of the object's size, so none is tied to an anatomy."""

import dataclasses
import math

from msljax.imaging.grid import LEVELS
from msljax.methods.settings import overridden, setting
from msljax.stages.examples import EXAMPLES


@dataclasses.dataclass(frozen=True)
class StageSettings:
    """One stage's pattern, network, training and survivors.

    Attributes:
      side: the dense pattern's points along each axis.
      margin: how far it reaches beyond the box, in mean box sides.
      points: how many points pruning leaves; 0 keeps all.
      level: the pyramid level that it reads.
      widths: the hidden layers.
      shift: the spread of the position errors that it learns to correct, in mean box sides.
      turn_deg: the same for orientation, about each axis.
      stretch: the same for the log of each side.
      steps: training steps, before `effort`.
      keep: how many candidates survive.
      separation: see `Stage`.
      passes: see `Stage`.
      inherit: see `Stage`.
      batch: examples in each step.
      learning_rate: the peak.
      far_share: the share of examples that come from the previous stage's survivors.
      warp: see `Augmentation`.
      interpolation: "linear", or "nearest", which is several times as fast in 3D.
    """

    side: int = setting(low=2)
    margin: float = setting()
    points: int = setting()
    level: int = setting(high=LEVELS - 1)
    widths: tuple[int, ...] = setting(low=1)
    shift: float = setting(low=1e-3)
    turn_deg: float = setting(low=0.1)
    stretch: float = setting(low=1e-3)
    steps: int = setting(low=1)
    keep: int = setting(low=1)
    separation: float = setting(0.0)
    passes: int = setting(1, low=1)
    inherit: float = setting(0.0)
    batch: int = setting(256, low=2, high=EXAMPLES)
    learning_rate: float = setting(4e-3, high=1)
    far_share: float = setting(0.5, high=1)
    warp: float = setting(0.05)
    interpolation: str = dataclasses.field(
        default="linear", metadata={"choices": ("linear", "nearest")}
    )


@dataclasses.dataclass(frozen=True)
class AutoSettings:
    """The defaults for 2D; `default_settings` adapts them.

    Attributes:
      effort: multiplies every stage's training steps.
      voxels_per_side: the working resolution, across the mean box side.
      intensity: "calibrated" applies one window to all images, as CT allows; "relative" scales
        each image and each hypothesis on its own. The default is decided from the images.
      lattice_step: between position hypotheses, in mean box sides. Corrections let it be coarse.
      size_ratio: the position stage tries another size for each such ratio in the training sizes.
      turn_radius_deg: every likely orientation is this near to one that is tried.
      max_turns: the radius grows until no more orientations than this are tried.
      view_share: the share of the position stage's examples that are turned to a random
        orientation among those tried, so that rare ones are learned too.
      patch: the fine stage's patch side, in pattern points.
      patch_stride: the distance between its patches.
      cluster_radius: survivors within this share of the diagonal are averaged.
      weight_decay: AdamW's.
      gamma: see `Augmentation`.
      bias: see `Augmentation`.
      position: the first stage, which also guesses the size.
      orientation: the second stage.
      scale: the third stage.
      fine: the last stage, in which local patches vote on the correction.
    """

    effort: float = setting(1.0, low=1e-3)
    voxels_per_side: float = setting(64.0, low=4)
    intensity: str = dataclasses.field(
        default="relative", metadata={"choices": ("relative", "calibrated")}
    )
    lattice_step: float = setting(0.22, low=0.01)
    size_ratio: float = setting(1.6, low=1.05)
    turn_radius_deg: float = setting(18.0, low=1)
    max_turns: int = setting(200, low=1)
    view_share: float = setting(0.3, high=1)
    patch: int = setting(8, low=1)
    patch_stride: int = setting(4, low=1)
    joint_widths: tuple[int, ...] = setting((128,), low=1)
    cluster_radius: float = setting(0.1, low=1e-3)
    weight_decay: float = setting(0.1)
    gamma: float = setting(0.25)
    bias: float = setting(0.25)
    position: StageSettings = StageSettings(
        side=16, margin=0.45, points=128, level=2, widths=(96, 48),
        shift=0.11, turn_deg=10.0, stretch=0.16,
        steps=5000, keep=7, separation=0.1, interpolation="nearest",
    )  # fmt: skip
    orientation: StageSettings = StageSettings(
        side=18, margin=0.4, points=192, level=2, widths=(128, 64),
        shift=0.09, turn_deg=13.0, stretch=0.13,
        steps=5000, keep=8, separation=0.08, inherit=0.5,
    )  # fmt: skip
    scale: StageSettings = StageSettings(
        side=26, margin=0.3, points=384, level=1, widths=(192, 96),
        shift=0.06, turn_deg=7.0, stretch=0.1,
        steps=5000, keep=4, separation=0.03, passes=2, inherit=0.5, batch=192, far_share=0.4,
    )  # fmt: skip
    refine: StageSettings = StageSettings(
        side=32, margin=0.3, points=0, level=0, widths=(48, 16),
        shift=0.05, turn_deg=5.0, stretch=0.07,
        steps=6000, keep=4, passes=2, inherit=0.7, batch=64, far_share=0.3, warp=0.1,
    )  # fmt: skip
    fine: StageSettings = StageSettings(
        side=36, margin=0.28, points=0, level=0, widths=(96, 64),
        shift=0.035, turn_deg=3.5, stretch=0.05,
        steps=3000, keep=4, passes=3, inherit=1.0, batch=64, learning_rate=6e-3, far_share=0.2,
        warp=0.08,
    )  # fmt: skip


_IN_3D = {
    "voxels_per_side": 32,
    "lattice_step": 0.25,
    "turn_radius_deg": 22,
    "patch": 4,
    "position.side": 9,
    "position.points": 192,
    "position.level": 2,
    "position.steps": 4000,
    "position.keep": 8,
    "orientation.side": 10,
    "orientation.points": 320,
    "orientation.level": 1,
    "orientation.interpolation": "nearest",
    "orientation.turn_deg": 12,
    "orientation.steps": 3000,
    "scale.side": 12,
    "scale.points": 640,
    "scale.interpolation": "nearest",
    "scale.steps": 3000,
    "scale.batch": 128,
    "fine.side": 20,
    "fine.batch": 32,
    "fine.steps": 3000,
}

# The first two stages must now know the object from every side, which takes capacity and time.
_WIDE_SEARCH = {
    2: {"position.widths": "192,96", "position.points": 192, "position.steps": 10000},
    3: {
        "position.widths": "256,128,64",
        "position.points": 384,
        "position.steps": 12000,
        "position.keep": 12,
        "orientation.widths": "256,128",
        "orientation.steps": 8000,
        "orientation.keep": 24,
        "scale.turn_deg": 10,
    },
}

# Hounsfield units hardly vary between scanners.
_CALIBRATED = {"intensity": "calibrated", "gamma": 0.06, "bias": 0.06}

_USUAL_CASES = 500


def default_settings(dim: int, cases: int, calibrated: bool, any_rotation: bool) -> AutoSettings:
    """The defaults for a training set. Large ones repay longer training."""
    changes: dict[str, object] = {
        "effort": round(min(max(math.sqrt(cases / _USUAL_CASES), 1), 3), 1)
    }
    if dim == 3:
        changes |= _IN_3D
    if any_rotation:
        changes |= {"view_share": 1, **_WIDE_SEARCH[dim]}
    if calibrated:
        changes |= _CALIBRATED
    return overridden(AutoSettings(), changes)
