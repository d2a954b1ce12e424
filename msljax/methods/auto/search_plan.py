"""The untrained stages of `auto`, planned from the fingerprint and the settings."""

import dataclasses
import math
from typing import NamedTuple

import flax.linen as nn
import numpy as np

from msljax.classifiers import LocalPatches, SparseMLP
from msljax.errors import InputError
from msljax.features import Intensities, regular_pattern
from msljax.geometry import join_step, mean_side, rotations
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.auto.settings import AutoSettings, StageSettings
from msljax.methods.fingerprint import Fingerprint
from msljax.stages import (
    Augmentation,
    Candidates,
    ExampleSampling,
    Known,
    Network,
    Orientations,
    Positions,
    Schedule,
    Space,
    Stage,
    Steps,
)

_MIN_ROTATION = 1e-3  # In radians, the spread about an axis that the boxes never rotate about.
# For a thin box, the lattice step and the shifts are based on this multiple of its short side
# instead of on its mean side.
_MAX_THINNESS = 2.0
_MAX_REACH = 1.5  # A pattern reaches at most this many box sides from the centre.
_POOL_PER_SURVIVOR = 8
_ELONGATION = 0.3  # A typical object's outline shears by this much for each radian of rotation.
_MAX_CHUNK = 1024
# If the training orientations cover this share of the circle, new cases will fill the gaps.
_MOST_OF_THE_CIRCLE = 0.7


class NetworkPlan(NamedTuple):
    """An untrained stage, and how to train it."""

    stage: Stage
    network: Network
    sampling: ExampleSampling
    schedule: Schedule

    @property
    def cost(self) -> float:
        """A number that is roughly proportional to the training time."""
        points = self.schedule.points or len(self.network.points)
        return self.schedule.steps * self.schedule.batch * points


class _Row(NamedTuple):
    """One row of the table of stages in `plan_search`."""

    name: str
    settings: StageSettings
    space: Space
    knows: Known
    reads_shear: bool = False  # only for undirected boxes; see `msljax.geometry.ellipse`
    chunk: int = _MAX_CHUNK


def plan_search(
    fingerprint: Fingerprint, settings: AutoSettings, grid_plan: GridPlan
) -> tuple[Candidates, list[NetworkPlan]]:
    """The candidates that the search starts from, and a plan for each of its stages."""
    dim = fingerprint.dim
    sizes = planning.sizes_at_unit_scale(fingerprint, grid_plan)
    size = np.exp(np.log(sizes).mean(0))
    factors = planning.size_factors(sizes, settings.size_ratio)
    side = min(mean_side(sizes), _MAX_THINNESS * size.min())
    steps = settings.lattice_step * factors * side
    wanted = math.radians(settings.turn_radius_deg)
    orientations, radius = planning.plan_rotations(
        planning.likely_rotations(fingerprint), wanted, settings.max_turns
    )
    if dim == 2 and len(orientations) >= _MOST_OF_THE_CIRCLE * (
        whole := math.ceil(math.pi / radius)
    ):
        orientations = orientations[0] @ rotations.evenly(dim, whole)
    log_scale = min(settings.scale.stretch, float(np.log(sizes).mean(1).std()))
    scale_steps = np.stack([join_step(dim, 0, 0, k * log_scale) for k in (0, -1, 1)])
    # Where `max_turns` makes the orientations coarser, the stage meets larger errors.
    turn_deg = settings.orientation.turn_deg * radius / wanted
    orientation = dataclasses.replace(settings.orientation, turn_deg=turn_deg)
    unchanged, chunk = Steps(scale_steps[:1]), _lattice_chunk(fingerprint, grid_plan, steps)
    table = (
        _Row("scan", settings.scan, Positions(steps), "position", chunk=chunk),
        _Row("position", settings.position, unchanged, "position"),
        _Row("orientation", orientation, Orientations(orientations), "orientation"),
        _Row("scale", settings.scale, Steps(scale_steps), "pose"),
        _Row("refine", settings.refine, unchanged, "pose", reads_shear=True),
        _Row("fine", settings.fine, unchanged, "pose", reads_shear=True),
    )
    plans = [_network_plan(row, fingerprint, settings, sizes, orientations) for row in table]
    return planning.start_candidates(fingerprint, grid_plan, factors), plans


def _network_plan(
    row: _Row,
    fingerprint: Fingerprint,
    settings: AutoSettings,
    sizes: np.ndarray,
    orientations: np.ndarray,
) -> NetworkPlan:
    """Plans one stage, given the training sizes at unit scale and the orientations searched."""
    own, size = row.settings, np.exp(np.log(sizes).mean(0))
    dim, side, is_oriented = fingerprint.dim, mean_side(sizes), row.knows != "position"
    scored = join_step(dim, True, is_oriented, True)
    angle = np.minimum(math.radians(own.turn_deg), planning.rotation_limit(fingerprint))
    angle = np.maximum(angle, _MIN_ROTATION)
    shift = own.shift * np.minimum(side / size, _MAX_THINNESS)
    spread = join_step(dim, shift, angle, own.stretch)

    # A landmark's position in the box frame is only predictable once the orientation is known.
    box_landmarks = fingerprint.box_landmarks if is_oriented else fingerprint.box_landmarks[:, :0]
    landmark_mean = np.nanmean(box_landmarks, 0)
    reach = np.maximum(0.5, abs(landmark_mean).max(0, initial=0)) + own.margin * side / size
    reads_shear = fingerprint.symmetry.undirected and row.reads_shear
    network = Network(
        Intensities(own.level, own.interpolation == "linear", side),
        _trunk(row.name, own, dim),
        standardise=settings.intensity == "relative",
        points=regular_pattern(own.side, np.minimum(reach, _MAX_REACH)),
        step_unit=spread * scored,
        shear_unit=_ELONGATION * angle if reads_shear else np.zeros(0),
        landmark_mean=landmark_mean,
        landmark_unit=np.hypot(np.nanstd(box_landmarks, 0), shift),
    )
    stage = Stage(
        row.name,
        row.space,
        network,
        own.keep,
        pool=_POOL_PER_SURVIVOR * own.keep if own.separation else 0,
        separation=own.separation,
        passes=own.passes,
        inherit=own.inherit,
        chunk=row.chunk,
        knows=row.knows,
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
    # The early stages see rare sizes more often, so that they do not lose such a case. The stages
    # that estimate the size see the true distribution, so that their estimate is not biased.
    is_early = row.knows != "pose"
    weights = planning.rarity_weights(sizes) if is_early else np.full(len(sizes), 1 / len(sizes))
    sampling = ExampleSampling(
        spread, scored, orientations, settings.view_share, own.far_share, weights
    )
    return NetworkPlan(stage, network, sampling, schedule)


def _trunk(name: str, own: StageSettings, dim: int) -> nn.Module:
    if not own.patch:
        return SparseMLP(own.widths)
    if own.patch > own.side:
        raise InputError(f"{name}.patch ({own.patch}) must not exceed {name}.side ({own.side})")
    joint = (own.joint,) if own.joint else ()
    return LocalPatches((own.side,) * dim, own.patch, own.stride, own.widths, joint)


def _lattice_chunk(fingerprint: Fingerprint, grid_plan: GridPlan, steps: np.ndarray) -> int:
    """A chunk size that holds the whole lattice of most training images, up to the largest size."""
    views = np.array(
        [g.field_of_view / grid_plan.scale(g.field_of_view) for g in fingerprint.images]
    )
    sites = (2 * np.rint(views[:, None] / steps[:, None] / 2) + 1).prod(-1).sum(-1)
    return int(min(np.quantile(sites, 0.8), _MAX_CHUNK))
