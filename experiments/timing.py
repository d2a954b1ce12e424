"""Timing detection within one process."""

import statistics
import timeit
from collections.abc import Sequence

import msljax


def detect_ms(model: msljax.Model, images: Sequence[msljax.Image]) -> float:
    """The median time of a warm `msljax.detect` over the images, with any mask on its grid."""

    def detect(image: msljax.Image) -> object:
        mask = msljax.detect(model, image).mask
        return mask and mask.voxels

    detect(images[0])
    return 1e3 * statistics.median(timeit.timeit(lambda i=i: detect(i), number=1) for i in images)
