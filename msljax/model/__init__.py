"""A trained model as a pytree, and detection as a pure function of it."""

from msljax.model.answer import Answer, share_outside
from msljax.model.boundary import Boundary
from msljax.model.calibration import LARGEST_SCORE, Calibration
from msljax.model.detector import Detector
from msljax.model.doubts import MIRRORED, Doubt, doubt_about
from msljax.model.finding import Found, find
from msljax.model.model import Model, TrainingRecord, check_model
from msljax.model.parts import Part, PartModel
from msljax.model.refinement import Refinement, Regression
from msljax.model.size_range import SizeRange
from msljax.model.template import Template

__all__ = [
    "LARGEST_SCORE",
    "MIRRORED",
    "Answer",
    "Boundary",
    "Calibration",
    "Detector",
    "Doubt",
    "Found",
    "Model",
    "Part",
    "PartModel",
    "Refinement",
    "Regression",
    "SizeRange",
    "Template",
    "TrainingRecord",
    "check_model",
    "doubt_about",
    "find",
    "share_outside",
]
