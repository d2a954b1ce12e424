"""Choosing axes for unlabelled shapes so that they agree across a set. Host only.

Principal axes have no sign, and those of nearly equal variance swap or point anywhere. So each
shape has many candidate frames, with a *descriptor* of the shape in each. It takes the frame whose
descriptor is nearest to the set's mean. That squared distance is the frame's *misfit*.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from msljax.geometry import rotations

# If two principal standard deviations are within this ratio, frames that are rotated in their plane
# by the trial angles are candidates too.
_NEAR_EQUAL = 1.35
_TRIAL_ANGLES = np.radians(np.arange(10, 90, 10))

# A descriptor's histogram has this many bins along each axis and reaches this many standard
# deviations. It has unit length, and the proportions and landmarks are weighted against that.
_BINS, _REACH = {2: 12, 3: 7}, 2.2
_ASPECT_WEIGHT, _LANDMARK_WEIGHT = 0.3, 1.0

# Costs are in units of the set's median misfit. A frame pays for leaving the principal axes, and
# for being rare under a kernel density estimate of the set's orientations.
_ROTATION_COST = 0.1
_PRIOR_WEIGHT, _PRIOR_WIDTH, _PRIOR_FLOOR = 0.5, np.radians(25), 0.02

# The mean descriptor is fitted to this many shapes, from several starts, in this many rounds.
_TEMPLATE_SHAPES, _STARTS, _ROUNDS = 200, 8, 6

# A frame is doubtful if its misfit exceeds `_POOR_FIT`, or if it leads a frame more than
# `_RIVAL_ANGLE` away by less than `_CLEAR_LEADS`, in total cost or in misfit alone.
_RIVAL_ANGLE = np.radians(45)
_CLEAR_LEADS = 0.5, 0.1
_POOR_FIT = 5.0


class Shape(NamedTuple):
    """An object as points that fill it evenly.

    Attributes:
      points: about a thousand points inside the object.
      landmarks: their positions, NaN where they are missing.
      aim: the direction of its x axis, if that is known.
      normal: the line that its z axis must lie on, if any. `aim` is perpendicular to it.
    """

    points: Float[np.ndarray, "points dim"]
    landmarks: Float[np.ndarray, "landmarks dim"]
    aim: Float[np.ndarray, " dim"] | None = None
    normal: Float[np.ndarray, " dim"] | None = None


class _Frames(NamedTuple):
    frames: Float[np.ndarray, "options dim dim"]
    descriptors: Float[np.ndarray, "options features"]
    is_rotated: Bool[np.ndarray, " options"]


def agreeing_axes(
    shapes: Sequence[Shape],
) -> tuple[Float[np.ndarray, "shapes dim dim"], Bool[np.ndarray, " shapes"]]:
    """A rotation for each shape, and whether it is doubtful.

    Landmarks count for more than the outline. Where both leave a choice open, the orientations
    that are common in the set decide. Without aims, x is the long axis in 2D, and in 3D the axes
    are named after the world axes that they usually lie nearest to.
    """
    picks = np.unique(np.linspace(0, len(shapes) - 1, _TEMPLATE_SHAPES).astype(int))
    some = [_candidate_frames(shapes[number]) for number in picks]
    starts = [some[n].descriptors[0] for n in np.linspace(0, len(some) - 1, _STARTS).astype(int)]
    mean, usual, common = min((_template(some, start) for start in starts), key=lambda t: t[1])

    frames, doubts = [], []
    for options in map(_candidate_frames, shapes):
        misfit = _misfits(options, mean) / usual
        cost = _costs(options, misfit, common)
        frames.append(options.frames[best := cost.argmin()])
        is_rival = rotations.angle_between(options.frames, frames[-1]) > _RIVAL_ANGLE
        leads = [own[is_rival].min(initial=np.inf) - own[best] for own in (cost, misfit)]
        doubts.append(np.less(leads, _CLEAR_LEADS).any() or misfit[best] > _POOR_FIT)
    return np.array(frames) @ _naming(shapes, np.array(frames)), np.array(doubts)


def _candidate_frames(shape: Shape) -> _Frames:
    centred = shape.points - (center := shape.points.mean(0))
    dim, covariance = len(center), np.cov(centred.T, bias=True) + 1e-9 * np.eye(len(center))
    names = rotations.axis_relabellings(dim)
    if shape.aim is not None:  # makes the aim the first principal axis, and leaves the others be
        across = np.eye(dim) - np.outer(shape.aim, shape.aim)
        covariance = across @ covariance @ across + 9 * covariance.trace() * (np.eye(dim) - across)
    if shape.normal is not None:  # makes the normal the last principal axis in the same way
        across = np.eye(dim) - np.outer(shape.normal, shape.normal)
        covariance = across @ covariance @ across - covariance.trace() * (np.eye(dim) - across)
        names = names[names[:, 2, 2] != 0]
    variances, axes = (part[..., ::-1].copy() for part in np.linalg.eigh(covariance))
    if shape.aim is not None:
        axes[:, 0], names = shape.aim, names[names[:, 0, 0] == 1]
    axes[:, -1] *= np.sign(np.linalg.det(axes))

    vectors = [np.zeros((1, rotations.freedom(dim)))]
    for first in np.flatnonzero(variances[:-1] < _NEAR_EQUAL**2 * variances[1:]):
        vectors.append(np.outer(_TRIAL_ANGLES, [1] if dim == 2 else np.eye(3)[2 - 2 * first]))
    bases = axes @ rotations.from_vector(np.concatenate(vectors))
    descriptors = [
        _descriptors(centred @ base, (shape.landmarks - center) @ base, names) for base in bases
    ]
    frames = (bases[:, None] @ names).reshape(-1, dim, dim)
    return _Frames(frames, np.concatenate(descriptors), np.arange(len(frames)) >= len(names))


def _descriptors(points: np.ndarray, landmarks: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each naming of the axes, a smooth histogram, the log proportions and the landmarks."""
    dim, spread = points.shape[1], points.std(0) + 1e-6
    line, width = np.linspace(-_REACH, _REACH, _BINS[dim], retstep=True)
    near = np.exp(-(((points / spread).T[..., None] - line) ** 2) / (0.6 * width**2))
    outer = (
        near[0] if dim == 2 else (near[0][:, :, None] * near[1][:, None]).reshape(len(points), -1)
    )
    histogram = (outer.T @ near[-1]).reshape((len(line),) * dim)
    histogram /= np.linalg.norm(histogram)
    aspect, descriptors = np.log(spread) - np.log(spread).mean(), []
    for name in names:
        own = np.flip(
            histogram.transpose(abs(name).argmax(0)), tuple(np.flatnonzero(name.sum(0) < 0))
        )
        in_frame = landmarks @ name / np.linalg.norm(spread)
        descriptors.append(
            np.r_[
                own.ravel(),
                _ASPECT_WEIGHT * aspect @ abs(name),
                _LANDMARK_WEIGHT * in_frame.ravel(),
            ]
        )
    return np.array(descriptors, np.float32)


