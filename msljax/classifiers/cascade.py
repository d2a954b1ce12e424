"""The negative-filtering cascade (2015 paper, section 3.2), for any classifier. Host only."""

from collections.abc import Callable, Generator, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

C = TypeVar("C")
P = TypeVar("P")

_ROUNDING = 1e-3  # A score differs by less than this between batches and between backends.


class Cascade(NamedTuple, Generic[C]):
    """Classifiers, the least score that passes each, and the samples that passed all."""

    classifiers: list[C]
    thresholds: list[float]
    survivors: Int[np.ndarray, " survivors"]


def train_cascade(
    train: Callable[[np.ndarray], Generator[P, None, C]],
    score: Callable[[C, np.ndarray], Float[np.ndarray, " samples"]],
    is_positive: Bool[np.ndarray, " samples"],
    *,
    most: int,
    least_cut: float = 0.1,
) -> Generator[P, None, Cascade[C]]:
    """Adds classifiers until the remaining samples are balanced, or their number stops falling.

    Each threshold is the highest that passes every positive and at least half as many negatives,
    which the next classifier needs to learn from.

    Args:
      train: trains a classifier on the samples with these numbers. What it yields is passed on.
      score: gives a classifier's scores for the samples with these numbers.
      is_positive: each sample's class.
      most: the greatest number of classifiers.
      least_cut: the cascade ends after a classifier that rejects less than this share of the
        negatives.
    """
    cascade: Cascade[C] = Cascade([], [], np.arange(len(is_positive)))
    while len(cascade.thresholds) < most:
        positive = is_positive[cascade.survivors]
        if (negatives := (~positive).sum()) <= positive.sum():
            break
        classifier = yield from train(cascade.survivors)
        scores = score(classifier, cascade.survivors)
        threshold = float(scores[positive].min()) - _ROUNDING
        threshold = min(threshold, float(np.sort(scores[~positive])[-max(positive.sum() // 2, 1)]))
        passes = scores >= threshold
        cascade = Cascade(
            [*cascade.classifiers, classifier],
            [*cascade.thresholds, threshold],
            cascade.survivors[passes],
        )
        if (~passes).sum() < least_cut * negatives:
            break
    return cascade


def balanced_batches(
    rng: np.random.Generator, is_positive: Bool[np.ndarray, " samples"], size: int
) -> Iterator[Int[np.ndarray, " size"]]:
    """Yields batches of sample numbers in which positives and negatives alternate.

    The positives are drawn in epochs, and the negatives at random with replacement.
    """
    positives, negatives = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
    waiting = positives[:0]
    while True:
        while len(waiting) < size // 2:
            waiting = np.concatenate([waiting, rng.permutation(positives)])
        now, waiting = np.split(waiting, [size // 2])
        yield np.stack([now, rng.choice(negatives, len(now))], 1).ravel()
