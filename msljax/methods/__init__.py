"""The methods: recipes that plan stages from a training set and train them."""

from msljax.methods.auto.recipe import Auto
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.papers.fsl import Fsl
from msljax.methods.papers.msdl import Msdl
from msljax.methods.papers.msl import Msl
from msljax.methods.recipe import Recipe
from msljax.model import Detector, PartModel
from msljax.progress import Progress

__all__ = [
    "Auto",
    "Detector",
    "Fingerprint",
    "Fsl",
    "Msdl",
    "Msl",
    "PartModel",
    "Progress",
    "Recipe",
]
