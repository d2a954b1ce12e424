"""Selecting the best of the whole object's candidates by the support that all detectors give it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from msljax.geometry import Array, Pose, corner_distance
from msljax.rankboost.boosting import Ranker, rank_boost
from msljax.rankboost.features import ranking_features
from msljax.stages import Candidates


def train_aggregation(
    boxes: Candidates,
    parts: Sequence[Candidates],
    part_centers: Float[Array, "parts dim"],
    truth: Pose,
    *,
    rounds: int = 25,
) -> Ranker:
    """Learns to rank each image's boxes by their vertex distance to its true box.

    Candidates and truth have a leading axis of images. The detectors must not have been trained
    on these: on their own images they hardly fail, and there would be nothing to learn.
    """
    features = jax.lax.map(
        lambda one: ranking_features(one[0], one[1], part_centers), (boxes, tuple(parts))
    )
    relevance = jnp.where(boxes.valid, -corner_distance(boxes.pose, truth[:, None]), jnp.nan)
    ranker: Ranker = rank_boost(features, relevance, rounds=rounds)
    return ranker


def best_box(
    ranker: Ranker,
    boxes: Candidates,
    parts: Sequence[Candidates],
    part_centers: Float[Array, "parts dim"],
) -> Int[jax.Array, ""]:
    """The number of the box that ranks first in one image."""
    ranks = ranker(ranking_features(boxes, parts, part_centers))
    return jnp.where(boxes.valid, ranks, -jnp.inf).argmax()
