"""The settings of `auto`. Lengths are shares of the object's size, so they suit any anatomy."""

import dataclasses
import math

from msljax.imaging.grid import LEVELS
from msljax.methods.settings import choice, overridden, setting
from msljax.stages.learning.examples import EXAMPLES
from msljax.stages.looks import MOST_LOOKS


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageSettings:
    """One stage's pattern, network, training and survivors.

    Attributes:
      side: the number of points along each axis of the pattern, before pruning.
      margin: how far the pattern reaches beyond the box, in mean box sides.
      level: the pyramid level that the pattern reads for a box of the mean size.
      interpolation: "linear", or "nearest", which is several times as fast in 3D.
      widths: the widths of the hidden layers.
      points: how many points pruning leaves to a sparse MLP; 0 keeps all.
      patch: if not 0, the network is `LocalPatches` with patches of this side, not a sparse MLP.
      stride: the distance between those patches.
      joint: the width of a layer over all patches together. With 0, each patch predicts on its own.
      shift: the typical position error that the stage learns to correct, in mean box sides.
      turn_deg: the typical orientation error about each axis.
      stretch: the typical error in the log of each side.
      warp: see `Augmentation`. Fully connected networks lose precision under a strong one.
      far_share: the share of examples that come from the previous stage's survivors.
      steps: the number of training steps, which `effort` multiplies.
      batch: the number of examples in each step.
      learning_rate: the peak learning rate.
      optimiser: "adamw" or "muon". Muon needs fewer steps, but each takes longer.
      vote_weight: see `Schedule`.
      keep: how many candidates survive.
      separation: see `Stage`.
      passes: see `Stage`.
      inherit: see `Stage`. The stages make different mistakes, so their summed score is the most
        reliable.
    """

    side: int = setting(low=2, high=64)
    margin: float = setting()
    level: int = setting(high=LEVELS - 1)
    interpolation: str = choice("linear", "nearest")
    widths: tuple[int, ...] = setting(low=1, high=4096)
    points: int = setting(0)
    patch: int = setting(0)
    stride: int = setting(4, low=1)
    joint: int = setting(0, high=4096)
    shift: float = setting(low=1e-3)
    turn_deg: float = setting(low=0.1)
    stretch: float = setting(low=1e-3)
    warp: float = setting(0.05, high=0.5)
    far_share: float = setting(0.5, high=1)
    steps: int = setting(low=1)
    batch: int = setting(256, low=2, high=EXAMPLES)
    learning_rate: float = setting(4e-3, high=1)
    optimiser: str = choice("adamw", "muon")
    vote_weight: float = setting(0.5)
    keep: int = setting(low=1, high=1000)
    separation: float = setting(0.0)
    passes: int = setting(1, low=1)
    inherit: float = setting(0.35)


@dataclasses.dataclass(frozen=True)
class AutoSettings:
    """The defaults for 2D; `default_settings` adapts them.

    Attributes:
      effort: multiplies every stage's training steps.
      voxels_per_side: the working resolution, as the number of voxels across the mean box side.
      intensity: "calibrated" applies one window to all images, as CT allows; "relative" scales
        each image and each hypothesis on its own. The default is decided from the images.
      lattice_step: the distance between position hypotheses, in mean box sides. It can be coarse
        because the networks correct the position.
      size_ratio: the ratio between the sizes that the scan tries. They span the training sizes.
      turn_radius_deg: every likely orientation is this near to one that is tried.
      max_turns: the radius grows until no more orientations than this are tried.
      view_share: the share of the first two stages' examples that are rotated to a random
        orientation among those tried, so that rare orientations are learned too.
      looks: the most searches of one image. Each further one uses a shifted lattice.
      sure_score: no further search is made once a box reaches this score, which is a weighted sum
        of the stages' log odds.
      cluster_radius: survivors within this share of the diagonal are averaged.
      weight_decay: see `Schedule`.
      gamma: see `Augmentation`.
      bias: see `Augmentation`.
      shear: see `Augmentation`; only in the last two stages, for undirected boxes.
      scan: the first stage, a tiny network that scores the whole lattice and estimates the size.
      position: a larger network, which scores the best lattice sites again.
      orientation: the stage that tries each likely orientation.
      scale: the stage that tries three sizes.
      refine: the stage that corrects the few survivors at full resolution.
      fine: the last stage, in which local patches vote on the correction.
    """

    effort: float = setting(1.0, low=1e-3)
    voxels_per_side: float = setting(40.0, low=4)
    intensity: str = choice("relative", "calibrated")
    lattice_step: float = setting(0.28, low=0.01)
    size_ratio: float = setting(1.5, low=1.05)
    turn_radius_deg: float = setting(18.0, low=1)
    max_turns: int = setting(200, low=1)
    view_share: float = setting(0.5, high=1)
    looks: int = setting(MOST_LOOKS, low=1, high=MOST_LOOKS)
    sure_score: float = setting(8.0)
    cluster_radius: float = setting(0.1, low=1e-3)
    weight_decay: float = setting(0.1)
    gamma: float = setting(0.25, high=2)
    bias: float = setting(0.25, high=2)
    shear: float = setting(0.04, high=0.5)
    scan: StageSettings = StageSettings(
        side=12, margin=0.35, level=1, interpolation="nearest", widths=(32, 16), points=56,
        shift=0.11, turn_deg=10.0, stretch=0.14,
        steps=12000, learning_rate=8e-3, keep=40,
    )  # fmt: skip
    position: StageSettings = StageSettings(
        side=18, margin=0.35, level=1, interpolation="nearest", widths=(96, 48), points=128,
        shift=0.1, turn_deg=10.0, stretch=0.14, warp=0.07,
        steps=14000, keep=6, separation=0.1,
    )  # fmt: skip
    orientation: StageSettings = StageSettings(
        side=18, margin=0.4, level=1, interpolation="nearest", widths=(96, 48), points=144,
        shift=0.09, turn_deg=13.0, stretch=0.13, warp=0.07,
        steps=14000, keep=6, separation=0.08,
    )  # fmt: skip
    scale: StageSettings = StageSettings(
        side=22, margin=0.3, level=0, widths=(96, 64), points=224,
        shift=0.07, turn_deg=8.0, stretch=0.11, far_share=0.4,
        steps=7000, batch=192, keep=4, separation=0.04,
    )  # fmt: skip
    refine: StageSettings = StageSettings(
        side=32, margin=0.3, level=0, widths=(48, 16), patch=8, joint=96,
        shift=0.055, turn_deg=6.0, stretch=0.08, warp=0.1, far_share=0.3,
        steps=11000, batch=64, keep=2,
    )  # fmt: skip
    fine: StageSettings = StageSettings(
        side=48, margin=0.2, level=0, widths=(80, 48), patch=12, stride=6,
        shift=0.05, turn_deg=5.0, stretch=0.08, warp=0.08, far_share=0.2,
        steps=11000, batch=32, learning_rate=6e-3, optimiser="muon", vote_weight=0.2,
        keep=2, inherit=1.0,
    )  # fmt: skip


