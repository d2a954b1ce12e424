"""Doing one thing with every image of a table, with progress."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.progress import Progress
from msljax.workflows.threads import map_images

R = TypeVar("R")


def mapped_images(
    function: Callable[[int, Image | InputError], R],
    cases: Sequence[Case],
    report: Callable[[Progress], None] | None,
    task: str,
) -> list[R]:
    """The results of `map_images` in the cases' order."""
    results = {}
    for number, result in map_images(function, cases):
        results[number] = result
        if report:
            report(Progress(task, len(results) / len(cases)))
    return [results[number] for number in range(len(cases))]
