"""What is done with a task's cases, wherever it runs: read, search, judge and export."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.images.reading import images_of
from msljax.model import Model
from msljax.workflows.inference.detection import detections, failed
from msljax.workflows.inference.searching import Search, search_for

Export: TypeAlias = Callable[[Image, Detection], Any]
"""Makes something of a box while its image is in memory. An `InputError` fails that row.

The mask is for the export to use. It may be as large as the scan, so the outcome leaves it out.
"""

_HELD_BYTES = 2**28  # a batch is searched early once its images take this much
_SEARCH_LOCK = threading.Lock()


class Outcome(NamedTuple):
    """A detection, and what was exported of its box."""

    detection: Detection
    exported: Any = None


@dataclasses.dataclass(frozen=True)
class Job:
    """A picklable function from cases to their outcomes.

    Attributes:
      model: the model.
      count: about how many cases there are in all tasks together.
      export: applied to each box.
    """

    model: Model
    count: float
    export: Export | None = None

    @property
    def search(self) -> Search:
        """The one search that this process's threads share. It suits this process's devices."""
        with _SEARCH_LOCK:  # `cached_property` has no lock of its own since Python 3.12
            return self._search

    @functools.cached_property
    def _search(self) -> Search:
        return search_for(self.model, self.count)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the search, since Dask copies a job from one running worker to another."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __call__(self, cases: Sequence[Case]) -> list[Outcome]:
        """An outcome for each case. The frames of one file share one opening of it."""
        outcomes: dict[int, Outcome] = {}
        for batch in self._batches(cases, outcomes):
            own, images = [cases[number] for number in batch], list(batch.values())
            found = detections(self.model, self.search, own, images)
            outcomes |= zip(batch, map(self._exported, own, images, found), strict=True)
        return [outcomes[number] for number in range(len(cases))]

    def _batches(
        self, cases: Sequence[Case], unreadable: dict[int, Outcome]
    ) -> Iterator[dict[int, Image]]:
        batch, held = {}, 0
        for number, image in enumerate(images_of(cases)):
            if isinstance(image, InputError):
                unreadable[number] = Outcome(failed(self.model, cases[number], image))
                continue
            batch[number], held = image, held + image.voxels.nbytes
            if len(batch) == self.search.size or held > _HELD_BYTES:
                yield batch
                batch, held = {}, 0
        if batch:
            yield batch

    def _exported(self, case: Case, image: Image, found: Detection) -> Outcome:
        if not (self.export and found.pose):
            return Outcome(found)
        try:
            return Outcome(dataclasses.replace(found, mask=None), self.export(image, found))
        except InputError as error:
            return Outcome(failed(self.model, case, error))
