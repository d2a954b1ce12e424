"""Classifiers: samples to scores, and to corrections of the pose."""

from msljax.classifiers.adaboost import Stumps, adaboost
from msljax.classifiers.networks import LocalPatches, Predictor, SparseMLP, Votes, standardised
from msljax.classifiers.sparsity import (
    Variables,
    compacted,
    kept_points,
    masked,
    prune_points,
    with_masks,
)
from msljax.classifiers.tree import Growth, Tree, grow_tree

__all__ = [
    "Growth",
    "LocalPatches",
    "Predictor",
    "SparseMLP",
    "Stumps",
    "Tree",
    "Variables",
    "Votes",
    "adaboost",
    "compacted",
    "grow_tree",
    "kept_points",
    "masked",
    "prune_points",
    "standardised",
    "with_masks",
]
