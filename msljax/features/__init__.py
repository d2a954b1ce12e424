"""Feature functions: a batch of poses to their samples."""

from msljax.features.pattern import Features, Intensities, regular_pattern

__all__ = ["Features", "Intensities", "regular_pattern"]
