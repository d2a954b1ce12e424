"""Axes for unlabelled shapes that agree across a set. Host only.

Principal axes have no sign, and near-equal ones swap or lie anywhere. So each shape is offered
many frames, and takes the one in which it looks most like the set's mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from msljax.geometry import rotations

_NEAR_EQUAL = 1.35  # principal standard deviations within this ratio do not decide their axes
_TURNS = np.radians(np.arange(10, 90, 10))
_BINS = {2: 12, 3: 7}
_REACH = 2.2  # of the histogram, in standard deviations
_ASPECT_WEIGHT, _LANDMARK_WEIGHT = 0.3, 1.0  # against a histogram of length 1
_TURN_COST = 0.1  # of leaving the principal axes, in usual misfits
_PRIOR_WEIGHT, _PRIOR_WIDTH, _PRIOR_FLOOR = 0.5, np.radians(25), 0.02
_TEMPLATE_SHAPES, _STARTS, _ROUNDS = 200, 8, 6
_ELSEWHERE = np.radians(45)
_CLEAR_LEADS = 0.5, 0.1  # over any other frame, in all and by shape alone, in usual misfits
_POOR_FIT = 5.0


class Shape(NamedTuple):
    """An object as points that fill it evenly.

    Attributes:
      points: a thousand or so.
      landmarks: NaN where they are missing.
      aim: the direction of its x axis, if that is known.
      normal: the line that its z axis must lie on, if any. An aim is at right angles to it.
    """

    points: Float[np.ndarray, "points dim"]
    landmarks: Float[np.ndarray, "landmarks dim"]
    aim: Float[np.ndarray, " dim"] | None = None
    normal: Float[np.ndarray, " dim"] | None = None


class _Options(NamedTuple):
    frames: Float[np.ndarray, "options dim dim"]
    looks: Float[np.ndarray, "options features"]
    is_turned: Bool[np.ndarray, " options"]


def agreeing_axes(
    shapes: Sequence[Shape],
) -> tuple[Float[np.ndarray, "shapes dim dim"], Bool[np.ndarray, " shapes"]]:
    """A rotation for each shape, and whether it is doubtful.

    Landmarks count for more than the outline. Where both leave a choice open, the orientations
    that are common in the set decide. Without aims, x is the long axis in 2D, and in 3D the axes
    are named after the world axes that they usually lie nearest to.
    """
    picks = np.unique(np.linspace(0, len(shapes) - 1, _TEMPLATE_SHAPES).astype(int))
    some = [_options(shapes[number]) for number in picks]
    starts = [some[n].looks[0] for n in np.linspace(0, len(some) - 1, _STARTS).astype(int)]
    mean, usual, common = min((_template(some, start) for start in starts), key=lambda t: t[1])

    frames, doubts = [], []
    for options in map(_options, shapes):
        misfit = _misfits(options, mean) / usual
        cost = _costs(options, misfit, common)
        frames.append(options.frames[best := cost.argmin()])
        is_rival = rotations.angle_between(options.frames, frames[-1]) > _ELSEWHERE
        leads = [own[is_rival].min(initial=np.inf) - own[best] for own in (cost, misfit)]
        doubts.append(np.less(leads, _CLEAR_LEADS).any() or misfit[best] > _POOR_FIT)
    return np.array(frames) @ _naming(shapes, np.array(frames)), np.array(doubts)


def _options(shape: Shape) -> _Options:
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

    turns = [np.zeros((1, rotations.freedom(dim)))]
    for first in np.flatnonzero(variances[:-1] < _NEAR_EQUAL**2 * variances[1:]):
        turns.append(np.outer(_TURNS, [1] if dim == 2 else np.eye(3)[2 - 2 * first]))
    bases = axes @ rotations.from_vector(np.concatenate(turns))
    looks = [_looks(centred @ base, (shape.landmarks - center) @ base, names) for base in bases]
    frames = (bases[:, None] @ names).reshape(-1, dim, dim)
    return _Options(frames, np.concatenate(looks), np.arange(len(frames)) >= len(names))


def _looks(points: np.ndarray, landmarks: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Under each naming of the axes: a smooth histogram, the proportions and the landmarks."""
    dim, spread = points.shape[1], points.std(0) + 1e-6
    line, width = np.linspace(-_REACH, _REACH, _BINS[dim], retstep=True)
    near = np.exp(-(((points / spread).T[..., None] - line) ** 2) / (0.6 * width**2))
    outer = (
        near[0] if dim == 2 else (near[0][:, :, None] * near[1][:, None]).reshape(len(points), -1)
    )
    histogram = (outer.T @ near[-1]).reshape((len(line),) * dim)
    histogram /= np.linalg.norm(histogram)
    aspect, looks = np.log(spread) - np.log(spread).mean(), []
    for name in names:
        own = np.flip(
            histogram.transpose(abs(name).argmax(0)), tuple(np.flatnonzero(name.sum(0) < 0))
        )
        places = landmarks @ name / np.linalg.norm(spread)
        looks.append(
            np.r_[
                own.ravel(), _ASPECT_WEIGHT * aspect @ abs(name), _LANDMARK_WEIGHT * places.ravel()
            ]
        )
    return np.array(looks, np.float32)


def _misfits(options: _Options, mean: np.ndarray) -> np.ndarray:
    return np.asarray(np.nansum((options.looks - mean) ** 2, 1))


def _costs(options: _Options, misfit: np.ndarray, common: np.ndarray | None) -> np.ndarray:
    cost = misfit + _TURN_COST * options.is_turned
    if common is not None:
        dim = common.shape[-1]
        traces = options.frames.reshape(len(cost), -1) @ common.reshape(len(common), -1).T
        density = np.exp((traces - dim) / (2 * _PRIOR_WIDTH**2)).mean(1)
        cost -= _PRIOR_WEIGHT * np.log(density + _PRIOR_FLOOR)
    return np.asarray(cost)


def _template(some: list[_Options], mean: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The mean look, the usual misfit from it, and the frames chosen, starting from one look."""
    usual, common = 1.0, None
    for number in range(_ROUNDS):
        misfits = [_misfits(options, mean) for options in some]
        usual = max(float(np.median([misfit.min() for misfit in misfits])), 1e-4)
        prior = common if number >= _ROUNDS // 2 else None  # shapes alone speak first
        best = [_costs(o, m / usual, prior).argmin() for o, m in zip(some, misfits, strict=True)]
        common = np.array([options.frames[n] for options, n in zip(some, best, strict=True)])
        looks = np.array([options.looks[n] for options, n in zip(some, best, strict=True)])
        mean = np.ma.masked_invalid(looks).mean(0).filled(np.nan)
    assert common is not None
    return mean, usual, common


def _naming(shapes: Sequence[Shape], frames: np.ndarray) -> np.ndarray:
    """The one relabelling for the whole set."""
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
