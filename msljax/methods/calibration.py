"""From what a search saw to the chance that its box is not a miss, for any method.

A search's scores say how its answer compares with the wrong places in images that hold the object.
They can be high on an image that does not. So the box is also compared with a template.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from msljax.features import Intensities, regular_pattern
from msljax.geometry import Array, Pose, rotations
from msljax.geometry.arrays import namespace
from msljax.imaging import Grid, GridPlan, Image
from msljax.imaging.grid import LEVELS
from msljax.stages import Candidates, TrainingSet

_SIDE = {2: 16, 3: 8}
_REACH, _AROUND = 0.47, 1.7  # of the pattern in box sides, and of a wider one against that
_FLAT = 0.01  # of the intensity range
LARGEST_SCORE = 12.0  # log odds beyond this say nothing more
_PENALTY = 0.002  # on the squared weights of standardised evidence
_LEAST_CONFIDENCE, _REVIEWED = (0.7, 0.8), 0.03  # the bar rises while it stops few right answers
_CLEARLY_MORE = 0.1  # of a box's volume
_LATTICE = {dim: regular_pattern(7, np.full(dim, 3 / 7)) for dim in (2, 3)}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Template:
    """The training boxes' mean content, blurred.

    Attributes:
      features: reads the pattern.
      points: a regular pattern inside the box, where nothing remains of an object that is cut away.
      shades: the mean of its standardised samples, of length 1.
      edges: the same for the differences between neighbouring samples.
    """

    features: Intensities = dataclasses.field(metadata={"static": True})
    points: Float[Array, "*lattice dim"]
    shades: Float[Array, " points"]
    edges: Float[Array, " pairs"]

    @classmethod
    def of(cls, data: TrainingSet, plan: GridPlan) -> "Template":
        """The template of a training set, with its symmetry."""
        dim, symmetry = data.pose.dim, data.symmetry
        sizes = np.asarray(data.pose.size) / np.asarray(data.grid.scale)[:, None]
        side = float(f"{np.exp(np.log(sizes).mean()):.3g}")
        level = int(np.clip(np.log2(side / _SIDE[dim] / plan.spacing).round(), 0, LEVELS - 1))
        features, shape = Intensities(level, True, side), (_SIDE[dim],) * dim
        points = regular_pattern(_SIDE[dim], np.full(dim, _REACH))
        seen = np.asarray(jax.jit(features)(data.grid, data.pose, points)).reshape(-1, *shape)
        flips = [[symmetry.mirror]] if symmetry.mirror is not None else []
        if symmetry.undirected:
            flips += [
                np.flatnonzero(t.diagonal() < 0).tolist() for t in rotations.half_turns(dim)[1:]
            ]
        for axes in flips:
            seen = np.concatenate([seen, np.flip(seen, tuple(axis + 1 for axis in axes))])
        means = [_unit(part)[0].mean(0) for part in (seen.reshape(len(seen), -1), _edges(seen))]
        shades, edges = (mean / (np.linalg.norm(mean) + 1e-9) for mean in means)
        return cls(features, points.reshape(*shape, dim), shades, edges)

    def signs(self, grid: Grid, pose: Pose) -> list[Array]:
        """A box's likeness in shades and in edges, and its edges' strength against those around."""
        points = self.points.reshape(-1, pose.dim)
        seen = self.features(grid, pose, jnp.concatenate([points, _AROUND * points]))
        edges, strength = _unit(_edges(seen.reshape(2, *self.points.shape[:-1])))
        likeness = (
            (_unit(seen[: len(points)])[0] * self.shades).sum(),
            (edges[0] * self.edges).sum(),
        )
        return [*likeness, jnp.log(strength[0, 0] / strength[1, 0])]


def evidence_for(
    found: Candidates, grid: Grid, template: Template | None, undirected: bool
) -> Float[jax.Array, " signs"]:
    """Signs of a right answer, each the higher the better.

    They are the stages' mean and last score, and `Template.signs`. For an undirected box its
    elongation counts too, since a round one has no angle.
    """
    scores = jnp.clip(found.history, -LARGEST_SCORE, LARGEST_SCORE)
    signs: list[Array] = [scores.mean(), scores[-1]]
    if template is not None:
        signs += template.signs(grid, found.pose)
        if undirected:
            signs.append(jnp.log(jnp.diff(jnp.sort(jnp.log(found.pose.size))).min() + 0.01))
    return jnp.stack(signs)


def _edges(lattices: Float[Array, "count *lattice"]) -> Float[Array, "count pairs"]:
    xp = namespace(lattices)
    steps = [xp.diff(lattices, axis=axis) for axis in range(1, lattices.ndim)]
    return xp.concatenate([step.reshape(len(step), -1) for step in steps], 1)


def _unit(samples: Array) -> tuple[Array, Array]:
    """Centred samples of a length near 1, and their standard deviation."""
    centred = samples - samples.mean(-1, keepdims=True)
    spread = ((centred * centred).mean(-1, keepdims=True) + _FLAT**2) ** 0.5
    return centred / (spread * samples.shape[-1] ** 0.5), spread


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A logistic model of `evidence_for`. Host only.

    Attributes:
      usual: each sign's median among right answers. More than that earns nothing, so one strong
        sign cannot make up for another that is missing.
      weights: of the shortfalls from `usual`; none is negative.
      bias: the log odds of an answer without any shortfall.
      most_outside: a box is cut off if more than this share of it is outside the image.
      least_confidence: below this, a box is marked for review.
    """

    usual: tuple[float, ...]
    weights: tuple[float, ...]
    bias: float
    most_outside: float
    least_confidence: float

    def confidence(self, evidence: Float[np.ndarray, "... signs"]) -> Float[np.ndarray, "..."]:
        """The chance that the box is not a miss."""
        return special.expit(self.bias + np.minimum(evidence - self.usual, 0) @ self.weights)

    @classmethod
    def fit(
        cls,
        evidence: Float[np.ndarray, "answers signs"],
        is_right: Bool[np.ndarray, " answers"],
        outside: Float[np.ndarray, " boxes"],
    ) -> "Calibration":
        """Fits answers on unseen and made-up images, given the training boxes' `share_outside`.

        Right and wrong answers weigh the same in all. Targets stay a little short of 0 and 1, as
        in Platt's scaling, so that few answers cannot give certainty.
        """
        from scipy import optimize

        usual = np.median(evidence[is_right] if is_right.any() else evidence, 0)
        shortfall = np.minimum(evidence - usual, 0)
        scale = np.sqrt((shortfall**2).mean(0)) + 1e-6
        inputs = np.c_[shortfall / scale, np.ones(len(evidence))]
        count = np.where(is_right, is_right.sum(), (~is_right).sum())
        targets = np.where(is_right, count + 1, 1) / (count + 2)

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            odds, penalised = inputs @ weights, np.r_[weights[:-1], 0] * _PENALTY
            loss = (np.logaddexp(0, odds) - targets * odds) @ (1 / count) + penalised @ weights / 2
            return loss, (special.expit(odds) - targets) / count @ inputs + penalised

        bounds = [(0, None)] * len(usual) + [(None, None)]
        best = optimize.minimize(cost, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        most_outside = float(np.quantile(outside, 0.99, method="nearest")) + _CLEARLY_MORE
        right = special.expit(inputs @ best)[is_right] if is_right.any() else np.zeros(1)
        least = float(np.clip(np.quantile(right, _REVIEWED), *_LEAST_CONFIDENCE))
        weights = tuple((best[:-1] / scale).tolist())
        return cls(tuple(usual.tolist()), weights, float(best[-1]), most_outside, least)


def share_outside(image: Image, pose: Pose) -> float:
    """The share of a box that lies outside the image."""
    points = (_LATTICE[image.dim] * pose.size) @ pose.rotation.T + pose.center
    return 1 - float(image.contains(points).mean())
