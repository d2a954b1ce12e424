"""What threads, processes and clusters have in common."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")
T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

_TASKS_FOR_A_WORKER = 3  # so that it has the next one while a slow neighbour holds up the results


class WorkerLostError(Exception):
    """The worker died before it had finished the task. Its executor can still be used."""


class Executor(Protocol[T_contra, R_co]):
    """Runs one function, which it was made with, on tasks."""

    def capacity(self) -> int:
        """How many tasks it can work on at once."""

    def submit(self, task: T_contra) -> Callable[[], R_co]:
        """Starts a task. The function that it returns waits for the result, or raises the error."""

    def close(self) -> None:
        """Drops the tasks that are left, and lets go of the workers."""


def submitted_ahead(
    executor: Executor[T, R], tasks: Iterable[T]
) -> Iterator[tuple[T, Callable[[], R]]]:
    """Each task in order with the wait for its result, while a few more are being worked on."""
    waiting: collections.deque[tuple[T, Callable[[], R]]] = collections.deque()
    for task in tasks:
        waiting.append((task, executor.submit(task)))
        while len(waiting) > _TASKS_FOR_A_WORKER * executor.capacity():
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
