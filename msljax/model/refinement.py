"""A better box and better landmarks, read off the mask.

Labels usually follow from the outline by some rule, such as the tightest box along a structure's
axis. The rule is unknown, so it is learned: a linear regression maps descriptors of the mask, in
the frame of the search's box, to a step and to the landmarks.
"""

import functools
import itertools
import math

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
_LEAST_GROUPS = 5  # a landmark that fewer label beside a mask is left to the search
_USUAL_TRUST = 0.7  # the mask's share in a blend, before any held-out case is seen
_TRUST_SPREAD = 0.2  # its standard deviation
_NOISE_SHARE = 0.7  # of the search's squared error, which no blend removes
_ROUND = 0.03  # an outline whose variances differ by less than this share has no clear angle
_NEIGHBOURS = list(itertools.product((-1, 0, 1), repeat=3))
_DIRECTIONS = {
    2: np.array([[np.cos(t), np.sin(t)] for t in np.arange(16) * np.pi / 8]),
    3: np.array([np.divide(d, math.hypot(*d)) for d in _NEIGHBOURS if any(d)]),
}


def descriptors(
    patch: Patch, box: Pose, probabilities: Float[Array, "structures *shape"], pose: Pose
) -> Float[jax.Array, " descriptors"]:
    """The mask on a patch with this `box`, as seen from `pose`.

    They are the moments of each structure and of their union, NaN for one that is missing, and the
    union's extents and extreme points.
    """
    if len(probabilities) > 1:
        probabilities = jnp.concatenate(
            [probabilities, functools.reduce(jnp.add, probabilities)[None]]
        )
    # Low probabilities count as 0, since far from the object they would decide its extents.
    weights = jnp.clip(2 * probabilities - 0.5, 0, 1)
    turned = matmul(transpose(pose.rotation), box.rotation)
    axes = turned * box.size / pose.size[:, None]  # from the patch's frame to the box's
    origin = pose.to_box(box.center[None])[0]
    mass, mean, covariance = _moments(patch, weights)
    mean = matmul(mean, transpose(axes)) + origin
    covariance = matmul(matmul(axes, covariance), transpose(axes))
    spreads = jnp.log(jnp.diagonal(covariance, axis1=1, axis2=2) + 1e-6) / 2
    volume = jnp.log((mass + 1e-6) * (box.size / pose.size).prod()) / pose.dim
    angles = _principal_angles(covariance * pose.size * pose.size[:, None])
    moments = jnp.concatenate([mean, spreads, volume[:, None], angles], 1)
    moments = jnp.where(mass[:, None] > _LEAST_POINTS, moments, jnp.nan)

    directions = _DIRECTIONS[pose.dim]
    extents, points = _support(patch, weights[-1], matmul(directions, axes))
    extents = extents + (directions * origin).sum(1)
    points = matmul(points, transpose(axes)) + origin
    tilt = rotations.to_vector(turned[:, np.argsort(patch.axes)])  # where a patch lies on slices
    return jnp.concatenate([moments.ravel(), extents, points.ravel(), tilt])


def _moments(patch: Patch, weights: Array) -> tuple[Array, Array, Array]:
    """Each part's mass, centroid and covariance in the patch's frame."""
    sums, unit = jnp.asarray(weights), np.eye(len(patch.shape), dtype=int)
    for line in patch.lines:
        sums = jnp.tensordot(sums, line[:, None] ** np.arange(3), (1, 0), precision="highest")
    # Now sums[part, i, j, k] = Σ weight · xⁱ yʲ zᵏ, and `unit` holds the exponents of x, y and z.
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

    # The gradient of a soft maximum is the mean of the points, weighted as in that maximum.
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
    """The regression, and how far its answer is trusted beside the search's.

    Attributes:
      regression: gives a step, and then the landmarks in the frame of the search's box.
      step_trust: for each pose parameter, the share of the way from the search's box to the mask's.
      landmark_trust: the same for each landmark.
    """

    regression: Regression
    step_trust: Float[Array, " parameters"]
    landmark_trust: Float[Array, " landmarks"]

    @classmethod
    def fit(
        cls,
        descriptors: Float[np.ndarray, "examples descriptors"],
        start: Pose,
        truth: tuple[Pose, Array],
        groups: Int[np.ndarray, " examples"],
    ) -> "Refinement":
        """A refinement that trusts the mask as far as is usual.

        Args:
          descriptors: of each example's mask.
          start: the boxes that those were seen from.
          truth: the labelled boxes and landmarks, NaN where there is none.
          groups: the examples of one group are never divided in cross-validation.
        """
        steps, in_box = start.step_to(truth[0]), start.to_box(truth[1])
        targets = np.c_[steps, in_box.reshape(len(groups), -1)]
        labelled = [len({*groups[own]}) for own in np.isfinite(np.sum(in_box, -1)).T]
        is_learned = np.ones(steps.shape[1]), np.array(labelled) >= _LEAST_GROUPS
        trust = ((_USUAL_TRUST * own).astype(np.float32) for own in is_learned)
        return cls(Regression.fit(descriptors, targets, groups), *trust)

    def from_mask(
        self, descriptors: Float[Array, " descriptors"], pose: Pose
    ) -> tuple[Pose, Array]:
        """The box and the landmarks by the mask alone, which was described as seen from `pose`."""
        step, in_box = jnp.split(self.regression(descriptors), [parameter_count(pose.dim)])
        return pose.moved(step), pose.from_box(in_box.reshape(-1, pose.dim))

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
        priors = [_USUAL_TRUST] * 3
        parts = zip(priors, split_step(offered, dim), split_step(wanted, dim), strict=True)
        steps = join_step(dim, *itertools.starmap(_trust, parts))
        moves = (np.swapaxes(own[1] - search[1], 0, 1) for own in (mask, truth))
        landmarks = np.array(list(map(_trust, self.landmark_trust.tolist(), *moves)))
        return Refinement(self.regression, steps.astype(np.float32), landmarks.astype(np.float32))


def _trust(
    prior: float, offered: Float[Array, "cases n"], wanted: Float[Array, "cases n"]
) -> float:
    """The least-squares factor on `offered`, combined with a prior by their variances."""
    is_known = np.isfinite(wanted).all(1)
    offered, wanted = offered[is_known], wanted[is_known]
    if not (prior and wanted.any()):
        return prior
    # The search's own error stands for the noise, since few cases would understate the residual.
    weight = _NOISE_SHARE * (wanted * wanted).mean() / _TRUST_SPREAD**2
    mean = ((offered * wanted).sum() + weight * prior) / ((offered * offered).sum() + weight)
    return float(np.clip(mean, 0, 1))
