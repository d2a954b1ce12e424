"""Working ahead on a few threads. Reading, NumPy and XLA all release the interpreter's lock."""

import collections
import concurrent.futures
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.images.reading import images_of, source_of

T = TypeVar("T")
R = TypeVar("R")
Read: TypeAlias = Callable[[], Image | InputError]
"""Reads one case's image. It is called once, on any thread."""

_MOST_THREADS = 8  # each may hold a whole scan


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on a few threads, holding only a few items at a time."""
    workers = min(os.cpu_count() or 1, _MOST_THREADS)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        waiting: collections.deque[concurrent.futures.Future[R]] = collections.deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def map_images(
    function: Callable[[int, Image | InputError], R], cases: Sequence[Case]
) -> Iterator[tuple[int, R]]:
    """Calls `function(number, image)` for every case on threads, opening each file once.

    The results come with their cases' numbers, in the order of `reading_order`. An image that
    cannot be read is passed as its `InputError`.
    """
    order = reading_order(cases)
    reads = zip(order, with_reads(cases[number] for number in order), strict=True)

    def call(item: tuple[int, tuple[object, Read]]) -> tuple[int, R]:
        number, (_, read) = item
        return number, function(number, read())

    return map_ahead(call, reads)


def reading_order(cases: Sequence[Case]) -> list[int]:
    """The cases' numbers file by file, as the files first appear, and by frame within a file."""
    by_file = collections.defaultdict(list)
    for number, case in enumerate(cases):
        by_file[source_of(case)].append((case.frame or 0, number))
    return [number for frames in by_file.values() for _, number in sorted(frames)]


def with_reads(cases: Iterable[Case | InputError]) -> Iterator[tuple[Case | InputError, Read]]:
    """Each case with a way to read it. Consecutive cases of one file share one opening of it."""
    for _, group in itertools.groupby(cases, source_of):
        run = list(group)
        file = _SharedFile(run)
        for number, case in enumerate(run):
            yield case, functools.partial(file.read, number)


class _SharedFile:
    """Hands the frames of one file to several threads.

    A compressed cine can only be read from front to back, so a thread that is ahead of the others
    reads their frames too, and leaves them here.
    """

    def __init__(self, cases: Sequence[Case | InputError]) -> None:
        errors = [case for case in cases if isinstance(case, InputError)]
        images = images_of(case for case in cases if isinstance(case, Case))
        self._images = enumerate(errors or images)
        self._last = len(cases) - 1
        self._waiting: dict[int, Image | InputError] = {}
        self._lock = threading.Lock()

    def read(self, number: int) -> Image | InputError:
        with self._lock:
            while number not in self._waiting:
                self._waiting.update([next(self._images)])
            if number == self._last:
                next(self._images, None)  # closes the file
            return self._waiting.pop(number)
