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
from msljax.geometry import AxisNaming, stack
from msljax.io.files import PathLike
from msljax.io.models.checkpoints import checkpoints_in
from msljax.io.tables.reader import read_cases
from msljax.methods import Auto, Fsl, Msdl, Msl, Recipe
from msljax.methods.boundary import boundary_settings, is_boundary_setting
from msljax.methods.fingerprint import Fingerprint, agreeing_boxes, fingerprint_of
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
from msljax.workflows.training.boundary import fit_boundary
from msljax.workflows.training.calibrating import calibrated
from msljax.workflows.training.fitting import Fitter, fit_ranker
from msljax.workflows.training.masks import MIN_MASKS, TrainingMasks, checked_masks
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
    named = _named_alike(labels, used, fingerprint, naming) if undirected else labels
    masks = None if boxes_only else _masks(named, used, fingerprint.symmetry.mirror, report)
    of_boundary = {k: v for k, v in (settings or {}).items() if is_boundary_setting(k)}
    settings = {k: v for k, v in (settings or {}).items() if k not in of_boundary}
    if of_boundary and not (masks or boxes_only):
        warnings.warn("no boundary is trained, so its settings have no effect", stacklevel=2)
    own_cases, key, part_model = [labels.cases[i] for i in used], jax.random.key(seed), None
    choices = recipe.name, seed, undirected, mirror, any_rotation, declared
    for_search = overridden(recipe.defaults(fingerprint), settings)
    has_window = recipe.grid_plan(fingerprint, for_search).window is not None
    with_masks = [number for number in used.tolist() if masks and number in masks.statistics]
    statistics = [masks.statistics[number] for number in with_masks] if masks else []
    for_boundary = boundary_settings(statistics, has_window, of_boundary)
    chosen = flattened(for_search) | (flattened(for_boundary, "boundary.") if masks else {})
    with contextlib.ExitStack() as stack:
        saved = None
        if checkpoints is not None:
            identity = _identity(labels, digests, unseen, masks, (choices, chosen))
            run = Path(checkpoints), identity, fingerprint.dim, recipe.custom
            saved = stack.enter_context(checkpoints_in(*run, resume=resume, overwrite=overwrite))
        fitter = Fitter(recipe, settings, report, saved)
        whole = fitter.fit(key, own_cases, fingerprint)
        fitted = fitter.fit_parts(key, own_cases, fingerprint, declared)
        boundary = masks and fit_boundary(
            jax.random.fold_in(key, _BOUNDARY_KEY),
            fitter,
            named,
            with_masks,
            masks,
            fingerprint,
            whole.grid_plan,
            for_boundary,
            chosen.get("effort", 1.0),
        )
    if parts:
        part_model = fit_ranker(
            whole, fitted, [labels.cases[i] for i in ranked], labels.pose[ranked], report
        )

    names = labels.landmark_names
    pairs = [
        [names[one], names[other]]
        for one, other in enumerate(fingerprint.symmetry.swaps)
        if one < other
    ]
    if masks:
        own = [structure.name for structure in masks.structures]
        pairs += [[own[one], own[other]] for one, other in enumerate(masks.swaps) if one < other]
    options = {
        "undirected": undirected,
        "mirror": mirror,
        "mirror_pairs": pairs,
        "any_rotation": bool(any_rotation),
        "parts": ["+".join(names[number] for number in part) for part in declared],
        "trained_cases": len(used),
        "masked_cases": len(with_masks),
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


def _named_alike(
    labels: Labels, used: np.ndarray, fingerprint: Fingerprint, naming: AxisNaming | None
) -> Labels:
    """Undirected labels with their axes named as the model's answers will name theirs."""
    if naming:
        return dataclasses.replace(labels, pose=stack([*map(naming, labels.pose)]))
    poses = list(agreeing_boxes(labels.pose, labels.landmarks)[0])
    for number, pose in zip(used, fingerprint.pose, strict=True):
        poses[number] = pose
    return dataclasses.replace(labels, pose=stack(poses))


def _masks(
    labels: Labels, used: np.ndarray, mirror: int | None, report: Callable[[Progress], None]
) -> TrainingMasks | None:
    """What the masks hold, if there are enough to learn from."""
    count = sum(labels.cases[number].mask is not None for number in used)
    if count >= MIN_MASKS:
        return checked_masks(labels.cases, labels.pose, mirror, report)
    if any(case.mask is not None for case in labels.cases):
        warnings.warn(
            f"only {count} of the cases that are not held out have a mask, and a boundary needs "
            f"{MIN_MASKS}, so this model will find boxes only",
            stacklevel=3,
        )
    return None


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
