"""Classifiers: samples to scores, and to corrections of the pose."""

from msljax.classifiers.networks import LocalPatches, Predictor, SparseMLP, Votes, standardised
from msljax.classifiers.sparsity import (
    Variables,
    compacted,
    kept_points,
    masked,
    prune_points,
    with_masks,
)

__all__ = [
    "LocalPatches",
    "Predictor",
    "SparseMLP",
    "Variables",
    "Votes",
    "compacted",
    "kept_points",
    "masked",
    "prune_points",
    "standardised",
    "with_masks",
]
