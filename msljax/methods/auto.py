"""The default method: marginal spaces planned from the training set, scored by networks that also
correct the pose."""

import dataclasses
import math
from collections.abc import Generator, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from msljax.classifiers import LocalPatches, SparseMLP
from msljax.errors import InputError
from msljax.features import Intensities, regular_pattern
from msljax.geometry import Pose, join_step, rotations
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.auto_settings import AutoSettings, StageSettings, default_settings
from msljax.methods.model import Detector
from msljax.methods.recipe import Progress
from msljax.methods.survey import Survey
from msljax.stages import (
    Augmentation,
    Candidates,
    Lesson,
    Network,
    Orientations,
    Positions,
    Schedule,
    Space,
    Stage,
    Steps,
    TrainingSet,
    survivors_of,
    train_network,
)

STAGE_NAMES = ("position", "orientation", "scale", "refine", "fine")

_MIN_TURN = 1e-3  # radians; the spread about an axis that the training boxes never turn about
_MAX_REACH = 1.5  # in box sides from the centre
_POOL_PER_SURVIVOR = 8
_ELONGATION = 0.3  # a usual shear for each radian of turn
# On its own training images a stage is nearly always right, so the next one is also shown
# runners-up that lie well apart. Those are the mistakes that new images will bring.
_MINING = {"keep": 16, "pool": 128, "separation": 0.15, "passes": 1}


class _Course(NamedTuple):
    """An untrained stage, and how to train it."""

    stage: Stage
    network: Network
    lesson: Lesson
    schedule: Schedule

    @property
    def step_cost(self) -> float:
        """Roughly proportional to the time of one step."""
        return self.schedule.batch * (self.schedule.points or len(self.network.points))


