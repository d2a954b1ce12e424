"""A search and its clustering."""

import dataclasses

from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array
from msljax.imaging import Grid
from msljax.stages import Candidates, Stage, cluster, search, search_until_sure


@struct.dataclass(eq=False)
class Detector:
    """A search and its clustering: a pytree, and a pure function of a working grid.

    Attributes:
      start: what the first stage expands.
      stages: the search.
      cluster_radius: see `msljax.stages.cluster`.
      undirected: see `msljax.stages.cluster`.
      box_landmarks: the landmarks' mean positions in the box frame, where no stage finds them.
      looks: the most searches in an image; see `msljax.stages.search_until_sure`.
      sure_score: no further search is made once the best box scores this much.
    """

    start: Candidates
    stages: tuple[Stage, ...]
    cluster_radius: float = struct.field(pytree_node=False)
    undirected: bool = struct.field(pytree_node=False)
    box_landmarks: Float[Array, "landmarks dim"] | None = None
    looks: int = struct.field(pytree_node=False, default=1)
    sure_score: float = struct.field(pytree_node=False, default=0.0)

    def __call__(self, grid: Grid) -> Candidates:
        """The one answer, in the working frame."""
        return self.answer(self.candidates(grid))

    def candidates(self, grid: Grid) -> Candidates:
        """The last stage's survivors."""
        if self.looks == 1:
            found = search(self.stages, grid, self.start)[-1]
        else:
            found = search_until_sure(self.stages, grid, self.start, self.looks, self.sure_score)
        if self.box_landmarks is None:
            return found
        return dataclasses.replace(found, landmarks=found.pose.from_box(self.box_landmarks))

    def answer(self, candidates: Candidates, around: Int[Array, ""] | None = None) -> Candidates:
        """Their clustering, around the one with the most support or the one of this number."""
        return cluster(candidates, self.cluster_radius, undirected=self.undirected, around=around)
