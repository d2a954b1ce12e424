"""Threads. Inflating, NumPy and XLA release the interpreter's lock, but small steps do not."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Generic

from msljax.workflows.executors.executor import R, T, submitted_ahead

_MOST_THREADS = 8  # each may hold a whole scan


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and a container's CPU quota."""
    import loky  # a run on one file does not ask, and so starts sooner

    return int(loky.cpu_count())


class Threads(Generic[T, R]):
    """An `Executor` with `count` threads, or by default one for each core up to a limit."""

    def __init__(self, function: Callable[[T], R], count: int | None = None) -> None:
        self._function, self._count = function, count or min(usable_cores(), _MOST_THREADS)
        self._pool = concurrent.futures.ThreadPoolExecutor(self._count)

    def capacity(self) -> int:
        """The number of threads."""
        return self._count

    def submit(self, task: T) -> Callable[[], R]:
        """See `Executor`."""
        return self._pool.submit(self._function, task).result

    def close(self) -> None:
        """Waits for the tasks that have begun, since a thread cannot be stopped."""
        self._pool.shutdown(cancel_futures=True)


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on a few threads, holding only a few items at a time."""
    with contextlib.closing(Threads(function)) as threads:
        for _, result in submitted_ahead(threads, items):
            yield result()
