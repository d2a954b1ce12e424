"""The same pipeline on the workers of a Dask cluster."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from msljax.cases import Case
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.images.reading import source_of
from msljax.model import Model
from msljax.workflows.inference import detection
from msljax.workflows.inference.runner import Runner, runner_of
from msljax.workflows.inference.streaming import Export, Outcome, in_groups, stream

_CASES_IN_A_TASK = {2: 256, 3: 8}
# Each task inflates a compressed cine up to its own frames, so a cine stays in one task unless it
# is this many times a task's size. The limit bounds the crops that a task sends back at once.
_LONGEST_CINE = 16
_TASKS_AHEAD = 3  # for each worker thread
_CONNECT_SECONDS = 20


def on_cluster(
    address: str,
    runner: Runner,
    cases: Iterable[Case | InputError],
    count: float,
    export: Export | None,
) -> Iterator[Outcome]:
    """`stream`, with groups of cases as tasks. Dask redoes those of a worker that is lost."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs Dask; install msljax with its "cluster" extra'
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from error

    def submit(group: list[Case | InputError]) -> tuple[list[Case | InputError], Any]:
        return group, client.submit(
            _work, sent, _Opaque((list(map(_anywhere, group)), count, export)), pure=False
        )

    def collect(group: list[Case | InputError], task: Any) -> Iterator[Outcome]:
        try:
            outcomes = task.result()
        except distributed.KilledWorker:  # again and again, so one of these files is the cause
            if len(group) > 1:
                for case in group:
                    yield from collect(*submit([case]))
                return
            error = InputError("it brought down every worker that read it", "unreadable")
            case = group[0] if isinstance(group[0], Case) else Case("")
            outcomes = [Outcome(detection.failed(runner.outline, case, error))]
        except distributed.client.FutureCancelledError as error:
            raise InputError(f"the scheduler at {address} was lost; go on with --resume") from error
        for case, (found, exported) in zip(group, outcomes, strict=True):
            image = case.image if isinstance(case, Case) else ""
            yield Outcome(dataclasses.replace(found, image=image), exported)

    with client:
        # A task's result goes to each worker once, and unlike scattered data it can be made again.
        sent = client.submit(_unwrapped, _Opaque(runner.model().on_host()), pure=False)
        waiting: collections.deque[tuple[list[Case | InputError], Any]] = collections.deque()
        for group in _tasks(cases, _CASES_IN_A_TASK[runner.outline.dim]):
            waiting.append(submit(group))
            while len(waiting) > _TASKS_AHEAD * max(sum(client.nthreads().values()), 1):
                yield from collect(*waiting.popleft())
        while waiting:
            yield from collect(*waiting.popleft())


def _tasks(cases: Iterable[Case | InputError], size: int) -> Iterator[list[Case | InputError]]:
    """Groups of about `size` cases that end where a file does."""
    task: list[Case | InputError] = []
    for _, frames in itertools.groupby(cases, source_of):
        for part in in_groups(frames, _LONGEST_CINE * size):
            task += part
            if len(task) >= size:
                yield task
                task = []
    if task:
        yield task


class _Opaque:
    """Dask looks into lists and dataclasses, and would rebuild them for every task."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(model: _Opaque) -> Model:
    own: Model = model.value
    return own


def _anywhere(case: Case | InputError) -> Case | InputError:
    """Workers have other working folders."""
    if isinstance(case, InputError) or isinstance(case.image, Image):
        return case
    return dataclasses.replace(case, image=os.path.abspath(case.image))  # noqa: PTH100


def _work(model: Model, task: _Opaque) -> list[Outcome]:
    cases, count, export = task.value
    outcomes = stream(runner_of(model), cases, count, export=export)
    return [Outcome(dataclasses.replace(found, image=""), made) for found, made in outcomes]
