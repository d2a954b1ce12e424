"""The default method: marginal spaces planned from the training set, and pose corrections."""

import dataclasses
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax

from msljax.errors import InputError
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.auto.search_plan import NetworkPlan, plan_search
from msljax.methods.auto.settings import STAGE_NAMES, AutoSettings, default_settings
from msljax.methods.fingerprint import Fingerprint
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import Candidates, Shards, Stage, StagePlan, train_network, train_stages
from msljax.stages.local import BOUNDARY

# In mining, a stage keeps at least this many candidates, chosen from a pool of the best so that
# they lie this share of the diagonal apart. Near-duplicates would teach the next stage nothing new.
_MINED, _MINING_POOL, _MINING_SEPARATION = 16, 128, 0.15


@dataclasses.dataclass(frozen=True)
class Auto:
    """The default method. `Auto({"scale": {"trunk": module}})` puts your own code in a stage.

    Attributes:
      custom: by stage name, a feature function (`msljax.features.Features`), a Flax trunk
        (`msljax.classifiers.networks`), or both. The stage `boundary` takes a trunk; see
        `msljax.classifiers.PointPredictor`.
    """

    custom: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    name: ClassVar[str] = "auto"

    def __post_init__(self) -> None:
        for stage, parts in self.custom.items():
            allowed = {"trunk"} if stage == BOUNDARY else {"features", "trunk"}
            if stage not in (*STAGE_NAMES, BOUNDARY) or not set(parts) <= allowed:
                raise InputError(
                    f"a stage ({', '.join(STAGE_NAMES)}) takes its own 'features' or 'trunk', "
                    f"and {BOUNDARY} its own 'trunk', but got {stage!r} with {list(parts)}"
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
        start, networks = plan_search(fingerprint, settings, self.grid_plan(fingerprint, settings))
        shards = range(len(data.members))
        plans = [
            StagePlan(functools.partial(self._train, stage_key, plan), shards, plan.cost)
            for stage_key, plan in zip(jax.random.split(key, len(networks)), networks, strict=True)
        ]
        stages = yield from train_stages(plans, start, data, for_mining=_widened, finished=finished)
        return Detector(
            start,
            stages,
            settings.cluster_radius,
            fingerprint.symmetry.undirected,
            looks=settings.looks,
            sure_score=settings.sure_score,
        )

    def _train(
        self, key: jax.Array, plan: NetworkPlan, data: Shards, parents: Sequence[Candidates]
    ) -> Iterator[Progress]:
        stage, task, done = plan.stage, f"{plan.stage.name} stage", 0
        for steps, network in train_network(
            key,
            dataclasses.replace(plan.network, **self.custom.get(stage.name, {})),
            stage.space,
            data=data,
            parents=parents,
            sampling=plan.sampling,
            schedule=plan.schedule,
        ):
            stage, done = dataclasses.replace(stage, evaluator=network), done + steps
            yield Progress(task, done / plan.schedule.steps)
        yield Progress(task, 1, finished=stage)


def _widened(stage: Stage) -> Stage:
    keep = max(stage.keep, _MINED)
    pool = max(keep, _MINING_POOL)
    return dataclasses.replace(stage, keep=keep, pool=pool, separation=_MINING_SEPARATION)
