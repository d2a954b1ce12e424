"""How the object is turned and stretched in training, where that changes no label. Host only."""

import dataclasses

import numpy as np
from jaxtyping import Float

from msljax.geometry import rotations


@dataclasses.dataclass(frozen=True)
class PoseAugmentation:
    """The random changes.

    Attributes:
      turn: the largest turn about each box axis, in radians.
      zoom: the standard deviation of the log of a common factor on all sides.
      stretch: the same for each side alone.
      gamma: the same for an exponent on the intensities.
      views: the orientations to expect.
      view_share: the share of the objects that are turned to one of those.
    """

    turn: Float[np.ndarray, " freedom"]
    zoom: float
    stretch: float
    gamma: float
    views: Float[np.ndarray, "views dim dim"]
    view_share: float

    def draw(
        self, rng: np.random.Generator, true_rotation: Float[np.ndarray, "objects dim dim"]
    ) -> tuple[Float[np.ndarray, "objects dim dim"], Float[np.ndarray, "objects dim"]]:
        """For objects with these orientations, new ones, and a factor for each side."""
        count, dim = true_rotation.shape[:2]
        views = self.views[rng.integers(len(self.views), size=count)]
        is_turned = rng.uniform(size=(count, 1, 1)) < self.view_share
        turn = rotations.from_vector(self.turn * rng.uniform(-1, 1, (count, len(self.turn))))
        noise = rng.normal(size=(count, dim + 1)).clip(-2, 2)
        factors = np.exp(self.zoom * noise[:, :1] + self.stretch * noise[:, 1:])
        return np.where(is_turned, views, true_rotation @ turn), factors
