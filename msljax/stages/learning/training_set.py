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
    """The transformations under which a labelled example stays valid.

    Attributes:
      undirected: whether every renaming of the box's axes gives the same box.
      mirror: the box axis across which an example may be mirrored, if any.
      swaps: for each landmark, the index of the one that it becomes in the mirror image.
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
    """A training set divided into equal shards that each fit into memory. Usually there is one.

    Attributes:
      members: the indices of each shard's cases.
      load: puts the shard with this index on the device.
    """

    members: Sequence[np.ndarray]
    load: Callable[[int], TrainingSet]
