"""The untrained stages of `auto`, laid out from the fingerprint and the settings."""

import dataclasses
import math
from typing import NamedTuple

import flax.linen as nn
import numpy as np

from msljax.classifiers import LocalPatches, SparseMLP
from msljax.errors import InputError
from msljax.features import Intensities, regular_pattern
from msljax.geometry import Pose, join_step, mean_side, rotations
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.auto.settings import AutoSettings, StageSettings
from msljax.methods.fingerprint import Fingerprint
from msljax.stages import (
    Augmentation,
    Candidates,
    ExampleSampling,
    Network,
    Orientations,
    Positions,
    Schedule,
    Space,
    Stage,
    Steps,
)

STAGE_NAMES = ("scan", "position", "orientation", "scale", "refine", "fine")

_MIN_TURN = 1e-3  # radians; the spread about an axis that the training boxes never turn about
_MAX_THINNESS = 2.0  # a thinner box gets a finer lattice and smaller shifts
_MAX_REACH = 1.5  # of a pattern, in box sides from the centre
_POOL_PER_SURVIVOR = 8
_ELONGATION = 0.3  # a usual shear for each radian of turn
_MAX_CHUNK = 1024
_MOST_OF_THE_CIRCLE = 0.7  # where the training boxes cover this much, new ones will fill the gaps


class NetworkPlan(NamedTuple):
    """An untrained stage, and how to train it."""

    stage: Stage
    network: Network
    lesson: ExampleSampling
    schedule: Schedule

    @property
    def step_cost(self) -> float:
        """Roughly proportional to the time of one step."""
        return self.schedule.batch * (self.schedule.points or len(self.network.points))


class _Plan(NamedTuple):
    """What all stages are laid out from: `sizes` are the training boxes' at unit scale."""

    fingerprint: Fingerprint
    settings: AutoSettings
    sizes: np.ndarray
    turns: np.ndarray


def plan_search(
    fingerprint: Fingerprint, settings: AutoSettings, grid_plan: GridPlan
) -> tuple[Candidates, list[NetworkPlan]]:
    """What the search starts from, and its stages."""
    dim = fingerprint.dim
    sizes = planning.sizes_at_unit_scale(fingerprint, grid_plan)
    size = np.exp(np.log(sizes).mean(0))
    factors = planning.size_factors(sizes, settings.size_ratio)
    reference = rotations.mean(np.asarray(fingerprint.pose.rotation))
    start = Pose(
        np.zeros((len(factors), dim)), np.stack([reference] * len(factors)), factors[:, None] * size
    )
    side = min(mean_side(sizes), _MAX_THINNESS * size.min())
    steps = settings.lattice_step * factors * side
    wanted = math.radians(settings.turn_radius_deg)
    turns, radius = planning.plan_rotations(
        planning.likely_rotations(fingerprint), wanted, settings.max_turns
    )
    if dim == 2 and len(turns) >= _MOST_OF_THE_CIRCLE * (whole := math.ceil(math.pi / radius)):
        turns = turns[0] @ rotations.evenly(dim, whole)
    stretch = min(settings.scale.stretch, float(np.log(sizes).mean(1).std()))
    stretches = np.stack([join_step(dim, 0, 0, k * stretch) for k in (0, -1, 1)])
    spaces: dict[str, Space] = {
        "scan": Positions(steps),
        "orientation": Orientations(turns),
        "scale": Steps(stretches),
    }

    plan, courses = _Plan(fingerprint, settings, sizes, turns), []
    for name in STAGE_NAMES:
        own = getattr(settings, name)
        if name == "orientation":  # coarser turns leave larger errors
            own = dataclasses.replace(own, turn_deg=own.turn_deg * radius / wanted)
        chunk = _lattice_chunk(fingerprint, grid_plan, steps) if name == "scan" else _MAX_CHUNK
        courses.append(_course(name, spaces.get(name, Steps(stretches[:1])), chunk, own, plan))
    return Candidates.from_poses(start), courses


def _course(name: str, space: Space, chunk: int, own: StageSettings, plan: _Plan) -> NetworkPlan:
    fingerprint, settings, sizes, turns = plan
    size = np.exp(np.log(sizes).mean(0))
    dim, side, is_oriented = fingerprint.dim, mean_side(sizes), name not in STAGE_NAMES[:2]
    scored = join_step(dim, True, is_oriented, True)
    turn = np.minimum(math.radians(own.turn_deg), planning.turn_limit(fingerprint))
    turn = np.maximum(turn, _MIN_TURN)
    shift = own.shift * np.minimum(side / size, _MAX_THINNESS)
    spread = join_step(dim, shift, turn, own.stretch)

    # Before the orientation is known, a landmark has no usual place.
    places = fingerprint.places if is_oriented else fingerprint.places[:, :0]
    landmark_mean = np.nanmean(places, 0)
    reach = np.maximum(0.5, abs(landmark_mean).max(0, initial=0)) + own.margin * side / size
    reads_shear = fingerprint.symmetry.undirected and name in ("refine", "fine")
    network = Network(
        Intensities(own.level, own.interpolation == "linear", side),
        _trunk(name, own, dim),
        standardise=settings.intensity == "relative",
        points=regular_pattern(own.side, np.minimum(reach, _MAX_REACH)),
        step_unit=spread * scored,
        shear_unit=_ELONGATION * turn if reads_shear else np.zeros(0),
        landmark_mean=landmark_mean,
        landmark_unit=np.hypot(np.nanstd(places, 0), shift),
    )
    stage = Stage(
        name,
        space,
        network,
        own.keep,
        pool=_POOL_PER_SURVIVOR * own.keep if own.separation else 0,
        separation=own.separation,
        passes=own.passes,
        inherit=own.inherit,
        chunk=chunk,
    )
    schedule = Schedule(
        math.ceil(own.steps * settings.effort),
        own.batch,
        own.learning_rate,
        settings.weight_decay,
        Augmentation(own.warp, settings.gamma, settings.bias, settings.shear * reads_shear),
        own.points,
        vote_weight=own.vote_weight,
        muon=own.optimiser == "muon",
    )
    # The first stages must not lose a rare case; the later ones should know that it is rare.
    is_early = name in STAGE_NAMES[:3]
    weights = planning.rarity_weights(sizes) if is_early else np.full(len(sizes), 1 / len(sizes))
    lesson = ExampleSampling(spread, scored, turns, settings.view_share, own.far_share, weights)
    return NetworkPlan(stage, network, lesson, schedule)


def _trunk(name: str, own: StageSettings, dim: int) -> nn.Module:
    if not own.patch:
        return SparseMLP(own.widths)
    if own.patch > own.side:
        raise InputError(f"{name}.patch ({own.patch}) must not exceed {name}.side ({own.side})")
    joint = (own.joint,) if own.joint else ()
    return LocalPatches((own.side,) * dim, own.patch, own.stride, own.widths, joint)


def _lattice_chunk(fingerprint: Fingerprint, grid_plan: GridPlan, steps: np.ndarray) -> int:
    """A chunk that most images fill, if their lattices fit into one."""
    views = np.array(
        [g.field_of_view / grid_plan.scale(g.field_of_view) for g in fingerprint.images]
    )
    sites = (2 * np.rint(views[:, None] / steps[:, None] / 2) + 1).prod(-1).sum(-1)
    return int(min(np.quantile(sites, 0.8), _MAX_CHUNK))
