"""Training a model from cases."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose
from msljax.imaging import Case, Grid, GridPlan, concatenate, prepare, work_origin
from msljax.io.files import PathLike
from msljax.io.images import image_of
from msljax.io.table_reader import read_cases
from msljax.methods import Auto, Model, Progress, Recipe, Survey
from msljax.methods.settings import flattened, overridden
from msljax.methods.survey import survey_of
from msljax.stages import TrainingSet
from msljax.workflows.detection import detect_all, map_ahead
from msljax.workflows.evaluation import summarise
from msljax.workflows.training_cases import common_unit, first_look, held_out, usable_labels

RECIPES: dict[str, Recipe] = {"auto": Auto()}

VALIDATION_SHARE = 0.1

TRAINING_VOXELS = 600_000_000
"""Working voxels (bytes) for all training images together. An image over its even share is cut to
a window around its object."""


def train(
    cases: PathLike | Iterable[Case],
    *,
    method: str | Recipe = "auto",
    seed: int = 0,
    undirected: bool = False,
    mirror: str | None = None,
    any_rotation: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Trains a model. A tenth of the cases, in whole groups, is held out to validate it.

    Args:
      cases: labelled cases, or the path of their table. Those without a box, or with a status
        other than "" or "ok", are skipped.
      method: a method's name, or a recipe.
      seed: decides the split and the training. On a CPU, one machine repeats a model exactly.
      undirected: any relabelling of the box's axes is the same box, as for an ellipse.
      mirror: "x", "y" or "z": the mirror image across this box axis is a valid example too.
      any_rotation: search every orientation, not only those near the training examples.
      settings: overrides, by the names in `Model.settings`.
      progress: called after each piece of work.

    Raises:
      InputError: naming every case or option that cannot be used.
    """
    report = progress or (lambda _: None)
    recipe = _recipe(method)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"the seed is a whole number from 0 to {2**32 - 1}, not {seed!r}")
    labels = usable_labels(read_cases(cases) if isinstance(cases, str | os.PathLike) else cases)
    axes = list("xyz"[: labels.pose.dim])
    if mirror is not None and mirror not in axes:
        raise InputError(f"--mirror is an axis of the box ({', '.join(axes)}), not {mirror!r}")
    held = held_out(labels, VALIDATION_SHARE, seed)
    used = np.flatnonzero(~held)

    looks = []
    for look in map_ahead(lambda i: first_look(labels.cases[i], labels.pose[i]), range(len(held))):
        looks.append(look)
        report(Progress("reading images", len(looks) / len(held)))
    raise_if_any([look for look in looks if isinstance(look, str)])
    glances, units = zip(*looks, strict=True)
    unit = common_unit(labels.cases, units)

    survey = survey_of(
        labels.pose[used],
        labels.landmarks[used],
        [glances[i] for i in used],
        undirected=undirected,
        mirror=axes.index(mirror) if mirror else None,
        any_rotation=any_rotation,
    )
    chosen = overridden(recipe.defaults(survey), settings or {})
    plan = recipe.grid_plan(survey, chosen)
    data = _training_set([labels.cases[i] for i in used], survey, plan, report)
    fitting = recipe.fit(jax.random.key(seed), survey, chosen, data)
    try:
        while True:
            report(next(fitting))
    except StopIteration as end:
        detector = jax.device_put(end.value)

    names = labels.landmark_names
    pairs = [
        [names[one], names[other]] for one, other in enumerate(survey.symmetry.swaps) if one < other
    ]
    options = {
        "undirected": bool(undirected),
        "mirror": mirror,
        "mirror_pairs": pairs,
        "any_rotation": bool(any_rotation),
        "trained_cases": len(used),
        "skipped_cases": labels.skipped,
    }
    model = Model(
        recipe.name, int(seed), unit, names, plan, detector, options, flattened(chosen), {}
    )
    unseen = [labels.cases[i] for i in np.flatnonzero(held)]
    found = []
    for detection in detect_all(model, unseen):
        found.append(detection)
        report(Progress("validating", len(found) / len(unseen)))
    return dataclasses.replace(model, validation=summarise(unseen, found, undirected=undirected))


def _recipe(method: str | Recipe) -> Recipe:
    if not isinstance(method, str):
        return method
    if method not in RECIPES:
        raise InputError(f"there is no method {method!r}; choose from: {', '.join(RECIPES)}")
    return RECIPES[method]


def _training_set(
    cases: list[Case], survey: Survey, plan: GridPlan, report: Callable[[Progress], None]
) -> TrainingSet:
    """The cases' working grids and labels, on the device."""
    centers = np.asarray(survey.pose.center)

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
