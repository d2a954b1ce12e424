"""Ranking-based multi-detector aggregation (2009 paper, section 6). It sees only candidates."""

from msljax.rankboost.aggregation import best_box, train_aggregation
from msljax.rankboost.boosting import Ranker, rank_boost, ranking_loss
from msljax.rankboost.features import ranking_features, relations

__all__ = [
    "Ranker",
    "best_box",
    "rank_boost",
    "ranking_features",
    "ranking_loss",
    "relations",
    "train_aggregation",
]
