"""Saying so when a model's held-out errors are bad, suspicious, or too few to mean much."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msljax.cases import Case
from msljax.geometry import MISS_SHARE, Pose

_ENOUGH_CASES = 10  # no miss in fewer still leaves a miss rate of a third quite possible
_MANY_MISSES = 0.2
_POOR_DICE = 0.6
_MOST_WARNINGS = 10
_CLEAR_SLOPE = 4.0  # in standard errors
_USUAL_CAUSES = (
    "boxes in pixels in a table that has a `spacing` (they must then be in mm), a wrong spacing, "
    "LPS for RAS, axes that mean something else from case to case (see `undirected=True`), "
    "or too few cases"
)


def warn_of(lines: Sequence[str], the_rest: str) -> None:
    """Warns of the first few, and counts the rest."""
    for line in lines[:_MOST_WARNINGS]:
        warnings.warn(line, stacklevel=4)
    if (more := len(lines) - _MOST_WARNINGS) > 0:
        warnings.warn(f"{more} more {the_rest}", stacklevel=4)


def boundary_warning(summary: Mapping[str, Any]) -> str | None:
    """What a user must know about a boundary with these held-out errors, if anything."""
    if "structures" not in summary:
        return "no held-out case has a mask, so nothing tells how good the found masks are"
    dice = {name: own["dice"]["mean"] for name, own in summary["structures"].items()}
    if poor := [f"{name} ({value:.2f})" for name, value in dice.items() if value < _POOR_DICE]:
        return (
            f"the held-out Dice is low for {', '.join(poor)}, so do not rely on these masks or "
            "their measures. Look at the training masks with `msljax report`"
        )
    return None


def validation_warning(summary: Mapping[str, Any]) -> str | None:
    """What a user must know about a model with these held-out errors, if anything."""
    cases, misses = summary["cases"], summary["misses"]
    if misses > _MANY_MISSES * cases:
        return (
            f"the model misses {misses} of its {cases} held-out cases, so do not rely on it. "
            f"Look at the labels with `msljax report`. The usual causes are {_USUAL_CAUSES}"
        )
    if cases < _ENOUGH_CASES:
        return (
            f"{cases} held-out cases are too few to judge the model or its confidence by. Look at "
            "the labels and the first detections with `msljax report`. If they are wrong, the "
            f"usual causes are {_USUAL_CAUSES}"
        )
    return None


def pixel_warning(cases: Sequence[Case], found: Sequence[Case | None]) -> str | None:
    """Tells if the held-out labels look like pixels, although their rows have a spacing.

    With a spacing near 1, such labels lie near the object, and the model learns their mean offset.
    The found centres still move with the object in mm. So what remains between label and answer
    grows across the image as the gap between pixels and mm does: with a slope of 1, and not 0.
    """
    rows = [
        (case.pose.center - one.pose.center, one.pose.center * (1 / np.array(case.spacing) - 1))
        for case, one in zip(cases, found, strict=True)
        if case.spacing is not None and case.pose and one and one.pose
        if not _is_far(one.pose, case.pose)
    ]
    if len(rows) < _ENOUGH_CASES / 2:
        return None
    errors, gaps = ((own - own.mean(0)).ravel() for own in map(np.array, zip(*rows, strict=True)))
    length = np.linalg.norm(gaps) + 1e-9
    slope = errors @ gaps / length**2
    if slope < max(0.5, _CLEAR_SLOPE * (errors - slope * gaps).std(ddof=3) / length):
        return None
    return (
        "the boxes look as if they were in pixels, but their rows have a `spacing`, so they were "
        "taken for mm and the model is wrong. Multiply centres, sizes and landmarks by the "
        "spacing, or remove that column, and train again"
    )


def _is_far(found: Pose, label: Pose) -> bool:
    return bool(
        np.linalg.norm(found.center - label.center) > MISS_SHARE * np.linalg.norm(label.size)
    )
