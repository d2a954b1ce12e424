"""Classifiers: samples to scores, and to corrections of the pose."""

from msljax.classifiers.adaboost import Stumps, adaboost
from msljax.classifiers.cascade import Cascade, balanced_batches, train_cascade
from msljax.classifiers.networks import LocalPatches, Predictor, SparseMLP, Votes, standardised
from msljax.classifiers.sparsity import (
    Variables,
    compacted,
    kept_points,
    masked,
    masked_step,
    prune_filters,
    prune_points,
    pruning_counts,
    threshold_sparsity,
    with_masks,
)
from msljax.classifiers.tree import Growth, Tree, grow_tree

__all__ = [
    "Cascade",
    "Growth",
    "LocalPatches",
    "Predictor",
    "SparseMLP",
    "Stumps",
    "Tree",
    "Variables",
    "Votes",
    "adaboost",
    "balanced_batches",
    "compacted",
    "grow_tree",
    "kept_points",
    "masked",
    "masked_step",
    "prune_filters",
    "prune_points",
    "pruning_counts",
    "standardised",
    "threshold_sparsity",
    "train_cascade",
    "with_masks",
]
