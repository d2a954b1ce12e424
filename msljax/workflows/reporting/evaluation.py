"""Errors of detections against labels."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Pose, corner_distance, relabelled_like, rotations, stack
from msljax.io.files import PathLike
from msljax.io.images.reading import unit_of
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
      mean over the sides) and each entry of `landmarks`.

    Raises:
      InputError: a key is repeated, no key matches, or the dimensions or units differ.
    """
    return summarise(*matched(truth, found), undirected=undirected)


def summarise(
    truth: Sequence[Case], found: Sequence[Case | None], *, undirected: bool
) -> dict[str, Any]:
    """`evaluate` for labelled cases and their answers in the same order."""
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


def _statistics(values: np.ndarray) -> dict[str, float]:
    worst = np.sort(values)[-max(1, len(values) // 10) :]
    figures = values.mean(), values.std(), np.median(values), worst.mean()
    return dict(zip(("mean", "std", "median", "worst10"), map(float, figures), strict=True))
