"""Timing detection within one process."""

import statistics
import timeit
from collections.abc import Sequence

import msljax


def detect_ms(model: msljax.Model, images: Sequence[msljax.Image]) -> float:
    """The median time of a warm `msljax.detect` over the images."""
    msljax.detect(model, images[0])
    times = [timeit.timeit(lambda i=image: msljax.detect(model, i), number=1) for image in images]
    return 1e3 * statistics.median(times)
