"""Training a model from cases."""

import contextlib
import dataclasses
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import msljax
from msljax.cases import Case
from msljax.errors import InputError, raise_if_any
from msljax.geometry import AxisNaming
from msljax.io.files import PathLike
from msljax.io.models.checkpoints import checkpoints_in
from msljax.io.tables.reader import read_cases
from msljax.methods import Auto, Fsl, Msdl, Msl, Recipe
from msljax.methods.boundary import split_settings
from msljax.methods.fingerprint import fingerprint_of
from msljax.methods.part_boxes import declared_parts
from msljax.methods.settings import flattened, overridden
from msljax.model import Calibration, Model, SizeRange, TrainingRecord
from msljax.progress import Progress
from msljax.workflows.labels.checks import ImageSummary, check_labels, described
from msljax.workflows.labels.label_set import (
    Labels,
    check_parts,
    common_unit,
    held_out,
    usable_labels,
)
from msljax.workflows.reporting.evaluation import summarise, summarise_masks
from msljax.workflows.reporting.mask_evaluation import compare_masks
from msljax.workflows.training.boundary import boundary_task, fit_boundary, named_alike
from msljax.workflows.training.calibrating import calibrated
from msljax.workflows.training.fitting import Fitter, fit_ranker
from msljax.workflows.training.masks import TrainingMasks
from msljax.workflows.training.validation import (
    boundary_warning,
    pixel_warning,
    validation_warning,
    warn_of,
)

RECIPES: dict[str, Recipe] = {"auto": Auto(), "msl": Msl(), "fsl": Fsl(), "msdl": Msdl()}

VALIDATION_SHARE = 0.1

_BOUNDARY_KEY = 1000  # folded into the key, as the parts' numbers are

RANKING_SHARE = 0.2
"""With parts, the detectors do not see this further share of the cases, and the ranker does."""


