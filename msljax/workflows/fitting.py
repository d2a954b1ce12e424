"""Fitting detectors to labelled cases: the object's, the parts', and the ranker over them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose
from msljax.imaging import Case, Grid, GridPlan, concatenate, prepare, work_origin
from msljax.io.images import image_of
from msljax.methods import Detector, Model, Part, PartModel, Progress, Recipe, Survey
from msljax.methods.model import padded
from msljax.methods.part_boxes import part_boxes, part_survey
from msljax.methods.parts import places_of
from msljax.methods.settings import overridden
from msljax.rankboost import train_aggregation
from msljax.stages import Candidates, TrainingSet
from msljax.workflows.threads import map_ahead

Report: TypeAlias = Callable[[Progress], None]

TRAINING_VOXELS = 600_000_000
"""Working voxels (bytes) for all training images together. An image over its even share is cut to
a window around its object."""


class Fitted(NamedTuple):
    """A detector, and what it was trained with."""

    grid_plan: GridPlan
    detector: Detector
    settings: Any


def fit_detector(
    key: jax.Array,
    recipe: Recipe,
    cases: Sequence[Case],
    survey: Survey,
    changes: Mapping[str, Any],
    report: Report,
) -> Fitted:
    """Runs the recipe, with these changes to its settings, on the survey's labels."""
    settings = overridden(recipe.defaults(survey), changes)
    plan = recipe.grid_plan(survey, settings)
    fitting = recipe.fit(key, survey, settings, _training_set(cases, survey, plan, report))
    try:
        while True:
            report(next(fitting))
    except StopIteration as end:
        return Fitted(plan, jax.device_put(end.value), settings)


def fit_parts(
    key: jax.Array,
    recipe: Recipe,
    cases: Sequence[Case],
    survey: Survey,
    changes: Mapping[str, Any],
    report: Report,
    declared: Sequence[tuple[int, ...]],
) -> tuple[Part, ...]:
    """A detector for each part, from the cases in which its landmarks are labelled."""
    parts = []
    for number, box in enumerate(part_boxes(survey.pose, survey.landmarks, declared)):
        own, used = part_survey(survey, box, declared[number])

        def told(progress: Progress, name: str = f"part {number + 1}") -> None:
            report(progress._replace(task=f"{name}, {progress.task}"))

        own_key, own_cases = jax.random.fold_in(key, number), [cases[i] for i in used]
        plan, detector, _ = fit_detector(own_key, recipe, own_cases, own, changes, told)
        steps = np.asarray(survey.pose[used].step_to(own.pose))
        parts.append(Part.seen_at(steps, declared[number], plan, detector))
    return tuple(parts)


def fit_ranker(
    whole: Fitted, parts: Sequence[Part], cases: Sequence[Case], truth: Pose, report: Report
) -> PartModel:
    """Trains the ranker on cases that none of the detectors has seen."""
    found = []
    for result in all_candidates([whole, *parts], cases):
        found.append(result)
        report(Progress("ranking", len(found) / len(cases)))
    (boxes, *others), origins = jax.tree.map(lambda *leaves: np.stack(leaves), *found)
    truth = dataclasses.replace(truth, center=truth.center - origins)
    return jax.device_put(
        PartModel(tuple(parts), train_aggregation(boxes, others, places_of(parts), truth))
    )


def all_candidates(
    searches: Sequence[Fitted | Model | Part], cases: Iterable[Case]
) -> Iterable[tuple[list[Candidates], np.ndarray]]:
    """For each case, every detector's candidates, and the origin of their working frame."""

    def run(case: Case) -> tuple[list[Candidates], np.ndarray]:
        image = image_of(case)
        try:
            grids = {s.grid_plan: padded(prepare(image, s.grid_plan)) for s in searches}
        except InputError as error:
            raise InputError(f"{case.name}: {error}; correct or remove its row") from None
        found = [_candidates(s.detector, grids[s.grid_plan]) for s in searches]
        return jax.device_get(found), work_origin(image)

    return map_ahead(run, cases)


_candidates = jax.jit(Detector.candidates)


def _training_set(
    cases: Sequence[Case], survey: Survey, plan: GridPlan, report: Report
) -> TrainingSet:
    """The cases' working grids and labels, on the device."""
    centers, plan = np.asarray(survey.pose.center), dataclasses.replace(plan, raster=None)

    def working(index: int) -> tuple[Grid, np.ndarray] | str:
        image = image_of(cases[index])
        try:
            share = TRAINING_VOXELS // len(cases)
            return prepare(image, plan, around=centers[index], max_voxels=share), work_origin(image)
        except InputError as error:
            return f"{cases[index].name}: {error}; correct or remove its row"

    prepared = []
    for result in map_ahead(working, range(len(cases))):
        prepared.append(result)
        report(Progress("preparing images", len(prepared) / len(cases)))
    raise_if_any([result for result in prepared if isinstance(result, str)])
    grids, origins = zip(*prepared, strict=True)
    pose = Pose(centers - origins, survey.pose.rotation, survey.pose.size)
    landmarks = survey.landmarks - np.array(origins)[:, None]
    data: TrainingSet = jax.device_put(
        TrainingSet(concatenate(grids), pose, landmarks, survey.symmetry)
    )
    return data
