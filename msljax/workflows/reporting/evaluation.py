"""Errors of detections against labels."""

import collections
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Pose, corner_distance, relabelled_like, rotations, stack
from msljax.io.files import PathLike
from msljax.io.images.reading import unit_of
from msljax.workflows.reporting.mask_errors import Agreement
from msljax.workflows.reporting.mask_evaluation import MaskComparison, compare_masks
from msljax.workflows.reporting.matching import matched


def evaluate(
    truth: PathLike | Iterable[Case], found: PathLike | Iterable[Case], *, undirected: bool = False
) -> dict[str, Any]:
    """Matches answers to labelled cases by image, series and frame, and summarises the errors.

    An image in memory is matched by its voxels, so it may be a copy, or have been read from a file
    that the other side names. A missing or invalid answer is a miss, with the true box's diagonal
    as each distance and 180° as its angle.

    Args:
      truth: a case table, or cases. Those without a box are left out, and so are labels that are
        still "review", with a warning. If it holds detections, each with a box counts.
      found: a table of detections, or detections.
      undirected: any relabelling of a box's axes is the same box. It is implied if a label
        or an answer is `undirected`.

    Returns:
      `cases`, `misses` and `unanswered` (counts), `unit`, and the `mean`, `std`, `median` and
      `worst10` (the mean of the worst tenth) of `center`, `corner`, `angle` (degrees), `size` (the
      mean over the sides) and each entry of `landmarks`. If the labels have masks and the answers
      have masks or measures, `structures` holds for each its count of `cases`, the same figures of
      `dice`, `surface` and `hd95`, and in `measures` those of each absolute error with its
      `bias_percent`. A mask that cannot be read gives a warning.

    Raises:
      InputError: a key is repeated, no key matches, or the dimensions or units differ.
    """
    labels, answers = matched(truth, found)
    summary = summarise(labels, answers, undirected=undirected)
    comparisons = compare_masks(labels, answers).values()
    if problems := [one.problem for one in comparisons if one.problem]:
        warnings.warn(
            f"masks that cannot be read: {len(problems)}. A true one is left out, and a found one "
            f"counts as no answer. The first is {problems[0]}",
            stacklevel=2,
        )
    left_over = [one.unmatched for one in comparisons if one.agreements]
    if left_over and (names := frozenset.intersection(*left_over)):
        warnings.warn(
            f"no true structure matches the found {', '.join(sorted(names))}, so they are left "
            "out. If the labels merge them, give both tables the same `mask_values`",
            stacklevel=2,
        )
    return summary | summarise_masks(comparisons)


def summarise(
    truth: Sequence[Case], found: Sequence[Case | None], *, undirected: bool
) -> dict[str, Any]:
    """The errors of boxes and landmarks, for labelled cases and their answers in the same order."""
    errors = case_errors(truth, found, undirected)
    units = {unit for case in truth if (unit := unit_of(case))}
    units |= {case.unit for case in found if isinstance(case, Detection)}
    if len(units) > 1:
        raise InputError(
            "some boxes are in mm and some in pixels; give the same spacing for the labels' "
            "pictures (the `spacing` column) as for detection (`spacing=`)"
        )

    answered, diagonal = errors["is_answered"], errors["diagonal"]
    landmarks = collections.defaultdict(list)
    for case, other, limit, has_box in zip(truth, found, diagonal, answered, strict=True):
        points = {n.lower(): p for n, p in other.landmarks.items()} if other and has_box else {}
        for name, point in case.landmarks.items():
            guess = points.get(name.lower())
            landmarks[name].append(limit if guess is None else np.linalg.norm(guess - point))
    return {
        "cases": len(answered),
        "misses": int(errors["is_miss"].sum()),
        "unanswered": int((~answered).sum()),
        "unit": units.pop() if units else "mm",
        **{name: _statistics(errors[name]) for name in ("center", "corner", "angle", "size")},
        "landmarks": {name: _statistics(np.array(values)) for name, values in landmarks.items()},
    }


def summarise_masks(comparisons: Iterable[MaskComparison]) -> dict[str, Any]:
    """The entry `structures` of `evaluate`, or no entry if nothing was compared."""
    comparisons, structures = list(comparisons), {}
    for name in dict.fromkeys(n for one in comparisons for n in (*one.agreements, *one.measures)):
        agreements = [one.agreements[name] for one in comparisons if name in one.agreements]
        measures = [one.measures[name] for one in comparisons if name in one.measures]
        figures: dict[str, Any] = {"cases": max(len(agreements), len(measures))}
        for key, values in zip(Agreement._fields, np.transpose(agreements), strict=False):
            figures[key] = _statistics(values, higher_is_better=key == "dice")
        figures["measures"] = {}
        for title in dict.fromkeys(title for own in measures for title in own):
            true, found = np.transpose([own[title] for own in measures if title in own])
            bias = {"bias_percent": float(100 * (found / true - 1).mean())}
            figures["measures"][title] = _statistics(abs(found - true)) | bias
        structures[name] = figures
    return {"structures": structures} if structures else {}


def case_errors(
    truth: Sequence[Case], found: Sequence[Case | None], undirected: bool
) -> dict[str, np.ndarray]:
    """Each case's box errors by name, its `diagonal`, `is_answered` and `is_miss`."""
    labels = [case.pose for case in truth if case.pose is not None]
    poses = [case.pose if case and _is_valid(case.pose) else None for case in found]
    if len({pose.dim for pose in (*labels, *poses) if pose is not None}) > 1:
        raise InputError(
            "2D and 3D boxes cannot be compared; check that the tables belong together"
        )
    true, answered = stack(labels), np.array([pose is not None for pose in poses])
    answer = stack([pose or label for label, pose in zip(labels, poses, strict=True)])
    diagonal = np.linalg.norm(true.size, axis=1)
    # It is a fact about the object, so a row that was added or retyped by hand need not repeat it.
    undirected = undirected or any(case.undirected for case in (*truth, *found) if case)
    errors = {
        name: np.where(answered, values, 180 if name == "angle" else diagonal)
        for name, values in _box_errors(true, answer, undirected).items()
    }
    is_miss = errors["corner"] > MISS_SHARE * diagonal
    return errors | {"diagonal": diagonal, "is_answered": answered, "is_miss": is_miss}


def _is_valid(pose: Pose | None) -> bool:
    return pose is not None and bool(np.isfinite(pose.corners()).all() and pose.size.min() > 0)


def _box_errors(true: Pose, found: Pose, undirected: bool) -> dict[str, Any]:
    if undirected:
        found = relabelled_like(found, true)
    return {
        "center": np.linalg.norm(found.center - true.center, axis=1),
        "corner": corner_distance(found, true),
        "angle": np.degrees(rotations.angle_between(found.rotation, true.rotation)),
        "size": np.abs(found.size - true.size).mean(1),
    }


def _statistics(values: np.ndarray, *, higher_is_better: bool = False) -> dict[str, float]:
    worst = np.sort(values)[:: -1 if higher_is_better else 1][-max(1, len(values) // 10) :]
    figures = values.mean(), values.std(), np.median(values), worst.mean()
    return dict(zip(("mean", "std", "median", "worst10"), map(float, figures), strict=True))
