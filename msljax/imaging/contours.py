"""Contours in a plane, and the perimeter of a region of pixels. Host only."""

import contourpy
import numpy as np
import scipy
from jaxtyping import Bool, Float

# A Gaussian's σ along a contour, in vertices. It spans the steps of the pixel staircase, and takes
# at most this share of a short contour, which would otherwise collapse.
_SMOOTHING, _MOST_SMOOTHED = 3.0, 1 / 24


def contours(values: Float[np.ndarray, "x y"], level: float) -> list[Float[np.ndarray, "points 2"]]:
    """The closed lines at a positive level by marching squares, in array indices.

    The outside counts as 0, and each line ends on its first point.
    """
    generator = contourpy.contour_generator(z=np.pad(values, 1).T, line_type="Separate")
    return [np.asarray(line) - 1 for line in generator.lines(level)]


def perimeter(inside: Bool[np.ndarray, "x y"], axes: Float[np.ndarray, "2 2"]) -> float:
    """The length of a region's boundary with its holes. `axes` holds the pixel steps as columns.

    Marching squares on a binary mask gives a staircase that is about 5% too long. So each contour
    is smoothed, and what that takes from its curves is smoothed and added back (Tukey's twicing).
    """
    length = 0.0
    for line in contours(inside.astype(float), 0.5):
        points = line[:-1] @ axes.T
        sigma = min(_SMOOTHING, _MOST_SMOOTHED * len(points))
        smooth = scipy.ndimage.gaussian_filter1d(points, sigma, axis=0, mode="wrap")
        smooth += scipy.ndimage.gaussian_filter1d(points - smooth, sigma, axis=0, mode="wrap")
        length += float(np.linalg.norm(smooth - np.roll(smooth, 1, axis=0), axis=1).sum())
    return length
