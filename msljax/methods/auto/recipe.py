"""The default method: marginal spaces planned from the training set, and pose corrections."""

import dataclasses
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, ClassVar

import jax

from msljax.errors import InputError
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.auto.layout import STAGE_NAMES, plan_search
from msljax.methods.auto.settings import AutoSettings, default_settings
from msljax.methods.fingerprint import Fingerprint
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import Shards, Stage, survivors_of, train_network

# On its own training images a stage is nearly always right, so the next one is also shown
# runners-up that lie well apart. Those are the mistakes that new images will bring.
_MINED = 16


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

    def defaults(self, fingerprint: Fingerprint) -> AutoSettings:
        """The settings that suit this training set."""
        calibrated = planning.is_calibrated(fingerprint)
        return default_settings(
            fingerprint.dim, len(fingerprint.images), calibrated, fingerprint.any_rotation
        )

    def grid_plan(self, fingerprint: Fingerprint, settings: AutoSettings) -> GridPlan:
        """A resolution that follows the object's size."""
        calibrated = settings.intensity == "calibrated"
        return planning.plan_grid(fingerprint, settings.voxels_per_side, calibrated)

    def fit(
        self,
        key: jax.Array,
        fingerprint: Fingerprint,
        settings: AutoSettings,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Trains each stage on the survivors of the one before."""
        start, courses = plan_search(fingerprint, settings, self.grid_plan(fingerprint, settings))
        total, done = math.fsum(course.schedule.steps * course.step_cost for course in courses), 0.0
        parents = [start.repeated(len(cases)) for cases in data.members]
        stages: list[Stage] = []
        for stage_key, course in zip(jax.random.split(key, len(courses)), courses, strict=True):
            stage = course.stage
            if stages:
                keep = max(stages[-1].keep, _MINED)
                mining = dataclasses.replace(
                    stages[-1], keep=keep, pool=max(keep, 128), separation=0.15
                )
                parents = [
                    jax.device_get(survivors_of(mining, data.load(n), own))
                    for n, own in enumerate(parents)
                ]
            if len(stages) < len(finished):
                stages.append(finished[len(stages)])
                done += course.schedule.steps * course.step_cost
                continue
            for steps, network in train_network(
                stage_key,
                dataclasses.replace(course.network, **self.custom.get(stage.name, {})),
                stage.space,
                data=data,
                parents=parents,
                lesson=course.lesson,
                schedule=course.schedule,
            ):
                stage = dataclasses.replace(stage, evaluator=network)
                done += steps * course.step_cost
                yield Progress(f"{stage.name} stage", done / total)
            stages.append(stage)
            yield Progress(f"{stage.name} stage", done / total, finished=stage)
        return Detector(
            start,
            tuple(stages),
            settings.cluster_radius,
            fingerprint.symmetry.undirected,
            looks=settings.looks,
            sure_score=settings.sure_score,
        )
