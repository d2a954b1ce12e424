"""The chance that a box is right, and the likely cause where it may not be."""

from msljax.confidence.calibration import LARGEST_SCORE, Calibration
from msljax.confidence.doubts import MIRRORED, Doubt, doubt_about, share_outside
from msljax.confidence.size_range import SizeRange

__all__ = [
    "LARGEST_SCORE",
    "MIRRORED",
    "Calibration",
    "Doubt",
    "SizeRange",
    "doubt_about",
    "share_outside",
]
