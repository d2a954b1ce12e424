"""From the signs that a search gives to the chance that its box is not a miss. Host only."""

import dataclasses
import itertools

import numpy as np
import scipy
from jaxtyping import Bool, Float

from msljax.geometry import Pose
from msljax.imaging import Image

LARGEST_SCORE = 12.0
"""Log odds beyond this say nothing more."""

_PENALTY = 0.002  # on the squared weights of standardised evidence
_LEAST_CONFIDENCE, _REVIEWED = (0.7, 0.8), 0.03  # the bar rises while it stops few right answers
_CLEARLY_MORE = 0.1  # of a box's volume
_LATTICE = {
    dim: np.array(list(itertools.product(np.arange(-3, 4) / 7, repeat=dim))) for dim in (2, 3)
}


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A logistic model of `msljax.methods.evidence.evidence_for`.

    Attributes:
      usual: each sign's median among right answers. More than that earns nothing, so one strong
        sign cannot make up for another that is missing.
      weights: of the shortfalls from `usual`; none is negative.
      bias: the log odds of an answer without any shortfall.
      most_outside: a box is cut off if more than this share of it is outside the image.
      least_confidence: below this, a box is marked for review.
    """

    usual: tuple[float, ...]
    weights: tuple[float, ...]
    bias: float
    most_outside: float
    least_confidence: float

    def confidence(self, evidence: Float[np.ndarray, "... signs"]) -> Float[np.ndarray, "..."]:
        """The chance that the box is not a miss."""
        return _chance(self.bias + np.minimum(evidence - self.usual, 0) @ self.weights)

    @classmethod
    def fit(
        cls,
        evidence: Float[np.ndarray, "answers signs"],
        is_right: Bool[np.ndarray, " answers"],
        outside: Float[np.ndarray, " boxes"],
    ) -> "Calibration":
        """Fits answers on unseen and made-up images, given the training boxes' `share_outside`.

        Right and wrong answers weigh the same in all. Targets stay a little short of 0 and 1, as
        in Platt's scaling, so that few answers cannot give certainty.
        """
        usual = np.median(evidence[is_right] if is_right.any() else evidence, 0)
        shortfall = np.minimum(evidence - usual, 0)
        scale = np.sqrt((shortfall**2).mean(0)) + 1e-6
        inputs = np.c_[shortfall / scale, np.ones(len(evidence))]
        count = np.where(is_right, is_right.sum(), (~is_right).sum())
        targets = np.where(is_right, count + 1, 1) / (count + 2)

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            odds, penalised = inputs @ weights, np.r_[weights[:-1], 0] * _PENALTY
            loss = (np.logaddexp(0, odds) - targets * odds) @ (1 / count) + penalised @ weights / 2
            return loss, (_chance(odds) - targets) / count @ inputs + penalised

        bounds = [(0, None)] * len(usual) + [(None, None)]
        best = scipy.optimize.minimize(cost, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        most_outside = float(np.quantile(outside, 0.99, method="nearest")) + _CLEARLY_MORE
        right = _chance(inputs @ best)[is_right] if is_right.any() else np.zeros(1)
        least = float(np.clip(np.quantile(right, _REVIEWED), *_LEAST_CONFIDENCE))
        weights = tuple((best[:-1] / scale).tolist())
        return cls(tuple(usual.tolist()), weights, float(best[-1]), most_outside, least)


def share_outside(image: Image, pose: Pose) -> float:
    """The share of a box that lies outside the image."""
    points = (_LATTICE[image.dim] * pose.size) @ pose.rotation.T + pose.center
    return 1 - np.count_nonzero(image.contains(points)) / len(points)


def _chance(log_odds: np.ndarray) -> np.ndarray:
    """SciPy's `expit` takes longer to import than a detection takes."""
    return np.asarray(0.5 + np.tanh(log_odds / 2) / 2)
