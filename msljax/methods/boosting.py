"""Training a search whose classifiers are boosting trees: what `msl` and `fsl` share."""

import dataclasses
from collections.abc import Generator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from msljax.classifiers import Growth
from msljax.errors import InputError
from msljax.features import Haar, Steerable, haar_pool, regular_pattern, steerable_pool
from msljax.imaging import GridPlan
from msljax.imaging.grid import LEVELS
from msljax.methods import marginal, planning
from msljax.methods.detector import Detector
from msljax.methods.recipe import Progress
from msljax.methods.settings import choice, setting
from msljax.methods.survey import Survey
from msljax.stages import (
    Boosted,
    Candidates,
    Sieve,
    Stage,
    TrainingSet,
    Variation,
    draw_samples,
    raster_copies,
    survivors_of,
    train_boosted,
)

_HAAR_POOL = 100_000
_MAX_COPY_TURN = np.radians(12)
_VALUES_IN_A_CHUNK = {Haar: 2**16, Steerable: 2**19}  # measured on a CPU


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeSettings:
    """One stage's features, tree and survivors.

    Attributes:
      features: the kind.
      margin: how far they reach beyond the box, in mean box sides.
      side: steerable features lie on a regular pattern with this many points along each axis.
      levels: and are read on these pyramid levels.
      nodes: see `Growth`.
      stumps: see `Growth`.
      root_stumps: see `Growth`.
      sieve_nodes: the tree's first nodes rank all hypotheses, and more nodes rank the best of those.
      sieve_rooms: how many each of these rankings passes on. With 0 it is left out, so that
        `sieve_rooms=0` gives every hypothesis the whole tree.
      keep: how many candidates survive.
    """

    features: str = choice("steerable", "haar")
    margin: float = setting(0.35)
    side: int = setting(21, low=2, high=64)
    levels: tuple[int, ...] = setting((1, 2, 3), high=LEVELS - 1)
    nodes: int = setting(low=1, high=255)
    stumps: int = setting(low=1, high=1000)
    root_stumps: int = setting(low=1, high=1000)
    sieve_nodes: tuple[int, ...] = setting((1,), low=1)
    sieve_rooms: tuple[int, ...] = setting((0,), high=1_000_000)
    keep: int = setting(low=1, high=100_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """What the trees learn from.

    Attributes:
      images: the training images are joined by rounds of varied copies until there are this many,
        memory allowing. 0 uses no copies, as in the paper.
      zoom: see `Variation`.
      stretch: see `Variation`.
      gamma: see `Variation`.
      view_share: see `Variation`.
      mined: the search so far is run on this many of the images, for the next stage's negatives.
      mining: and keeps this many times its survivors. On its own training images a stage makes
        fewer mistakes than on new ones; its runners-up stand in for those.
      positives: for each stage.
      negatives: for each stage, at most.
      per_node: `Growth.samples`.
      features_per_node: `Growth.features`.
    """

    images: int = setting(2500)
    zoom: float = setting(0.1, high=1)
    stretch: float = setting(0.06, high=1)
    gamma: float = setting(0.25, high=2)
    view_share: float = setting(0.3, high=1)
    mined: int = setting(720, low=1)
    mining: float = setting(1.0, low=1, high=100)
    positives: int = setting(60_000, low=100)
    negatives: int = setting(3_000_000, low=1000, high=30_000_000)
    per_node: int = setting(8192, low=64, high=2**16)
    features_per_node: int = setting(2048, low=1, high=2**14)


def sample_changes(survey: Survey) -> dict[str, float]:
    """What the training set changes in `SampleSettings`. Hounsfield units hardly vary."""
    changes = {"view_share": 1.0} if survey.any_rotation else {}
    return changes | ({"gamma": 0.06} if planning.is_calibrated(survey) else {})


class Course(NamedTuple):
    """A space, and the settings of its tree."""

    marginal: marginal.Marginal
    tree: TreeSettings


def fit_trees(
    key: jax.Array,
    survey: Survey,
    data: TrainingSet,
    plan: GridPlan,
    courses: Sequence[Course],
    settings: SampleSettings,
    cluster_radius: float,
) -> Generator[Progress, None, Detector]:
    """Trains each stage's tree on the survivors of the one before."""
    yield Progress("copying images", 0)
    copy_key, *keys = jax.random.split(key, 1 + 2 * len(courses))
    data = raster_copies(copy_key, data, plan, _variation(survey, settings), settings.images)
    start, mined = marginal.start_of(survey, plan), min(settings.mined, len(data.landmarks))
    parents: Candidates = jax.tree.map(lambda x: np.broadcast_to(x, (mined, *x.shape)), start)
    stages: list[Stage] = []
    total, done = sum(course.tree.nodes for course in courses), 0
    for (name, space, tolerance), own in courses:
        if stages:
            wider = round(stages[-1].keep * settings.mining)
            parents = survivors_of(dataclasses.replace(stages[-1], keep=wider), data, parents)
        samples = draw_samples(
            keys.pop(),
            space,
            data,
            parents.pose,
            tolerance,
            positives=settings.positives,
            negatives=settings.negatives,
            turn_limit=planning.turn_limit(survey),
        )
        if samples.is_positive.all():
            raise InputError(f"the {name} stage has no negatives; keep more, or use smaller steps")
        growth = Growth(
            own.nodes, own.stumps, own.root_stumps, settings.per_node, settings.features_per_node
        )
        pool = _pool(own, np.asarray(start.pose.size[0]))
        for evaluator in train_boosted(keys.pop(), pool, data.grid, samples, growth):
            yield Progress(f"{name} stage", (done + len(evaluator.tree.bias)) / total)
        done += own.nodes
        sieves = tuple(
            Sieve(top := evaluator.top(nodes), max(room, own.keep), chunk=_chunk(top))
            for nodes, room in zip(own.sieve_nodes, own.sieve_rooms, strict=False)
            if room
        )
        stages.append(
            Stage(name, space, evaluator, own.keep, chunk=_chunk(evaluator), sieves=sieves)
        )
    places = np.nanmean(survey.places, 0)
    return Detector(start, tuple(stages), cluster_radius, survey.symmetry.undirected, places)


def _variation(survey: Survey, settings: SampleSettings) -> Variation:
    return Variation(
        np.minimum(planning.turn_limit(survey), _MAX_COPY_TURN),
        settings.zoom,
        0.0 if marginal.is_square(np.asarray(survey.pose.size)) else settings.stretch,
        settings.gamma,
        planning.likely_rotations(survey),
        settings.view_share,
    )


def _pool(own: TreeSettings, size: np.ndarray) -> Haar | Steerable:
    reach = 0.5 + own.margin * np.exp(np.log(size).mean()) / size
    if own.features == "haar":
        return haar_pool(np.random.default_rng(0), _HAAR_POOL, reach, smallest=0.06)
    return steerable_pool(regular_pattern(own.side, reach), own.levels)


def _chunk(evaluator: Boosted) -> int:
    poses = _VALUES_IN_A_CHUNK[type(evaluator.features)] / len(evaluator.tree.threshold)
    return int(np.clip(2 ** round(np.log2(poses)), 512, 8192))
