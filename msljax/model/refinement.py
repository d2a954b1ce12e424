"""A better box and better landmarks, read off the mask.

Labels usually follow from the outline by some rule, such as the tightest box along a structure's
axis. The rule is unknown, so it is learned: a linear regression maps descriptors of the mask, in
the frame of the present box, to a step. A second round does the same from the box that this gives.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array, Pose, rotations
from msljax.geometry.arrays import matmul, transpose
from msljax.geometry.pose import join_step, parameter_count, split_step
from msljax.stages import Patch

_SHARPNESS = 60.0  # of the soft maximum along a direction, over the patch's longest side
_LEAST_POINTS = 0.5  # a structure with less of the patch is missing
_MOST_DEVIATIONS = 6.0  # a descriptor counts as at most this far from its mean
_PENALTIES = 10.0 ** np.arange(-4, 1.1, 0.5)
_FOLDS = 5
_USUAL_TRUST = 0.7  # the mask's share in a blend, before any held-out case is seen
_PRIOR_CASES = 20  # how many held-out cases that counts as
_ROUND = 0.03  # an outline whose variances differ by less than this share has no clear angle
_NEIGHBOURS = list(itertools.product((-1, 0, 1), repeat=3))
_DIRECTIONS = {
    2: np.array([[np.cos(t), np.sin(t)] for t in np.arange(16) * np.pi / 8]),
    3: np.array([np.divide(d, math.hypot(*d)) for d in _NEIGHBOURS if any(d)]),
}


class Shape(NamedTuple):
    """A found mask.

    Attributes:
      box: the patch's own box.
      weights: from 0 to 1, for each structure and, if there are several, lastly for their union.
    """

    box: Pose
    weights: Float[Array, "parts *shape"]

    @classmethod
    def of(cls, box: Pose, probabilities: Float[Array, "structures *shape"]) -> "Shape":
        """Low probabilities count as 0, since far from the object they would decide its extents."""
        if len(probabilities) > 1:
            probabilities = jnp.concatenate([probabilities, sum(probabilities)[None]])  # type: ignore[index]
        return cls(box, jnp.clip(2 * probabilities - 0.5, 0, 1))


def descriptors(patch: Patch, shape: Shape, pose: Pose) -> Float[jax.Array, " descriptors"]:
    """The mask as seen from a box: each part's moments, and the whole's extents and extreme points.

    Those of a missing structure are NaN.
    """
    turned = matmul(transpose(pose.rotation), shape.box.rotation)
    axes = turned * shape.box.size / pose.size[:, None]  # from the patch's frame to the box's
    origin = pose.to_box(shape.box.center[None])[0]
    mass, mean, covariance = _moments(patch, shape.weights)
    mean = matmul(mean, transpose(axes)) + origin
    covariance = matmul(matmul(axes, covariance), transpose(axes))
    spreads = jnp.log(jnp.diagonal(covariance, axis1=1, axis2=2) + 1e-6) / 2
    volume = jnp.log((mass + 1e-6) * (shape.box.size / pose.size).prod()) / pose.dim
    angles = _principal_angles(covariance * pose.size * pose.size[:, None])
    moments = jnp.concatenate([mean, spreads, volume[:, None], angles], 1)
    moments = jnp.where(mass[:, None] > _LEAST_POINTS, moments, jnp.nan)

    directions = _DIRECTIONS[pose.dim]
    extents, points = _support(patch, shape.weights[-1], matmul(directions, axes))
    extents = extents + (directions * origin).sum(1)
    points = matmul(points, transpose(axes)) + origin
    tilt = rotations.to_vector(turned[:, np.argsort(patch.axes)])  # where a patch lies on slices
    return jnp.concatenate([moments.ravel(), extents, points.ravel(), tilt])


def _moments(patch: Patch, weights: Array) -> tuple[Array, Array, Array]:
    """Each part's mass, centroid and covariance in the patch's frame."""
    sums, unit = jnp.asarray(weights), np.eye(len(patch.shape), dtype=int)
    for line in patch.lines:
        sums = jnp.tensordot(sums, line[:, None] ** np.arange(3), (1, 0), precision="highest")
    mass = sums[(slice(None), *0 * unit[0])]
    mean = sums[(slice(None), *unit)] / (mass[:, None] + 1e-6)
    squares = sums[(slice(None), *(unit[:, None] + unit).T)] / (mass[:, None, None] + 1e-6)
    return mass, mean, squares - mean[:, None] * mean[:, :, None]


def _principal_angles(covariance: Float[Array, "parts dim dim"]) -> jax.Array:
    """In each plane of two box axes, the turn onto the nearest principal axis, and the shear."""
    a, b = np.array(list(itertools.combinations(range(covariance.shape[-1]), 2))).T
    total = covariance[:, a, a] + covariance[:, b, b] + 1e-12
    gap = (covariance[:, a, a] - covariance[:, b, b]) / total
    shear = 2 * covariance[:, a, b] / total
    clarity = (gap**2 + shear**2) / (gap**2 + shear**2 + _ROUND**2)
    angle = jnp.arctan2(shear * jnp.sign(gap), abs(gap) + 1e-9) / 2
    return jnp.concatenate([angle * clarity, shear], 1)


def _support(
    patch: Patch, weights: Array, directions: Float[Array, "directions dim"]
) -> tuple[Array, Array]:
    """How far the mask reaches along each direction, and at which point, both as soft maxima."""
    sharpness = _SHARPNESS / max(patch.size)

    def extents(directions: jax.Array) -> jax.Array:
        # The exponential of a linear function is a product over the axes.
        first, *others = (
            jnp.exp(sharpness * directions[:, axis, None] * line)
            for axis, line in enumerate(patch.lines)
        )
        sums = jnp.tensordot(first, weights, 1, precision="highest")
        for factor in others:
            sums = jnp.einsum("dn,dn...->d...", factor, sums, precision="highest")
        return jnp.log(sums + 1e-30) / sharpness

    values, pull_back = jax.vjp(extents, jnp.asarray(directions))
    return values, pull_back(jnp.ones_like(values))[0]


@struct.dataclass(eq=False)
class Regression:
    """A linear map from standardised descriptors."""

    mean: Float[Array, " descriptors"]
    spread: Float[Array, " descriptors"]
    weights: Float[Array, "descriptors outputs"]
    bias: Float[Array, " outputs"]

    def standardised(self, descriptors: Array) -> Array:
        """An unknown descriptor counts as a usual one."""
        values = ((descriptors - self.mean) / self.spread).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return jnp.nan_to_num(values)

    def __call__(self, descriptors: Float[Array, "*batch descriptors"]) -> Array:
        """The outputs."""
        return (self.standardised(descriptors)[..., None] * self.weights).sum(-2) + self.bias

    @classmethod
    def fit(
        cls,
        descriptors: Float[np.ndarray, "examples descriptors"],
        targets: Float[np.ndarray, "examples outputs"],
        groups: Int[np.ndarray, " examples"],
    ) -> "Regression":
        """Ridge regression on the targets that are finite, cross-validated over the groups."""
        known = np.ma.masked_invalid(descriptors.astype(float))
        mean, spread = known.mean(0).filled(0), known.std(0).filled(0) + 1e-3
        inputs = np.asarray(cls(mean, spread, mean, mean).standardised(descriptors), float)
        weights, bias = np.zeros((inputs.shape[1], targets.shape[1])), np.zeros(targets.shape[1])
        patterns, of_output = np.unique(np.isfinite(targets).T, axis=0, return_inverse=True)
        for number, rows in enumerate(patterns):
            if rows.any():
                own, folds = of_output == number, groups[rows] % _FOLDS
                weights[:, own], bias[own] = _ridge(inputs[rows], targets[rows][:, own], folds)
        return cls(*(own.astype(np.float32) for own in (mean, spread, weights, bias)))


def _ridge(inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The weights and the bias, with the penalty that suits each output."""
    bias = targets.mean(0)

    def weights_by_penalty(rows: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(inputs[rows].T @ inputs[rows])
        along = vectors.T @ (inputs[rows].T @ (targets[rows] - bias))
        penalties = _PENALTIES[:, None, None] * max(rows.sum(), 1)
        return vectors @ (along / (values[:, None] + penalties))

    errors = sum(
        abs(inputs[is_own] @ weights_by_penalty(~is_own) + bias - targets[is_own]).sum(1)
        for is_own in (folds == fold for fold in range(_FOLDS))
    )
    return weights_by_penalty(folds >= 0)[np.argmin(errors, 0), :, range(len(bias))].T, bias


@struct.dataclass(eq=False)
class Refinement:
    """The rounds of regression, and how far their answer is trusted beside the search's.

    Attributes:
      rounds: each gives a step, and then the landmarks in the frame of the box that it was given.
      step_trust: for each pose parameter, the share of the way from the search's box to the mask's.
      landmark_trust: the same for each landmark.
    """

    rounds: tuple[Regression, ...]
    step_trust: Float[Array, " parameters"]
    landmark_trust: Float[Array, " landmarks"]

    def from_mask(self, patch: Patch, shape: Shape, pose: Pose) -> tuple[Pose, Array]:
        """The box and the landmarks by the mask alone, beginning at a box near the object."""
        for regression in self.rounds:
            pose, landmarks = _applied(regression(descriptors(patch, shape, pose)), pose)
        return pose, landmarks

    def blended(self, search: tuple[Pose, Array], mask: tuple[Pose, Array]) -> tuple[Pose, Array]:
        """The box and the landmarks between the search's and the mask's."""
        pose = search[0].moved(self.step_trust * search[0].step_to(mask[0]))
        return pose, search[1] + self.landmark_trust[:, None] * (mask[1] - search[1])

    def with_trust(
        self, search: tuple[Pose, Array], mask: tuple[Pose, Array], truth: tuple[Pose, Array]
    ) -> "Refinement":
        """The refinement whose blend best fits these held-out answers and their labels.

        The centre, the rotation and the size each get one weight, and so does each landmark.
        """
        dim = search[0].dim
        offered, wanted = search[0].step_to(mask[0]), search[0].step_to(truth[0])
        parts = zip(split_step(offered, dim), split_step(wanted, dim), strict=True)
        steps = join_step(dim, *itertools.starmap(_trust, parts))
        moves = (np.swapaxes(own[1] - search[1], 0, 1) for own in (mask, truth))
        landmarks = np.array(list(map(_trust, *moves)))
        return Refinement(self.rounds, steps.astype(np.float32), landmarks.astype(np.float32))


def _trust(offered: Float[Array, "cases n"], wanted: Float[Array, "cases n"]) -> float:
    """The least-squares factor on `offered`, drawn towards the usual one if there are few cases."""
    is_known = np.isfinite(wanted).all(1)
    offered, wanted = offered[is_known], wanted[is_known]
    fitted = np.clip((offered * wanted).sum() / ((offered * offered).sum() + 1e-12), 0, 1.2)
    mean = (len(offered) * fitted + _PRIOR_CASES * _USUAL_TRUST) / (len(offered) + _PRIOR_CASES)
    return min(float(mean), 1.0)


def _applied(outputs: Array, pose: Pose) -> tuple[Pose, Array]:
    count = parameter_count(pose.dim)
    in_box = outputs[..., count:].reshape(*outputs.shape[:-1], -1, pose.dim)
    return pose.moved(outputs[..., :count]), pose.from_box(in_box)


def fit_rounds(
    describe: Callable[[Pose], np.ndarray],
    start: Pose,
    truth: Pose,
    landmarks: Float[np.ndarray, "examples landmarks dim"],
    groups: Int[np.ndarray, " examples"],
    count: int = 2,
) -> tuple[Regression, ...]:
    """Fits each round at the boxes that the one before gives.

    Args:
      describe: the `descriptors` of each example's mask, as seen from a box for each.
      start: the boxes that steered the examples' patches.
      truth: their labels.
      landmarks: the same, NaN where there is none.
      groups: examples of one group are never divided in cross-validation.
      count: how many rounds.
    """
    rounds, pose = [], start
    for _ in range(count):
        seen, in_box = describe(pose), pose.to_box(landmarks).reshape(len(groups), -1)
        rounds.append(Regression.fit(seen, np.c_[pose.step_to(truth), in_box], groups))
        pose = _applied(np.asarray(rounds[-1](seen)), pose)[0]
    return tuple(rounds)
