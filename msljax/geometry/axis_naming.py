"""Naming the axes of an undirected box as its training labels named theirs."""

import dataclasses

import numpy as np

from msljax.geometry import rotations
from msljax.geometry.arrays import namespace
from msljax.geometry.pose import Pose

# The labels name their axes by size if at least this share of them have their sides in one order.
_NEARLY_ALL = 0.9


@dataclasses.dataclass(frozen=True)
class AxisNaming:
    """The convention by which the training labels name a box's axes.

    Attributes:
      by_size: the axes from the shortest to the longest, or empty if the labels have no one order.
      rotation: the labels' mean rotation, as a rotation vector. Among the namings that `by_size`
        allows, the one nearest to it is taken.
    """

    by_size: tuple[int, ...]
    rotation: tuple[float, ...]

    @classmethod
    def of(cls, labels: Pose) -> "AxisNaming":
        """The convention of these boxes."""
        sizes, mean = np.asarray(labels.size), rotations.mean(np.asarray(labels.rotation))
        order = np.log(sizes).mean(0).argsort()
        is_rule = (np.diff(sizes[:, order]) >= 0).all(1).mean() >= _NEARLY_ALL
        return cls(tuple(order.tolist() * int(is_rule)), tuple(rotations.to_vector(mean).tolist()))

    def __call__(self, pose: Pose) -> Pose:
        """One box, with its axes renamed."""
        xp, options = namespace(pose), pose.relabellings()
        # The trace of AᵀB grows as the angle between A and B shrinks.
        nearness = (options.rotation * rotations.from_vector(np.array(self.rotation))).sum((1, 2))
        if self.by_size:
            is_ordered = (xp.diff(options.size[:, np.array(self.by_size)]) >= 0).all(1)
            nearness = xp.where(is_ordered, nearness, -np.inf)
        return options[nearness.argmax()]
