"""Images, cases, the working grid and interpolation."""

from msljax.imaging.case import Case, Detection
from msljax.imaging.grid import Grid, concatenate, sample
from msljax.imaging.image import Image, Spacing, Unit
from msljax.imaging.preparation import GridPlan, prepare, work_origin

__all__ = [
    "Case",
    "Detection",
    "Grid",
    "GridPlan",
    "Image",
    "Spacing",
    "Unit",
    "concatenate",
    "prepare",
    "sample",
    "work_origin",
]
