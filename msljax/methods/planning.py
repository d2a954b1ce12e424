"""Plans made from the training set: resolution, intensities, and what to search."""

import numpy as np
from jaxtyping import Float

from msljax.geometry import Pose, rotations
from msljax.imaging import GridPlan
from msljax.methods.fingerprint import Fingerprint
from msljax.stages import Candidates

_AIR_HU = -800  # This is darker than any tissue.
# The scale follows the field of view only if that leaves less than this share of the sizes' spread.
_ZOOM_EVIDENCE = 0.8
_ZOOM_MARGIN = 1.2  # An image's scale may lie this factor beyond the training boxes' range.
_SIZE_MARGIN = 0.1  # New cases exceed the training range of the log mean side by about this much.
_SIMILAR_SIZE = 0.12  # The bandwidth with which the density of the log mean side is estimated.
_MAX_RARITY = 5.0  # A case of a rare size is drawn at most this many times as often as a usual one.
_ROTATION_MARGIN = 1.5  # Orientation errors are at most this many times the training boxes' spread.
_ROTATION_SAMPLES = 4000
_MAX_ROTATION_BLUR = np.radians(15)


def is_calibrated(fingerprint: Fingerprint) -> bool:
    """Whether the images look like CT in Hounsfield units: nearly all hold air, below tissue."""
    has_air = [g.darkest < _AIR_HU and g.near_object[1] < 20 * -_AIR_HU for g in fingerprint.images]
    return bool(np.mean(has_air) > 0.8)


def plan_grid(fingerprint: Fingerprint, voxels_per_side: float, calibrated: bool) -> GridPlan:
    """A resolution that follows the object's size, and an intensity normalisation.

    Where the operator zooms to fit the object, as in ultrasound, the field of view tells much of
    its size. The plan then follows the field of view.
    """
    side = np.log(fingerprint.pose.size).mean(1)
    view = np.array([np.log(g.field_of_view).mean() for g in fingerprint.images])
    centred = view - view.mean()
    exponent = float(np.clip(centred @ side / max(centred @ centred, 1e-9), 0, 1))
    if (side - exponent * view).std() >= _ZOOM_EVIDENCE * side.std():
        exponent = 0.0
    scales = np.exp(side - side.mean())
    window = None
    if calibrated:
        ranges = np.array([g.near_object for g in fingerprint.images])
        low, high = np.nanquantile(ranges[:, 0], 0.1), np.nanmedian(ranges[:, 1])
        window = float(low), float(max(high, low + 1e-3))
    return GridPlan(
        spacing=float(np.exp(side.mean()) / voxels_per_side),
        window=window,
        field_of_view=float(np.exp(view.mean())),
        zoom_exponent=exponent,
        scale_range=(float(scales.min() / _ZOOM_MARGIN), float(scales.max() * _ZOOM_MARGIN)),
    )


def sizes_at_unit_scale(fingerprint: Fingerprint, plan: GridPlan) -> Float[np.ndarray, "cases dim"]:
    """The box sizes, each divided by the scale that its image's field of view predicts."""
    scales = np.array([plan.scale(g.field_of_view) for g in fingerprint.images])
    return np.asarray(fingerprint.pose.size) / scales[:, None]


def start_candidates(
    fingerprint: Fingerprint, plan: GridPlan, factors: Float[np.ndarray, " n"] | None = None
) -> Candidates:
    """The mean training box at the origin, once for each factor on its size.

    A search starts from these. They supply the parameters that its first stages do not estimate.
    """
    factors = np.ones(1) if factors is None else factors
    size = np.exp(np.log(sizes_at_unit_scale(fingerprint, plan)).mean(0))
    rotation = np.stack([rotations.mean(np.asarray(fingerprint.pose.rotation))] * len(factors))
    center = np.zeros((len(factors), fingerprint.dim))
    return Candidates.from_poses(Pose(center, rotation, factors[:, None] * size))


def size_factors(sizes: Float[np.ndarray, "cases dim"], ratio: float) -> Float[np.ndarray, " n"]:
    """Multiples of the mean size, about `ratio` apart, that span the training sizes."""
    side = np.log(sizes).mean(1)
    low, high = np.quantile(side - side.mean(), [0.005, 0.995])
    count = max(1, round((high - low) / np.log(ratio)))
    low, high = low - _SIZE_MARGIN, high + _SIZE_MARGIN
    return np.exp(low + (high - low) * (np.arange(count) + 0.5) / count)


def rarity_weights(sizes: Float[np.ndarray, "cases dim"]) -> Float[np.ndarray, " cases"]:
    """Sampling probabilities that favour cases of a rare size, which often look unusual too."""
    side = np.log(sizes).mean(1)
    others = np.quantile(side, np.linspace(0, 1, min(len(side), 500)))
    density = np.exp(-(((side[:, None] - others) / _SIMILAR_SIZE) ** 2) / 2).mean(1)
    weights = np.minimum(np.median(density) / density, _MAX_RARITY)
    return np.asarray(weights / weights.sum())


def rotation_spread(fingerprint: Fingerprint) -> Float[np.ndarray, " freedom"]:
    """The RMS angle of the boxes from their mean orientation about each box axis, in radians."""
    if fingerprint.any_rotation:
        return np.full(rotations.freedom(fingerprint.dim), np.pi)
    orientations = np.asarray(fingerprint.pose.rotation)
    return np.sqrt(
        (rotations.to_vector(rotations.mean(orientations).T @ orientations) ** 2).mean(0)
    )


def rotation_limit(fingerprint: Fingerprint) -> Float[np.ndarray, " freedom"]:
    """The largest orientation error to train for about each box axis, in radians.

    It is 0 for an axis about which the training boxes never rotate.
    """
    return _ROTATION_MARGIN * rotation_spread(fingerprint)


def likely_rotations(fingerprint: Fingerprint) -> Float[np.ndarray, "samples dim dim"]:
    """Samples of the orientations that the object may have in new images.

    They are the training boxes' with some jitter, or all orientations with `any_rotation`.
    """
    # The samples only describe a region of rotations, so they do not depend on the training seed.
    rng, dim = np.random.default_rng(0), fingerprint.dim
    if fingerprint.any_rotation:
        if dim == 2:
            return np.asarray(rotations.from_vector(np.radians(np.arange(360.0))[:, None]))
        return np.asarray(rotations.from_quaternion(rng.normal(size=(_ROTATION_SAMPLES, 4))))
    orientations = np.asarray(fingerprint.pose.rotation)
    orientations = orientations[
        np.arange(max(_ROTATION_SAMPLES, len(orientations))) % len(orientations)
    ]
    blur = np.minimum(rotation_spread(fingerprint), _MAX_ROTATION_BLUR)
    return orientations @ rotations.from_vector(
        rng.uniform(-blur, blur, (len(orientations), len(blur)))
    )


def plan_rotations(
    likely: Float[np.ndarray, "samples dim dim"], radius: float, most: int
) -> tuple[Float[np.ndarray, "orientations dim dim"], float]:
    """At most `most` rotations that cover the likely ones, and the radius that this needed."""
    while (
        len(orientations := rotations.cover(likely, min(radius, np.pi))) > most and radius < np.pi
    ):
        radius *= 1.1
    return orientations[:most], radius
