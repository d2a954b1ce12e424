"""The one pipeline from many images to their detections, in order and in bounded memory.

Each thread takes a batch all the way: it reads and prepares the images, runs the program, and makes
the results. So one thread's reading overlaps another's computing.
"""

import functools
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Grid, Image, Spacing
from msljax.imaging.grid import buffers
from msljax.io.inputs import frames_of
from msljax.workflows.inference import detection
from msljax.workflows.inference.runner import Runner, runner_of
from msljax.workflows.threads import Read, map_ahead, with_reads

if TYPE_CHECKING:
    from msljax.model import Model

Export: TypeAlias = Callable[[Image, Detection], Any]
"""Makes something of a box while its image is in memory. An `InputError` fails that row."""

_HELD_BYTES = 2**28  # a batch is run early once its images take this much


class Outcome(NamedTuple):
    """A result, and what was exported of its box."""

    detection: Detection
    exported: Any = None


def detect_all(
    model: "Model",
    images: Iterable[detection.Source],
    *,
    spacing: Spacing | None = None,
    scheduler: str | None = None,
) -> Iterator[Detection]:
    """Finds the object in each image, and in each frame of a cine, streaming and in order.

    An image that `detect` would refuse gives a result with the status "error".

    Args:
      model: from `train` or `load`.
      images: each an `Image`, a path or a `Case`.
      spacing: mm per pixel, for files that hold none.
      scheduler: the address of a Dask scheduler, whose workers then do the work. They must see
        the files under the same paths.
    """
    runner = runner_of(model)
    if isinstance(images, str | os.PathLike | Image | Case):
        images = [images]

    def cases() -> Iterator[Case | InputError]:
        for source in images:
            try:
                yield from frames_of(detection.as_case(source, spacing))
            except InputError as error:
                yield error

    count = len(images) if isinstance(images, Sized) else math.inf
    return (outcome.detection for outcome in stream(runner, cases(), count, scheduler=scheduler))


def stream(
    runner: Runner,
    cases: Iterable[Case | InputError],
    count: float,
    *,
    export: Export | None = None,
    scheduler: str | None = None,
) -> Generator[Outcome, None, None]:
    """The outcome of each case. `count` decides the batch size, and so the rounding of answers."""
    if scheduler:
        from msljax.workflows.inference.dask_executor import on_cluster

        yield from on_cluster(scheduler, runner, cases, count, export)
        return
    batch = runner.outline.batch_size(count)
    work = functools.partial(_outcomes, runner, batch, export)
    for outcomes in map_ahead(work, in_groups(with_reads(cases), batch)):
        yield from outcomes


def in_groups(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Lists of `size` items; the last may be shorter."""
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def _outcomes(
    runner: Runner,
    batch: int,
    export: Export | None,
    cases: Sequence[tuple[Case | InputError, Read]],
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    waiting: list[tuple[int, Case, Image, Sequence[Grid]]] = []
    model, held = runner.outline, 0
    for number, (case, read) in enumerate(cases):
        try:
            image = read()
            if isinstance(image, InputError):
                raise image
            assert isinstance(case, Case)
            grids = model.grids(image)
        except InputError as error:
            own = case if isinstance(case, Case) else Case("")
            outcomes[number] = Outcome(detection.failed(model, own, error))
        else:
            waiting.append((number, case, image, grids))
            held += sum(b.nbytes for b in buffers(grids)) + image.voxels.nbytes
        if waiting and (held > _HELD_BYTES or number == len(cases) - 1):
            answers = runner.programs([grids for *_, grids in waiting], batch)
            for (place, own, image, _), values in zip(waiting, answers, strict=True):
                outcomes[place] = _finished(runner, batch, own, image, values, export)
            waiting, held = [], 0
    return [outcomes[number] for number in range(len(cases))]


def _finished(
    runner: Runner, batch: int, case: Case, image: Image, values: np.ndarray, export: Export | None
) -> Outcome:
    model = runner.outline
    try:
        found = detection.judged(model, case, image, detection.unpacked(model, image, values))
        found = detection.checked_for_mirroring(runner, image, found, batch)
        return Outcome(found, export(image, found) if export else None)
    except InputError as error:
        return Outcome(detection.failed(model, case, error))
