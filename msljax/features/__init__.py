"""Feature functions: a batch of poses to their samples."""

from msljax.features.haar import Haar, haar_features, haar_kernels, haar_pool
from msljax.features.pattern import Features, Intensities, regular_pattern
from msljax.features.steerable import Steerable, steerable_pool

__all__ = [
    "Features",
    "Haar",
    "Intensities",
    "Steerable",
    "haar_features",
    "haar_kernels",
    "haar_pool",
    "regular_pattern",
    "steerable_pool",
]
