"""Poses, rotations and error measures, in NumPy or JAX, for 2D and 3D alike."""

from msljax.geometry import ellipse, rotations
from msljax.geometry.arrays import Array
from msljax.geometry.axis_naming import AxisNaming
from msljax.geometry.measures import MISS_SHARE, corner_distance, mean_side, relabelled_like
from msljax.geometry.overlap import overlap
from msljax.geometry.pose import Pose, join_step, mirror_signs, parameter_count, split_step, stack

__all__ = [
    "MISS_SHARE",
    "Array",
    "AxisNaming",
    "Pose",
    "corner_distance",
    "ellipse",
    "join_step",
    "mean_side",
    "mirror_signs",
    "overlap",
    "parameter_count",
    "relabelled_like",
    "rotations",
    "split_step",
    "stack",
]