@dataclasses.dataclass(frozen=True)
class Auto:
    """The recipe. `Auto({"scale": {"features": f, "trunk": m}})` puts your own code in a stage.

    Attributes:
      custom: by stage name, a feature function (`msljax.features.Features`), a Flax trunk
        (`msljax.classifiers.networks`), or both.
    """

    custom: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    name: ClassVar[str] = "auto"

    def __post_init__(self) -> None:
        for stage, parts in self.custom.items():
            if stage not in STAGE_NAMES or not set(parts) <= {"features", "trunk"}:
                raise InputError(
                    f"a stage ({', '.join(STAGE_NAMES)}) takes its own 'features' or 'trunk', "
                    f"but got {stage!r} with {list(parts)}"
                )

    def defaults(self, survey: Survey) -> AutoSettings:
        """The settings that suit this training set."""
        calibrated = planning.is_calibrated(survey)
        return default_settings(survey.dim, len(survey.glances), calibrated, survey.any_rotation)

    def grid_plan(self, survey: Survey, settings: AutoSettings) -> GridPlan:
        """A resolution that follows the object's size."""
        calibrated = settings.intensity == "calibrated"
        return planning.plan_grid(survey, settings.voxels_per_side, calibrated)

    def fit(
        self, key: jax.Array, survey: Survey, settings: AutoSettings, data: TrainingSet
    ) -> Generator[Progress, None, Detector]:
        """Trains each stage on the survivors of the one before."""
        start, courses = self._plan(survey, settings)
        total, done = sum(c.schedule.steps * c.step_cost for c in courses), 0.0
        cases = len(survey.glances)
        parents = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (cases, *leaf.shape)), start)
        stages: list[Stage] = []
        for stage_key, course in zip(jax.random.split(key, len(courses)), courses, strict=True):
            if stages:
                parents = survivors_of(dataclasses.replace(stages[-1], **_MINING), data, parents)
            for steps, network in train_network(
                stage_key,
                course.network,
                course.stage.space,
                data=data,
                parents=parents,
                lesson=course.lesson,
                schedule=course.schedule,
            ):
                done += steps * course.step_cost
                trained = dataclasses.replace(course.stage, evaluator=network)
                yield Progress(f"{course.stage.name} stage", done / total)
            stages.append(trained)
        return Detector(start, tuple(stages), settings.cluster_radius, survey.symmetry.undirected)

    def _plan(self, survey: Survey, settings: AutoSettings) -> tuple[Candidates, list[_Course]]:
        """What the search starts from, and its untrained stages."""
        if settings.patch > settings.fine.side:
            raise InputError(f"patch ({settings.patch}) exceeds fine.side ({settings.fine.side})")
        dim = survey.dim
        sizes = planning.sizes_at_unit_scale(survey, self.grid_plan(survey, settings))
        size = np.exp(np.log(sizes).mean(0))
        side = float(np.exp(np.log(size).mean()))
        factors = planning.size_factors(sizes, settings.size_ratio)
        reference = rotations.mean(np.asarray(survey.pose.rotation))
        poses = Pose(
            np.zeros((len(factors), dim)),
            np.broadcast_to(reference, (len(factors), dim, dim)),
            factors[:, None] * size,
        )
        wanted = math.radians(settings.turn_radius_deg)
        likely = planning.likely_rotations(survey)
        turns, radius = planning.plan_rotations(likely, wanted, settings.max_turns)
        orientation = dataclasses.replace(
            settings.orientation, turn_deg=settings.orientation.turn_deg * radius / wanted
        )
        stretch = min(settings.scale.stretch, float(np.log(sizes).mean(1).std()))
        stretches = np.stack([join_step(dim, 0, 0, k * stretch) for k in (-1, 0, 1)])
        # A thin box needs a lattice fine enough for its thin side.
        step = settings.lattice_step * factors[0] * min(side, 2 * size.min())

        def course(name: str, own: StageSettings, space: Space, scored: np.ndarray) -> _Course:
            network, spread = self._network(name, own, settings, survey, size, scored)
            return _Course(
                Stage(
                    name,
                    space,
                    network,
                    own.keep,
                    pool=_POOL_PER_SURVIVOR * own.keep if own.separation else 0,
                    separation=own.separation,
                    passes=own.passes,
                    inherit=own.inherit,
                    chunk=128 if name == "position" and dim == 2 else 512,
                ),
                network,
                Lesson(
                    spread, scored, turns, settings.view_share, own.far_share
                ),
                Schedule(
                    math.ceil(own.steps * settings.effort),
                    own.batch,
                    own.learning_rate,
                    settings.weight_decay,
                    Augmentation(own.warp, settings.gamma, settings.bias),
                    own.points,
                ),
            )

        everything = join_step(dim, True, True, True)
        courses = [
            course(
                "position",
                settings.position,
                Positions(float(step)),
                join_step(dim, True, False, True),
            ),
            course(
                "orientation", orientation, Orientations(turns), everything
            ),
            course("scale", settings.scale, Steps(stretches), everything),
            course("refine", settings.refine, Steps(stretches[1:2]), everything),
            course("fine", settings.fine, Steps(stretches[1:2]), everything),
        ]
        return jax.device_get(Candidates.from_poses(jax.device_put(poses))), courses

    def _network(
        self,
        name: str,
        own: StageSettings,
        settings: AutoSettings,
        survey: Survey,
        size: np.ndarray,
        scored: np.ndarray,
    ) -> tuple[Network, np.ndarray]:
        """A stage's untrained network, and the spread of the errors that it corrects."""
        dim = survey.dim
        side = float(np.exp(np.log(size).mean()))
        side_in_box = side / size
        turn = np.minimum(math.radians(own.turn_deg), 1.5 * planning.turn_spread(survey))
        shift = own.shift * np.minimum(side_in_box, 2)
        spread = join_step(dim, shift, np.maximum(turn, _MIN_TURN), own.stretch)
        knows_orientation = scored[dim]
        reads_shear = survey.symmetry.undirected and name in ("refine", "fine")

        places = survey.places if knows_orientation else survey.places[:, :0]
        mean = np.nanmean(places, 0)
        reach = np.maximum(0.5, abs(mean).max(0, initial=0)) + own.margin * side_in_box
        trunk: nn.Module = SparseMLP(own.widths)
        if name in ("refine", "fine"):
            joint = settings.joint_widths if name == "refine" else ()
            trunk = LocalPatches((own.side,) * dim, settings.patch, settings.patch_stride, own.widths, joint)
        network = Network(
            Intensities(own.level, own.interpolation == "linear", side),
            trunk,
            standardise=settings.intensity == "relative",
            points=regular_pattern(own.side, np.minimum(reach, _MAX_REACH)),
            step_unit=spread * join_step(dim, 1, knows_orientation, 1),
            shear_unit=spread[dim:-dim] * _ELONGATION if reads_shear else np.zeros(0),
            landmark_mean=mean,
            landmark_unit=np.hypot(np.nanstd(places, 0), shift),
        )
        return dataclasses.replace(network, **self.custom.get(name, {})), spread
