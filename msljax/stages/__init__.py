"""Hypothesis spaces, the stage, the search over a tuple of stages, clustering and training."""

from msljax.stages.augmentation import Augmentation
from msljax.stages.boosted import Boosted, train_boosted
from msljax.stages.candidates import Candidates, Evaluation, Evaluator
from msljax.stages.classification import balanced_examples, scores_of
from msljax.stages.clustering import cluster
from msljax.stages.copies import raster_copies
from msljax.stages.examples import Lesson, Shards, Symmetry, TrainingSet
from msljax.stages.labelling import Samples, Tolerance, draw_samples
from msljax.stages.looks import search_until_sure
from msljax.stages.network import Network
from msljax.stages.sieving import Sieve
from msljax.stages.spaces import FullSpace, Neighbours, Orientations, Positions, Sizes, Space, Steps
from msljax.stages.stage import Stage, run_stage, search, sifted
from msljax.stages.training import Schedule, fit_network, survivors_of, train_network
from msljax.stages.variation import Variation

__all__ = [
    "Augmentation",
    "Boosted",
    "Candidates",
    "Evaluation",
    "Evaluator",
    "FullSpace",
    "Lesson",
    "Neighbours",
    "Network",
    "Orientations",
    "Positions",
    "Samples",
    "Schedule",
    "Shards",
    "Sieve",
    "Sizes",
    "Space",
    "Stage",
    "Steps",
    "Symmetry",
    "Tolerance",
    "TrainingSet",
    "Variation",
    "balanced_examples",
    "cluster",
    "draw_samples",
    "fit_network",
    "raster_copies",
    "run_stage",
    "scores_of",
    "search",
    "search_until_sure",
    "sifted",
    "survivors_of",
    "train_boosted",
    "train_network",
]
