"""From the confidence features of an answer to the chance that its box is not a miss."""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Bool, Float

from msljax.geometry import Array
from msljax.geometry.arrays import namespace
from msljax.model.size_range import SizeRange

LARGEST_SCORE = 12.0
"""Log odds beyond this say nothing more."""

_PENALTY = 0.002  # on the squared weights of standardised features
_LEAST_CONFIDENCE, _REVIEWED = (0.7, 0.8), 0.03  # the bar rises while it stops few right answers
_CLEARLY_MORE = 0.1  # of a box's volume


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A logistic model of `msljax.model.template.confidence_features`.

    Attributes:
      usual: each feature's median among right answers. More than that earns nothing, so one strong
        feature cannot make up for another that is missing.
      weights: of the shortfalls from `usual`; none is negative.
      bias: the log odds of an answer without any shortfall.
      most_outside: a box is cut off if more than this share of it is outside the image.
      least_confidence: below this, a box is marked for review.
      most_confidence: multiplies every confidence. It is below 1 only for a model whose held-out
        answers looked right and were too often wrong for any to be `ok`.
      size_range: lowers the log odds of a box of an unusual size. Formats 1 to 3 have none.
    """

    usual: tuple[float, ...]
    weights: tuple[float, ...]
    bias: float
    most_outside: float
    least_confidence: float
    most_confidence: float = 1.0
    size_range: SizeRange | None = None

    @classmethod
    def none(cls) -> "Calibration":
        """Stands in while a model is being trained. It gives every answer a confidence of ½."""
        return cls((0.0,), (0.0,), 0.0, 1.0, 1.0)

    def log_odds(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch"]:
        """That the box is not a miss, judged by its appearance alone."""
        shortfall = namespace(features).minimum(features - np.array(self.usual), 0)
        return self.bias + (shortfall * np.array(self.weights)).sum(-1)

    def confidence(
        self,
        features: Float[Array, "*batch features"],
        size: Float[Array, "*batch dim"],
        field_of_view: Float[Array, "*batch dim"],
    ) -> Float[Array, "*batch"]:
        """The chance that the box is not a miss, judged by its appearance and its size."""
        log_odds = self.log_odds(features)
        if self.size_range:
            log_odds = log_odds - self.size_range.penalty(size, field_of_view)
        return self.most_confidence * sigmoid(log_odds)

    @classmethod
    def fit(
        cls,
        features: Float[np.ndarray, "answers features"],
        is_right: Bool[np.ndarray, " answers"],
        has_object: Bool[np.ndarray, " answers"],
        outside: Float[np.ndarray, " boxes"],
        size_range: SizeRange | None = None,
    ) -> "Calibration":
        """Fits answers on held-out images and on synthetic negatives made from them.

        Right and wrong answers weigh the same in all. Targets stay a little short of 0 and 1, as
        in Platt's scaling, so that few answers cannot give certainty.

        Args:
          features: each answer's confidence features.
          is_right: whether it is not a miss.
          has_object: false for a synthetic negative.
          outside: the `share_outside` of each training box.
          size_range: of the training boxes.
        """
        usual = np.median(features[is_right] if is_right.any() else features, 0)
        shortfall = np.minimum(features - usual, 0)
        scale = np.sqrt((shortfall**2).mean(0)) + 1e-6
        inputs = np.c_[shortfall / scale, np.ones(len(features))]
        count = np.where(is_right, is_right.sum(), (~is_right).sum())
        targets = np.where(is_right, count + 1, 1) / (count + 2)

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            odds, penalised = inputs @ weights, np.r_[weights[:-1], 0] * _PENALTY
            loss = (np.logaddexp(0, odds) - targets * odds) @ (1 / count) + penalised @ weights / 2
            return loss, (sigmoid(odds) - targets) / count @ inputs + penalised

        bounds = [(0, None)] * len(usual) + [(None, None)]
        best = scipy.optimize.minimize(cost, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        most_outside = float(np.quantile(outside, 0.99, method="nearest")) + _CLEARLY_MORE
        chances = sigmoid(inputs @ best)
        right = chances[is_right] if is_right.any() else np.zeros(1)
        least = float(np.clip(np.quantile(right, _REVIEWED), *_LEAST_CONFIDENCE))

        # Synthetic negatives are easy to reject and outnumber the real misses, so the fit can be
        # sure of answers that are mostly wrong. The precision on real images bounds it.
        accepted = is_right[has_object & (chances >= least)]
        precision = float(accepted.mean()) if accepted.size else 1.0
        most = precision if precision < least else 1.0
        weights, bias = tuple((best[:-1] / scale).tolist()), float(best[-1])
        return cls(tuple(usual.tolist()), weights, bias, most_outside, least, most, size_range)


def sigmoid(log_odds: Array) -> Array:
    """SciPy's `expit` takes longer to import than a detection takes."""
    chance: Array = 0.5 + namespace(log_odds).tanh(log_odds / 2) / 2
    return chance
