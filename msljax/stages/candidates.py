"""The candidates that pass from stage to stage, and the protocol of what scores them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import struct
from jaxtyping import Bool, Float

from msljax.geometry import Array, Pose
from msljax.geometry.arrays import namespace
from msljax.imaging import Grid


class Evaluation(NamedTuple):
    """An evaluator's answer for a batch of hypotheses.

    Attributes:
      score: higher is better.
      step: the correction to each pose, for `Pose.moved`, if there is one.
      landmarks: in the box frame of the uncorrected hypothesis, if there are any.
    """

    score: Float[Array, " poses"]
    step: Float[Array, "poses parameters"] | None = None
    landmarks: Float[Array, "poses landmarks dim"] | None = None


class Evaluator(Protocol):
    """A pytree that reads an image under a batch of poses and scores them."""

    def __call__(self, grid: Grid, poses: Pose) -> Evaluation:
        """Scores a batch of poses on one image."""


@struct.dataclass(eq=False)
class Candidates:
    """The survivors of a stage, best first, in the working frame.

    Attributes:
      pose: the boxes.
      landmarks: the landmarks found with each box.
      score: the value that they were ranked by. It is -inf for padding.
      history: for each stage so far, its evaluator's score for the candidate or for its ancestor.
    """

    pose: Pose
    landmarks: Float[Array, "*batch landmarks dim"]
    score: Float[Array, "*batch"]
    history: Float[Array, "*batch stages"]

    @classmethod
    def from_poses(cls, poses: Pose) -> "Candidates":
        """Unscored candidates, to start a search from."""
        count, dim = poses.center.shape
        return cls(poses, np.zeros((count, 0, dim)), np.zeros(count), np.zeros((count, 0)))

    @property
    def valid(self) -> Bool[Array, "*batch"]:
        """False for padding, where a stage had fewer hypotheses than it may keep."""
        return self.score > -np.inf

    @property
    def factors(self) -> Float[Array, "*batch stages"]:
        """The 2015 paper's equation 4: p(T|I), p(R|T,I) and p(S|T,R,I), as far as they are known.

        Each is a stage's probability over that of the stage before, so their product is the last
        stage's. Separate classifiers estimate the two, so a factor can exceed 1.
        """
        xp = namespace(self)
        return xp.exp(xp.diff(-xp.logaddexp(0, -self.history), axis=-1, prepend=0.0))

    def repeated(self, count: int) -> "Candidates":
        """The same candidates for each of `count` images, on a new leading axis. Host only."""
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), self)

    def shifted(self, offset: Float[Array, " dim"]) -> "Candidates":
        """The candidates translated, for example from the working frame to the world."""
        pose = dataclasses.replace(self.pose, center=self.pose.center + offset)
        return dataclasses.replace(self, pose=pose, landmarks=self.landmarks + offset)

    def __getitem__(self, index: Any) -> "Candidates":
        """Indexes the leading batch axes."""
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __iter__(self) -> Iterator["Candidates"]:
        """Iterates over the first batch axis."""
        return (self[number] for number in range(len(self.score)))
