"""What a model's search gives for one image."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msljax.geometry import Array, Pose
from msljax.geometry.arrays import inverse, matmul, transpose
from msljax.model.boundary import Segmentation

_POINTS_IN_A_BOX = {
    dim: np.array(list(itertools.product(np.arange(-3, 4) / 7, repeat=dim))) for dim in (2, 3)
}


class Answer(NamedTuple):
    """One box, and what is known of its quality.

    Attributes:
      pose: the box.
      landmarks: in the order of the model's names.
      features: what its confidence is judged by; see `confidence_features`.
      confidence: from 0 to 1, or NaN if the box is not finite.
      outside: its `share_outside`.
      segmentation: its mask, which stays in the working frame, if the model has a boundary.
    """

    pose: Pose
    landmarks: Float[Array, "*batch landmarks dim"]
    features: Float[Array, "*batch features"]
    confidence: Float[Array, "*batch"]
    outside: Float[Array, "*batch"]
    segmentation: Segmentation | None = None

    def shifted(self, offset: Float[Array, " dim"]) -> "Answer":
        """The same answer moved, as from the working frame to the world."""
        pose = Pose(self.pose.center + offset, self.pose.rotation, self.pose.size)
        return Answer(pose, self.landmarks + offset, *self[2:])


def share_outside(pose: Pose, edges: Float[Array, "dim dim"]) -> Float[Array, ""]:
    """The share of a box in the working frame that lies outside an image with these `edges`."""
    points = matmul(pose.from_box(_POINTS_IN_A_BOX[pose.dim]), transpose(inverse(edges)))
    return ((points < -0.5) | (points > 0.5)).any(-1).mean()
