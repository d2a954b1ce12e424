"""Recipes, and the model that one produces."""

from msljax.confidence import Calibration
from msljax.methods.auto import Auto
from msljax.methods.detector import Detector
from msljax.methods.evidence import Template
from msljax.methods.fsl import Fsl
from msljax.methods.model import Model
from msljax.methods.msdl import Msdl
from msljax.methods.msl import Msl
from msljax.methods.parts import Part, PartModel
from msljax.methods.recipe import Recipe
from msljax.methods.survey import Survey
from msljax.progress import Progress

__all__ = [
    "Auto",
    "Calibration",
    "Detector",
    "Fsl",
    "Model",
    "Msdl",
    "Msl",
    "Part",
    "PartModel",
    "Progress",
    "Recipe",
    "Survey",
    "Template",
]
