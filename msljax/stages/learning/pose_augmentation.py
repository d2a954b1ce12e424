"""Random rotations and scalings of the object, for the papers' methods. Host only.

They apply to the parameters that a stage does not estimate, so they change no label.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from msljax.geometry import rotations


@dataclasses.dataclass(frozen=True)
class PoseAugmentation:
    """The distribution of the random changes.

    Attributes:
      max_angle: the largest rotation about each box axis, in radians.
      zoom: the standard deviation of the log of a common factor on all sides.
      stretch: the standard deviation of the log of a further factor on each side alone.
      gamma: the standard deviation of the log of an exponent on the intensities.
      views: samples of the orientations that the object may have in new images.
      view_share: the share of the objects that are given one of `views` as their orientation.
    """

    max_angle: Float[np.ndarray, " freedom"]
    zoom: float
    stretch: float
    gamma: float
    views: Float[np.ndarray, "views dim dim"]
    view_share: float

    def draw(
        self, rng: np.random.Generator, true_rotation: Float[np.ndarray, "objects dim dim"]
    ) -> tuple[Float[np.ndarray, "objects dim dim"], Float[np.ndarray, "objects dim"]]:
        """Draws a new orientation for each object, and a scale factor for each of its sides."""
        count, dim = true_rotation.shape[:2]
        views = self.views[rng.integers(len(self.views), size=count)]
        takes_view = rng.uniform(size=(count, 1, 1)) < self.view_share
        jitter = rotations.from_vector(
            self.max_angle * rng.uniform(-1, 1, (count, len(self.max_angle)))
        )
        noise = rng.normal(size=(count, dim + 1)).clip(-2, 2)
        factors = np.exp(self.zoom * noise[:, :1] + self.stretch * noise[:, 1:])
        return np.where(takes_view, views, true_rotation @ jitter), factors