def train(
    cases: PathLike | Iterable[Case],
    *,
    method: str | Recipe = "auto",
    seed: int = 0,
    undirected: bool = False,
    mirror: str | None = None,
    any_rotation: bool = False,
    parts: str | Sequence[str] | None = None,
    boxes_only: bool = False,
    settings: Mapping[str, Any] | None = None,
    checkpoints: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Trains a model. A tenth of the cases, in whole groups, is held out to validate it
    and to calibrate its confidence.

    Args:
      cases: labelled cases, or the path of their table. Those without a box, or with a status
        other than "" or "ok", are skipped.
      method: a method's name, or a recipe.
      seed: decides the split and the training. On a CPU, one machine repeats a model exactly.
      undirected: any relabelling of the box's axes is the same box, as for an ellipse. Cases
        that are marked so need no such option.
      mirror: "x", "y" or "z": the mirror image across this box axis is a valid example too.
      any_rotation: search every orientation, not only those near the training examples.
      parts: landmarks that get detectors of their own, as in "apex,annulus_a+annulus_b". Their
        candidates vote on the object's box. A further fifth of the cases trains that vote.
      boxes_only: leave out the boundary stage. Otherwise it is trained on the cases with a mask.
      settings: overrides, by the names in `Model.settings`.
      checkpoints: a folder in which each finished stage is saved. Delete it when you are done.
      resume: go on from the stages there. Cases, options and settings must be the same.
      overwrite: discard the stages of another, unfinished run there.
      progress: called after each piece of work.

    Raises:
      InputError: naming every case or option that cannot be used.
    """
    report = progress or (lambda _: None)
    recipe = _recipe(method)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"the seed is a whole number from 0 to {2**32 - 1}, not {seed!r}")
    labels = usable_labels(read_cases(cases) if isinstance(cases, str | os.PathLike) else cases)
    undirected = bool(undirected or labels.undirected)
    axes = list("xyz"[: labels.pose.dim])
    if mirror is not None and mirror not in axes:
        raise InputError(f"`mirror=` is an axis of the box ({', '.join(axes)}), not {mirror!r}")
    if resume and checkpoints is None:
        raise InputError("`resume=True` needs the folder of the run, as `checkpoints=`")
    if parts and undirected:
        raise InputError("`parts=` needs boxes with a direction, so it excludes `undirected=True`")
    declared = declared_parts(parts, labels.landmark_names) if parts else []
    summaries = _checked(labels, undirected, report)
    images, units, digests, outside = zip(*summaries, strict=True)
    unit = common_unit(labels.cases, units)
    held = unseen = held_out(labels, VALIDATION_SHARE, seed, digests)
    if parts:
        unseen = held | held_out(labels, VALIDATION_SHARE + RANKING_SHARE, seed, digests)
    used, ranked = np.flatnonzero(~unseen), np.flatnonzero(unseen & ~held)
    if parts:
        check_parts(labels, declared, used, ranked)

    fingerprint = fingerprint_of(
        labels.pose[used],
        labels.landmarks[used],
        [images[i] for i in used],
        undirected=undirected,
        mirror=axes.index(mirror) if mirror else None,
        any_rotation=any_rotation,
    )
    naming = AxisNaming.of(labels.pose[used]) if fingerprint.symmetry.undirected else None
    own_cases, key, part_model = [labels.cases[i] for i in used], jax.random.key(seed), None
    choices = recipe.name, seed, undirected, mirror, any_rotation, declared
    for_boundary, settings = split_settings(settings or {})
    chosen = flattened(for_search := overridden(recipe.defaults(fingerprint), settings))
    task = None
    if not boxes_only:
        named = named_alike(labels, used, fingerprint, naming) if undirected else labels
        grid_plan = recipe.grid_plan(fingerprint, for_search)
        task = boundary_task(named, used, fingerprint, grid_plan, for_boundary, report)
        chosen |= flattened(task.settings, "boundary.") if task else {}
    with contextlib.ExitStack() as stack:
        saved = None
        if checkpoints is not None:
            identity = _identity(labels, digests, unseen, task and task.masks, (choices, chosen))
            run = Path(checkpoints), identity, fingerprint.dim, recipe.custom
            saved = stack.enter_context(checkpoints_in(*run, resume=resume, overwrite=overwrite))
        fitter = Fitter(recipe, settings, report, saved)
        whole = fitter.fit(key, own_cases, fingerprint)
        fitted = fitter.fit_parts(key, own_cases, fingerprint, declared)
        boundary_key, effort = jax.random.fold_in(key, _BOUNDARY_KEY), chosen.get("effort", 1.0)
        boundary = task and fit_boundary(boundary_key, task, fitter, effort)
    if parts:
        part_model = fit_ranker(
            whole, fitted, [labels.cases[i] for i in ranked], labels.pose[ranked], report
        )

    names = labels.landmark_names
    pairs = _pairs(names, fingerprint.symmetry.swaps)
    if task:
        pairs += _pairs([structure.name for structure in task.masks.structures], task.masks.swaps)
    options = {
        "undirected": undirected,
        "mirror": mirror,
        "mirror_pairs": pairs,
        "any_rotation": bool(any_rotation),
        "parts": ["+".join(names[number] for number in part) for part in declared],
        "trained_cases": len(used),
        "masked_cases": len(task.used) if task else 0,
        "ranking_cases": len(ranked),
        "skipped_cases": labels.skipped,
    }
    model = Model(
        whole.detector,
        whole.template,
        part_model,
        unit,
        names,
        whole.grid_plan,
        naming,
        Calibration.none(),
        TrainingRecord(recipe.name, int(seed), options, chosen, {}),
        boundary,
    )
    fields_of_view = np.array([image.field_of_view for image in images])
    size_range = SizeRange.fit(np.asarray(labels.pose.size), fields_of_view, undirected)
    held_cases = [labels.cases[i] for i in np.flatnonzero(held)]
    model, found = calibrated(model, held_cases, np.array(outside), size_range, report)
    errors = summarise(held_cases, found, undirected=undirected)
    if boundary:
        errors |= summarise_masks(compare_masks(held_cases, found).values())
        if warning := boundary_warning(errors):
            warnings.warn(warning, stacklevel=2)
    if warning := pixel_warning(held_cases, found) or validation_warning(errors):
        warnings.warn(warning, stacklevel=2)
    record = dataclasses.replace(model.record, validation=errors)
    return dataclasses.replace(model, record=record)


def _pairs(names: Sequence[str], swaps: Sequence[int]) -> list[list[str]]:
    return [[names[one], names[other]] for one, other in enumerate(swaps) if one < other]


def _checked(
    labels: Labels, undirected: bool, report: Callable[[Progress], None]
) -> list[ImageSummary]:
    """A summary of every image. Raises the errors among the findings, and warns of the rest."""
    summaries, findings = check_labels(labels, undirected=undirected, progress=report)
    raise_if_any(described(labels, [finding for finding in findings if finding.is_error]))
    warn_of(described(labels, findings), "labels look wrong; `msljax info TABLE` lists all")
    return [summary for summary in summaries if summary]


def _identity(
    labels: Labels,
    digests: Sequence[bytes],
    unseen: np.ndarray,
    masks: TrainingMasks | None,
    choices: Any,
) -> dict[str, str]:
    arrays = *jax.tree.leaves(labels.pose), labels.landmarks, unseen
    cases = b"".join([*digests, *(array.tobytes() for array in arrays)])
    return {
        "other cases or another split": hashlib.sha256(cases).hexdigest(),
        "other masks": masks.digest if masks else "",
        "other options or settings": repr(choices),
        "another version of msljax": msljax.__version__,
    }


def _recipe(method: str | Recipe) -> Recipe:
    if isinstance(method, Recipe) and not isinstance(method, type):
        return method
    if not isinstance(method, str):
        raise InputError(
            f"`method` is a method's name or a recipe such as Auto(), not {method!r}; "
            "to train as a model was trained, give method=model.method, settings=model.settings"
        )
    if method not in RECIPES:
        raise InputError(f"there is no method {method!r}; choose from: {', '.join(RECIPES)}")
    return RECIPES[method]
