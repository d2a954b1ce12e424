"""A trained model, and the one compiled program that finds its object."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from msljax.imaging import Grid, GridPlan, Unit
from msljax.stages import Candidates, Stage, cluster, search

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    """A search and its clustering: a pytree, and a pure function of a working grid.

    Attributes:
      start: what the first stage expands.
      stages: the search.
      cluster_radius: see `msljax.stages.cluster`.
      undirected: see `msljax.stages.cluster`.
    """

    start: Candidates
    stages: tuple[Stage, ...]
    cluster_radius: float = dataclasses.field(metadata=_STATIC)
    undirected: bool = dataclasses.field(metadata=_STATIC)

    def __call__(self, grid: Grid) -> Candidates:
        """The one answer, in the working frame."""
        survivors = search(self.stages, grid, self.start)
        return cluster(survivors[-1], self.cluster_radius, undirected=self.undirected)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything that detection uses, and how it was trained.

    Attributes:
      method: the recipe's name.
      seed: the training seed.
      unit: "mm" or "px".
      landmark_names: in the order of the detector's landmarks.
      grid_plan: how an image becomes a working grid.
      detector: the search.
      options: the training options.
      settings: the recipe's settings, by the names that `settings=` and `--set` take.
      validation: the errors on groups held out of training; see `msljax.evaluate`.
    """

    method: str
    seed: int
    unit: Unit
    landmark_names: tuple[str, ...]
    grid_plan: GridPlan
    detector: Detector
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    validation: Mapping[str, Any]

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.detector.start.pose.dim

    def stage(self, name: str) -> Stage:
        """The stage of that name."""
        return {stage.name: stage for stage in self.detector.stages}[name]

    def __repr__(self) -> str:
        return f"Model({self.method}, {self.dim}D, {self.unit}, landmarks {self.landmark_names})"


def padded(grid: Grid) -> Grid:
    """The grid with its buffer filled up to one of a few sizes, so that few programs compile."""
    size = 2**17 if grid.shape.shape[-1] == 2 else 2**21
    while size < grid.voxels.size:
        size *= 4
    voxels = np.zeros(min(size, np.iinfo(np.int32).max), np.uint8)
    voxels[: grid.voxels.size] = grid.voxels
    return dataclasses.replace(grid, voxels=voxels)
