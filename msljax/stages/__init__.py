"""Hypothesis spaces, the stage, the search over a tuple of stages, clustering and training."""

from msljax.stages.augmentation import Augmentation
from msljax.stages.boosted import Boosted, train_boosted
from msljax.stages.candidates import Candidates, Evaluation, Evaluator
from msljax.stages.clustering import cluster
from msljax.stages.copies import Variation, raster_copies
from msljax.stages.examples import Lesson, Symmetry, TrainingSet
from msljax.stages.labelling import Samples, Tolerance, draw_samples
from msljax.stages.network import Network
from msljax.stages.sieving import Sieve
from msljax.stages.spaces import FullSpace, Neighbours, Orientations, Positions, Sizes, Space, Steps
from msljax.stages.stage import Stage, run_stage, search, sifted
from msljax.stages.training import Schedule, survivors_of, train_network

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
    "Sieve",
    "Sizes",
    "Space",
    "Stage",
    "Steps",
    "Symmetry",
    "Tolerance",
    "TrainingSet",
    "Variation",
    "cluster",
    "draw_samples",
    "raster_copies",
    "run_stage",
    "search",
    "sifted",
    "survivors_of",
    "train_boosted",
    "train_network",
]
