"""Hypothesis spaces, the stage, the search over a tuple of stages, clustering and training."""

from msljax.stages.augmentation import Augmentation
from msljax.stages.candidates import Candidates, Evaluation
from msljax.stages.clustering import cluster
from msljax.stages.examples import Lesson, Symmetry, TrainingSet
from msljax.stages.network import Network
from msljax.stages.spaces import Orientations, Positions, Space, Steps
from msljax.stages.stage import Evaluator, Stage, run_stage, search
from msljax.stages.training import Schedule, survivors_of, train_network

__all__ = [
    "Augmentation",
    "Candidates",
    "Evaluation",
    "Evaluator",
    "Lesson",
    "Network",
    "Orientations",
    "Positions",
    "Schedule",
    "Space",
    "Stage",
    "Steps",
    "Symmetry",
    "TrainingSet",
    "cluster",
    "run_stage",
    "search",
    "survivors_of",
    "train_network",
]
