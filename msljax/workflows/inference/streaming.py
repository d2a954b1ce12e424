"""The one pipeline from many images to their detections, in order and in bounded memory.

Cases are grouped into tasks of whole files. An executor runs a `Job` on each task: on threads, in
worker processes, or on a Dask cluster.
"""

import collections
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Generator, Iterable, Iterator, Sized

import jax

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image, Spacing
from msljax.io.images.reading import source_of
from msljax.io.inputs import frames_of
from msljax.model import Model, check_model
from msljax.workflows.executors import (
    DaskCluster,
    Executor,
    Processes,
    Threads,
    WorkerLostError,
    map_ahead,
    submitted_ahead,
    usable_cores,
)
from msljax.workflows.inference.detection import Source, as_case, failed
from msljax.workflows.inference.job import Export, Job, Outcome
from msljax.workflows.inference.remote import Remote, Reply, reply_of

# Each table is by the model's dimension.
_CASES_FOR_A_WORKER = {2: 2000, 3: 250}  # fewer do not repay starting a process and compiling in it
_CASES_IN_A_PROCESS_TASK = {2: 128, 3: 4}
_CASES_IN_A_DASK_TASK = {2: 256, 3: 32}  # a batch, in case the worker has an accelerator
# Each task inflates a compressed cine up to its own frames, so a cine is divided only if it is
# longer than this. The limit bounds the crops that a task holds.
_LONGEST_CINE = {2: 4096, 3: 128}
_ATTEMPTS = 2  # at a file on its own; one death may be chance
_KILLS_WORKERS = (
    "it brought down every worker that read it; if they ran out of memory, "
    "give them more, or run fewer with `workers=`"
)


def detect_all(
    model: Model,
    images: Iterable[Source],
    *,
    spacing: Spacing | None = None,
    boxes_only: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Detection]:
    """Finds the object in each image, and in each frame of a cine, streaming and in order.

    An image that `detect` would refuse gives a result with the status "error".

    Args:
      model: from `train` or `load`.
      images: each an `Image`, a path or a `Case`.
      spacing: mm per pixel, for files that hold none.
      boxes_only: stop at the search's boxes, even if the model can give masks.
      workers: how many processes work, each on a CPU core; with 1, only this one does. By default,
        a list of files that is long enough to repay them gets one for each core that this process
        may use, and anything else gets threads.
      scheduler: the address of a Dask scheduler, whose workers then do the work. They must see
        the files under the same paths.
    """
    check_model(model)
    check_workers(workers, scheduler)
    model = model.without_boundary() if boxes_only else model
    if isinstance(images, str | os.PathLike | Image | Case):
        images = [images]
    count = len(images) if isinstance(images, Sized) else math.inf
    if workers is None and isinstance(images, list | tuple) and not any(map(_in_memory, images)):
        workers = default_workers(model.dim, count)
    return _detections(model, images, spacing, count, workers, scheduler)


def _detections(
    model: Model,
    sources: Iterable[Source],
    spacing: Spacing | None,
    count: float,
    workers: int | None,
    scheduler: str | None,
) -> Iterator[Detection]:
    # A source that is neither an image nor a path makes no case, and waits here for its turn.
    turns: collections.deque[Detection | None] = collections.deque()

    def cases() -> Iterator[Case]:
        for source in sources:
            try:
                frames = frames_of(as_case(source, spacing))
            except InputError as error:
                turns.append(failed(model, Case(""), error))
                continue
            turns.extend([None] * len(frames))
            yield from frames

    for outcome in stream(model, cases(), count, workers=workers, scheduler=scheduler):
        yield from iter(turns.popleft, None)
        yield outcome.detection
    yield from filter(None, turns)


def _in_memory(source: Source) -> bool:
    return isinstance(source.image if isinstance(source, Case) else source, Image)


def check_workers(workers: int | None, scheduler: str | None) -> None:
    """Raises `InputError` unless these name one way to work."""
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"`workers=` is a whole number from 1, not {workers!r}")
    if workers and scheduler:
        raise InputError("give `workers=` or `scheduler=`, since Dask has its own workers")


def default_workers(dim: int, count: float) -> int | None:
    """As many processes as this many files repay, or None where threads do better."""
    repaid = count / _CASES_FOR_A_WORKER[dim]
    if repaid < 2 or jax.default_backend() != "cpu":
        return None
    workers = int(min(usable_cores(), repaid))
    return workers if workers > 1 else None


def stream(
    model: Model,
    cases: Iterable[Case],
    count: float,
    *,
    export: Export | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Generator[Outcome, None, None]:
    """The outcome of each of about `count` cases. Without `workers`, threads do the work."""
    job = Job(model, count, export)
    executor: Executor[list[Case], list[Outcome]]
    if scheduler:
        dask_workers = DaskCluster(functools.partial(_reply_from_threads, job), scheduler)
        executor = Remote(dask_workers, with_absolute_paths=True)
        size = math.ceil(min(_CASES_IN_A_DASK_TASK[model.dim], count / executor.capacity()))
    elif workers and workers > 1:
        executor = Remote(Processes(functools.partial(reply_of, job), workers))
        size = math.ceil(min(_CASES_IN_A_PROCESS_TASK[model.dim], count / workers))
    else:
        size = job.search.size
        executor = Threads(job, 1 if count <= size else workers)

    def recovered(task: list[Case], attempts: int = _ATTEMPTS) -> list[Outcome]:
        """Runs each file of a lost task alone, so that one which kills workers costs no other."""
        files, outcomes = [list(frames) for _, frames in itertools.groupby(task, source_of)], []
        for file, result in [(file, executor.submit(file)) for file in files]:
            try:
                outcomes += result()
            except WorkerLostError:
                error = InputError(_KILLS_WORKERS, "unreadable")
                lost = [Outcome(failed(model, case, error)) for case in file]
                outcomes += recovered(file, attempts - 1) if attempts > 1 else lost
        return outcomes

    with contextlib.closing(executor):
        for task, result in submitted_ahead(executor, _tasks(cases, size, model.dim)):
            try:
                outcomes = result()
            except WorkerLostError:
                outcomes = recovered(task)
            yield from outcomes


def _tasks(cases: Iterable[Case], size: int, dim: int) -> Iterator[list[Case]]:
    """Groups of about `size` cases that end where a file does."""
    task: list[Case] = []
    for _, frames in itertools.groupby(cases, source_of):
        while part := list(itertools.islice(frames, _LONGEST_CINE[dim])):
            task += part
            if len(task) >= size:
                yield task
                task = []
    if task:
        yield task


def _reply_from_threads(job: Job, task: list[Case]) -> Reply:
    """Spreads a task over the cores of a Dask worker, which may have a whole node."""
    parts = _tasks(task, job.search.size, job.model.dim)
    reply = Reply([], [])
    for outcomes, warnings in map_ahead(functools.partial(reply_of, job), parts):
        reply.outcomes.extend(outcomes)
        reply.warnings.extend(warnings)
    return reply
