"""Images, the working grid and interpolation."""

from msljax.imaging.cropping import crop, resample
from msljax.imaging.grid import Grid, concatenate, sample
from msljax.imaging.grid_plan import GridPlan
from msljax.imaging.image import Image, Spacing, Unit
from msljax.imaging.preparation import prepare, work_origin
from msljax.imaging.raster import RasterPlan, rasterised
from msljax.imaging.structures import Structure

__all__ = [
    "Grid",
    "GridPlan",
    "Image",
    "RasterPlan",
    "Spacing",
    "Structure",
    "Unit",
    "concatenate",
    "crop",
    "prepare",
    "rasterised",
    "resample",
    "sample",
    "work_origin",
]