STAGE_NAMES = tuple(f.name for f in dataclasses.fields(AutoSettings) if f.type is StageSettings)

# Volumes have fewer voxels across the object and come in fewer cases, so errors are larger.
_IN_3D = {
    "voxels_per_side": 32,
    "turn_radius_deg": 22,
    "scan": {"side": 7, "level": 2, "points": 80, "steps": 5000, "keep": 96},
    "position": {"side": 9, "level": 2, "points": 192, "steps": 4000, "keep": 8},
    "orientation": {
        "side": 10, "widths": (128, 64), "points": 320, "turn_deg": 12, "steps": 4000, "keep": 8,
    },
    "scale": {
        "side": 12, "level": 1, "interpolation": "nearest", "widths": (192, 96), "points": 640,
        "steps": 4000, "batch": 128, "passes": 2,
    },
    "refine": {
        "side": 16, "margin": 0.2, "patch": 4, "joint": 128, "stretch": 0.09, "steps": 6000,
        "batch": 32, "passes": 2,
    },
    "fine": {
        "side": 21, "margin": 0.17, "patch": 6, "stride": 3, "widths": (64, 48), "shift": 0.055,
        "turn_deg": 6, "stretch": 0.09, "warp": 0.1, "steps": 5000, "batch": 16,
        "vote_weight": 0.5, "passes": 2,
    },
}  # fmt: skip

# With `any_rotation`, the first stages must recognise the object in every orientation, which takes
# larger networks and longer training.
_ANY_ROTATION = {
    2: {
        "scan": {"widths": (64, 32), "points": 80, "keep": 96},
        "position": {"widths": (192, 96), "points": 192, "steps": 18000, "keep": 12},
        "orientation": {"widths": (192, 96), "points": 224, "keep": 16},
        "scale": {"keep": 8, "passes": 2},
        "refine": {"keep": 4, "passes": 2},
        "fine": {"keep": 4},
    },
    3: {
        "scan": {"widths": (96, 48), "points": 160, "steps": 8000, "keep": 256},
        "position": {"widths": (256, 128, 64), "points": 384, "steps": 8000, "keep": 12},
        "orientation": {"widths": (256, 128), "steps": 8000, "keep": 24},
        "scale": {"turn_deg": 10, "keep": 6},
        "refine": {"keep": 4},
        "fine": {"keep": 4, "passes": 3},
    },
}

# Hounsfield units hardly vary between scanners.
_CALIBRATED = {"intensity": "calibrated", "gamma": 0.06, "bias": 0.06}

_USUAL_CASES, _MAX_EFFORT = 500, 3.0


def default_settings(dim: int, cases: int, calibrated: bool, any_rotation: bool) -> AutoSettings:
    """The defaults for a training set. A large one is trained for longer."""
    settings = AutoSettings(
        effort=round(min(max(math.sqrt(cases / _USUAL_CASES), 1.0), _MAX_EFFORT), 1)
    )
    if dim == 3:
        settings = overridden(settings, _IN_3D)
    if any_rotation:
        settings = overridden(settings, {"view_share": 1, **_ANY_ROTATION[dim]})
    return overridden(settings, _CALIBRATED) if calibrated else settings
