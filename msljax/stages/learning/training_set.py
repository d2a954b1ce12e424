"""The labelled images that stages are trained on."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.geometry import Array, Pose
from msljax.imaging import Grid


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """What leaves an example valid.

    Attributes:
      undirected: any relabelling of the box's axes.
      mirror: mirroring across this box axis.
      swaps: for each landmark, the one that it becomes in the mirror.
    """

    undirected: bool = False
    mirror: int | None = None
    swaps: tuple[int, ...] = ()


@struct.dataclass(eq=False)
class TrainingSet:
    """Working grids and their labels, in the working frame. Unlabelled landmarks are NaN."""

    grid: Grid
    pose: Pose
    landmarks: Float[Array, "cases landmarks dim"]
    symmetry: Symmetry = struct.field(pytree_node=False)


class Shards(NamedTuple):
    """A training set in equal parts that each fit into memory. Usually there is one.

    Attributes:
      members: the numbers of each part's cases.
      load: puts the part of this number on the device.
    """

    members: Sequence[np.ndarray]
    load: Callable[[int], TrainingSet]
