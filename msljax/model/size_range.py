"""The sizes and fields of view of the training set, and how far an answer lies outside them.

A search follows an object to twice or half its size, and fits its box to a stack that has lost half
of its slices. Its scores stay high, so only the measurements show that something is wrong.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from msljax.geometry import Array
from msljax.geometry.arrays import namespace

_TAIL = 0.02  # of the training boxes at each end do not set the range: they may be wrong labels
_MARGIN = 3.0  # in standard errors of the mean, so a range from few cases is widened most
_LEAST_SPREAD = 0.05  # labels may all have one size, but found boxes vary by about this much
_LOG_SIZE_PER_LOG_ODDS = 0.04  # a side that is 4% beyond the range divides the odds by e
_SPACING_PRIOR = 2.0  # the log odds against a wrong spacing, where the field of view is unusual
_ONE_SIDE_ALONE = 0.7  # a side is short by itself if the others fall short by less than this share


@dataclasses.dataclass(frozen=True)
class SizeRange:
    """Natural logarithms of lengths in the training set.

    The *measurements* of a box are its log sides, followed by its proportions: each log side minus
    their mean. The sides of an undirected box are sorted first.

    Attributes:
      low: the least usual value of each measurement.
      high: the greatest.
      median: of each log side.
      spread: the standard deviation of the mean log side.
      field_of_view: the least, the median and the greatest mean log side of the images.
      undirected: whether the sides are sorted.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    median: tuple[float, ...]
    spread: float
    field_of_view: tuple[float, ...]
    undirected: bool

    @classmethod
    def fit(
        cls,
        sizes: Float[np.ndarray, "cases dim"],
        fields_of_view: Float[np.ndarray, "cases dim"],
        undirected: bool,
    ) -> "SizeRange":
        """The range of the training boxes and their images."""
        values, dim = _measurements(sizes, undirected), sizes.shape[1]
        margin = _MARGIN * np.maximum(values.std(0), _LEAST_SPREAD) / np.sqrt(len(values))
        low, median, high = np.quantile(values, [_TAIL, 0.5, 1 - _TAIL], axis=0)
        views = np.quantile(np.log(fields_of_view).mean(1), [_TAIL, 0.5, 1 - _TAIL])
        return cls(
            tuple((low - margin).tolist()),
            tuple((high + margin).tolist()),
            tuple(median[:dim].tolist()),
            max(float(values[:, :dim].mean(1).std()), _LEAST_SPREAD),
            tuple(views.tolist()),
            undirected,
        )

    def penalty(
        self, size: Float[Array, "*batch dim"], field_of_view: Float[Array, "*batch dim"]
    ) -> Float[Array, "*batch"]:
        """What a box of this size, in an image of this field of view, loses in log odds.

        It loses by how far a measurement is outside the range. An unusual field of view alone costs
        nothing, since a scan may be cropped or show the whole body. It counts if the box is off by
        a like factor, because a wrong spacing would explain both.
        """
        xp = namespace(size, field_of_view)
        values = _measurements(size, self.undirected)
        beyond = xp.maximum(np.array(self.low) - values, values - np.array(self.high)).max(-1)

        zoom = self.unusual_zoom(field_of_view)
        side = xp.log(size).mean(-1) - sum(self.median) / len(self.median)
        log_likelihood_ratio = (side**2 - (side - zoom) ** 2) / (2 * self.spread**2)
        worst = xp.maximum(beyond / _LOG_SIZE_PER_LOG_ODDS, log_likelihood_ratio - _SPACING_PRIOR)
        return xp.maximum(worst, 0)

    def unusual_zoom(self, field_of_view: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
        """The log of a field of view over the usual one, or 0 if it is within the range."""
        xp, (least, usual, most) = namespace(field_of_view), self.field_of_view
        view = xp.log(field_of_view).mean(-1)
        is_unusual = (view < least - _LEAST_SPREAD) | (view > most + _LEAST_SPREAD)
        return xp.where(is_unusual, view - usual, 0)

    def ratios(self, size: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " dim"]:
        """Each side over its usual length."""
        ranks = size.argsort().argsort() if self.undirected else np.arange(len(size))
        return size / np.exp(self.median)[ranks]

    def short_axis(self, size: Float[np.ndarray, " dim"]) -> int | None:
        """The axis along which the box is much shorter than usual, if there is only one."""
        shortfalls = -np.log(self.ratios(size))
        *_, second, worst = np.sort(abs(shortfalls))
        axis = int(shortfalls.argmax())
        return axis if shortfalls[axis] == worst and second < _ONE_SIDE_ALONE * worst else None


def _measurements(size: Float[Array, "*batch dim"], undirected: bool) -> Array:
    xp = namespace(size)
    sides = xp.log(xp.sort(size, axis=-1) if undirected else size)
    return xp.concatenate([sides, sides - sides.mean(-1, keepdims=True)], -1)
