"""Recipes, and the model that one produces."""

from msljax.methods.auto import Auto
from msljax.methods.model import Detector, Model
from msljax.methods.recipe import Progress, Recipe
from msljax.methods.survey import Survey

__all__ = ["Auto", "Detector", "Model", "Progress", "Recipe", "Survey"]