def _misfits(options: _Frames, mean: np.ndarray) -> np.ndarray:
    return np.asarray(np.nansum((options.descriptors - mean) ** 2, 1))


def _costs(options: _Frames, misfit: np.ndarray, common: np.ndarray | None) -> np.ndarray:
    cost = misfit + _ROTATION_COST * options.is_rotated
    if common is not None:
        dim = common.shape[-1]
        traces = options.frames.reshape(len(cost), -1) @ common.reshape(len(common), -1).T
        density = np.exp((traces - dim) / (2 * _PRIOR_WIDTH**2)).mean(1)
        cost -= _PRIOR_WEIGHT * np.log(density + _PRIOR_FLOOR)
    return np.asarray(cost)


def _template(some: list[_Frames], mean: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Alternates between choosing frames and averaging their descriptors, starting from `mean`.

    It returns the mean descriptor, the median misfit from it, and the chosen frames.
    """
    usual, common = 1.0, None
    for number in range(_ROUNDS):
        misfits = [_misfits(options, mean) for options in some]
        usual = max(float(np.median([misfit.min() for misfit in misfits])), 1e-4)
        # The orientations count only once the descriptors alone have settled the frames.
        prior = common if number >= _ROUNDS // 2 else None
        best = [_costs(o, m / usual, prior).argmin() for o, m in zip(some, misfits, strict=True)]
        common = np.array([options.frames[n] for options, n in zip(some, best, strict=True)])
        descriptors = np.array(
            [options.descriptors[n] for options, n in zip(some, best, strict=True)]
        )
        mean = np.ma.masked_invalid(descriptors).mean(0).filled(np.nan)
    assert common is not None
    return mean, usual, common


def _naming(shapes: Sequence[Shape], frames: np.ndarray) -> np.ndarray:
    """The renaming of the axes that is applied to the whole set; see `agreeing_axes`."""
    names = rotations.axis_relabellings(frames.shape[-1])
    if shapes[0].normal is not None:  # z points along the world axis that it is nearest to
        usual = frames[:, :, 2].mean(0)
        names = names[names[:, 2, 2] == np.copysign(1, usual[abs(usual).argmax()])]
    if shapes[0].aim is not None:
        names = names[names[:, 0, 0] == 1]
    elif frames.shape[-1] == 2:
        spreads = np.mean(
            [np.log((s.points @ f).std(0) + 1e-6) for s, f in zip(shapes, frames, strict=True)], 0
        )
        names = names[names[:, spreads.argmax(), 0] != 0]
    return np.asarray(names[np.trace(frames.mean(0) @ names, axis1=1, axis2=2).argmax()])
