"""Doing one thing with every image of a table, on threads, opening each file once."""

import collections
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.images.reading import images_of, source_of
from msljax.progress import Progress
from msljax.workflows.executors import map_ahead

R = TypeVar("R")


def map_images(
    function: Callable[[int, Image | InputError], R],
    cases: Sequence[Case],
    report: Callable[[Progress], None] | None = None,
    task: str = "",
) -> list[R]:
    """`function(number, image)` for every case. An unreadable image is passed as its error."""
    results = {}
    for number, result in imap_images(function, cases):
        results[number] = result
        if report:
            report(Progress(task, len(results) / len(cases)))
    return [results[number] for number in range(len(cases))]


def imap_images(
    function: Callable[[int, Image | InputError], R], cases: Sequence[Case]
) -> Generator[tuple[int, R], None, None]:
    """The same as the results come, in `reading_order`, each with its case's number."""

    def of_file(numbers: list[int]) -> list[tuple[int, R]]:
        images = images_of(cases[number] for number in numbers)
        return [(n, function(n, image)) for n, image in zip(numbers, images, strict=True)]

    for results in map_ahead(of_file, _by_file(cases)):
        yield from results


def reading_order(cases: Sequence[Case]) -> list[int]:
    """The cases' numbers file by file, as the files first appear, and by frame within a file."""
    return [number for numbers in _by_file(cases) for number in numbers]


def _by_file(cases: Sequence[Case]) -> list[list[int]]:
    frames = collections.defaultdict(list)
    for number, case in enumerate(cases):
        frames[source_of(case)].append((case.frame or 0, number))
    return [[number for _, number in sorted(own)] for own in frames.values()]
