"""Hypothesis spaces, the stage, the search over a tuple of stages, clustering and training."""

from msljax.stages.boosted import Boosted, train_boosted
from msljax.stages.candidates import Candidates, Evaluation, Evaluator
from msljax.stages.clustering import cluster
from msljax.stages.learning.augmentation import Augmentation
from msljax.stages.learning.classification import balanced_examples, scores_of
from msljax.stages.learning.examples import ExampleSampling, Shards, Symmetry, TrainingSet
from msljax.stages.learning.optimisation import Schedule, fit_network, survivors_of, train_network
from msljax.stages.learning.pose_augmentation import PoseAugmentation
from msljax.stages.learning.raster_copies import raster_copies
from msljax.stages.learning.samples import Samples, Tolerance, draw_samples
from msljax.stages.looks import search_until_sure
from msljax.stages.network import Network
from msljax.stages.sieves import Sieve
from msljax.stages.spaces import FullSpace, Neighbours, Orientations, Positions, Sizes, Space, Steps
from msljax.stages.stage import Stage, run_stage, search, sifted

__all__ = [
    "Augmentation",
    "Boosted",
    "Candidates",
    "Evaluation",
    "Evaluator",
    "ExampleSampling",
    "FullSpace",
    "Neighbours",
    "Network",
    "Orientations",
    "PoseAugmentation",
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
