"""A trained model as a pytree, and detection as a pure function of it."""

from msljax.model.calibration import LARGEST_SCORE, Calibration
from msljax.model.detector import Detector
from msljax.model.doubts import MIRRORED, Doubt, doubt_about, share_outside
from msljax.model.model import Model
from msljax.model.parts import Part, PartModel
from msljax.model.size_range import SizeRange
from msljax.model.template import Template

__all__ = [
    "LARGEST_SCORE",
    "MIRRORED",
    "Calibration",
    "Detector",
    "Doubt",
    "Model",
    "Part",
    "PartModel",
    "SizeRange",
    "Template",
    "doubt_about",
    "share_outside",
]
