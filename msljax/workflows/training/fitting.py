"""Fitting detectors to labelled cases: the object's, the parts', and the ranker over them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import GridPlan, Image, prepare, work_origin
from msljax.imaging.grid import padded
from msljax.io.models.checkpoints import Checkpoints
from msljax.methods import Fingerprint, Recipe
from msljax.methods.part_boxes import part_boxes, part_fingerprint
from msljax.methods.settings import overridden
from msljax.model import Detector, Model, Part, PartModel, Template
from msljax.model.parts import centers_in_box
from msljax.progress import Progress
from msljax.rankboost import train_aggregation
from msljax.stages import Candidates
from msljax.workflows.image_mapping import map_images
from msljax.workflows.training.shards import training_shards

Report: TypeAlias = Callable[[Progress], None]


class Fitted(NamedTuple):
    """A detector, how its grids are made, and the template of its training boxes."""

    grid_plan: GridPlan
    detector: Detector
    template: Template


@dataclasses.dataclass(frozen=True)
class Fitter:
    """A recipe with the user's changes to its settings, and where progress and checkpoints go."""

    recipe: Recipe
    changes: Mapping[str, Any]
    report: Report
    checkpoints: Checkpoints | None = None

    def fit(
        self, key: jax.Array, cases: Sequence[Case], fingerprint: Fingerprint, part: str = ""
    ) -> Fitted:
        """Runs the recipe for the object, or for the part of this name."""
        settings, saved = (
            overridden(self.recipe.defaults(fingerprint), self.changes),
            self.checkpoints,
        )
        plan, name = self.recipe.grid_plan(fingerprint, settings), part or "object"

        def report(progress: Progress) -> None:
            if saved and progress.finished:
                saved.add(name, progress.finished)
            self.report(progress._replace(task=f"{part}, {progress.task}") if part else progress)

        finished = saved.finished(name) if saved else []
        with training_shards(
            cases, fingerprint, plan, report, saved.folder if saved else None
        ) as data:
            fitting = self.recipe.fit(key, fingerprint, settings, data, finished)
            try:
                while True:
                    report(next(fitting))
            except StopIteration as end:
                detector, template = jax.device_put((end.value, Template.of(data.load(0), plan)))
        return Fitted(plan, detector, template)

    def fit_parts(
        self,
        key: jax.Array,
        cases: Sequence[Case],
        fingerprint: Fingerprint,
        declared: Sequence[tuple[int, ...]],
    ) -> list[Part]:
        """A detector for each part, from the cases in which its landmarks are labelled."""
        parts = []
        for number, box in enumerate(part_boxes(fingerprint.pose, fingerprint.landmarks, declared)):
            own, used = part_fingerprint(fingerprint, box, declared[number])
            own_key, own_cases = jax.random.fold_in(key, number), [cases[i] for i in used]
            plan, detector, *_ = self.fit(own_key, own_cases, own, f"part {number + 1}")
            steps = np.asarray(fingerprint.pose[used].step_to(own.pose))
            parts.append(Part.from_steps(steps, declared[number], plan, detector))
        return parts


def fit_ranker(
    whole: Fitted, parts: Sequence[Part], cases: Sequence[Case], truth: Pose, report: Report
) -> PartModel:
    """Trains the ranker on cases that none of the detectors has seen."""
    found = all_candidates([whole, *parts], cases, report)
    (boxes, *others), origins = jax.tree.map(lambda *leaves: np.stack(leaves), *found)
    truth = dataclasses.replace(truth, center=truth.center - origins)
    return jax.device_put(
        PartModel(tuple(parts), train_aggregation(boxes, others, centers_in_box(parts), truth))
    )


def all_candidates(
    searches: Sequence[Fitted | Model | Part],
    cases: Sequence[Case],
    report: Report = lambda _: None,
) -> list[tuple[list[Candidates], np.ndarray]]:
    """For each case, every detector's candidates, and the origin of their working frame."""

    def run(number: int, image: Image | InputError) -> tuple[list[Candidates], np.ndarray]:
        if isinstance(image, InputError):
            raise image
        try:
            grids = {s.grid_plan: padded(prepare(image, s.grid_plan)) for s in searches}
        except InputError as error:
            raise InputError(f"{cases[number].name}: {error}; correct or remove its row") from None
        found = [_candidates(s.detector, grids[s.grid_plan]) for s in searches]
        return jax.device_get(found), work_origin(image)

    return map_images(run, cases, report, "ranking")


_candidates = jax.jit(Detector.candidates)
