"""Saying so when a model's held-out errors are bad, or too few to mean much."""

from collections.abc import Mapping
from typing import Any

_ENOUGH_CASES = 10  # no miss in fewer still leaves a miss rate of a third quite possible
_MANY_MISSES = 0.2
_USUAL_CAUSES = (
    "boxes in pixels in a table that has a `spacing` (they must then be in mm), a wrong spacing, "
    "LPS for RAS, axes that mean something else from case to case (see `undirected=True`), "
    "or too few cases"
)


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
