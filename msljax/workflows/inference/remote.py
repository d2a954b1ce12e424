"""What travels between the pipeline and workers in other processes."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

from msljax.cases import Case
from msljax.imaging import Image
from msljax.io.files import PathLike
from msljax.workflows.executors import Executor, Recorded, recorded_warnings
from msljax.workflows.inference.job import Outcome


class Reply(NamedTuple):
    """A task's outcomes, without the images that the sender has, and its warnings."""

    outcomes: list[Outcome]
    warnings: list[Recorded]


def reply_of(job: Callable[[list[Case]], list[Outcome]], task: list[Case]) -> Reply:
    """Runs a task in a worker, which keeps the same job for all its tasks."""
    with recorded_warnings() as recorded:
        outcomes = [
            _with_image(one, "") if isinstance(one.detection.image, Image) else one
            for one in job(task)
        ]
    return Reply(outcomes, recorded)


class Remote:
    """Makes the replies of other processes look like those of threads.

    `with_absolute_paths` is for workers that have other working folders.
    """

    def __init__(
        self, executor: Executor[list[Case], Reply], with_absolute_paths: bool = False
    ) -> None:
        self._executor, self._with_absolute_paths = executor, with_absolute_paths
        self.capacity, self.close = executor.capacity, executor.close

    def submit(self, task: list[Case]) -> Callable[[], list[Outcome]]:
        """See `Executor`."""
        sent = [_absolute(case) for case in task] if self._with_absolute_paths else task
        reply = self._executor.submit(sent)

        def result() -> list[Outcome]:
            outcomes, recorded = reply()
            for message, category in recorded:
                warnings.warn(message, category, stacklevel=1)
            return [_with_image(one, case.image) for one, case in zip(outcomes, task, strict=True)]

        return result


def _absolute(case: Case) -> Case:
    if isinstance(case.image, Image):
        return case
    return dataclasses.replace(case, image=os.path.abspath(case.image))  # noqa: PTH100, links stay


def _with_image(outcome: Outcome, image: Image | PathLike) -> Outcome:
    if outcome.detection.image == image:
        return outcome
    return outcome._replace(detection=dataclasses.replace(outcome.detection, image=image))
