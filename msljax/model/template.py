"""The confidence features of a box, for any method; `Calibration` weighs them.

A search's scores say how its answer compares with the wrong places in images that hold the object.
They can be high on an image that does not. So the box is also compared with an intensity template.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.features import Intensities, regular_pattern
from msljax.geometry import Array, Pose, mean_side, rotations
from msljax.geometry.arrays import namespace
from msljax.imaging import Grid, GridPlan
from msljax.imaging.grid import LEVELS
from msljax.model.calibration import LARGEST_SCORE
from msljax.stages import Candidates

if TYPE_CHECKING:
    from msljax.stages import TrainingSet

_SIDE = {2: 16, 3: 8}
_REACH = 0.47  # from the box's centre to the pattern's edge, in box sides, so just inside the box
_AROUND = 1.7  # the pattern is enlarged by this factor to sample the box's surroundings too
_FLAT = 0.01  # of the intensity range


@struct.dataclass(eq=False)
class Template:
    """The training boxes' mean content, blurred.

    Attributes:
      features: reads the pattern.
      points: a regular pattern inside the box, where nothing remains of an object that is cut away.
      intensities: the mean of the boxes' standardised intensities, scaled to length 1.
      gradients: the mean of the standardised differences between neighbouring samples, scaled
        to length 1.
    """

    features: Intensities = struct.field(pytree_node=False)
    points: Float[Array, "*lattice dim"]
    intensities: Float[Array, " points"]
    gradients: Float[Array, " pairs"]

    @classmethod
    def of(cls, data: "TrainingSet", plan: GridPlan) -> "Template":
        """The template of a training set, with its symmetry."""
        dim, symmetry = data.pose.dim, data.symmetry
        sizes = np.asarray(data.pose.size) / np.asarray(data.grid.scale)[:, None]
        side = mean_side(sizes)
        level = int(np.clip(np.log2(side / _SIDE[dim] / plan.spacing).round(), 0, LEVELS - 1))
        features, shape = Intensities(level, True, side), (_SIDE[dim],) * dim
        points = regular_pattern(_SIDE[dim], np.full(dim, _REACH))
        samples = np.asarray(jax.jit(features)(data.grid, data.pose, points)).reshape(-1, *shape)
        flips = [[symmetry.mirror]] if symmetry.mirror is not None else []
        if symmetry.undirected:
            flips += [
                np.flatnonzero(t.diagonal() < 0).tolist() for t in rotations.half_turns(dim)[1:]
            ]
        for axes in flips:
            samples = np.concatenate([samples, np.flip(samples, tuple(axis + 1 for axis in axes))])
        means = [
            _unit(part)[0].mean(0)
            for part in (samples.reshape(len(samples), -1), _gradients(samples))
        ]
        intensities, gradients = (mean / (np.linalg.norm(mean) + 1e-9) for mean in means)
        return cls(features, points.reshape(*shape, dim), intensities, gradients)

    def compare(self, grid: Grid, pose: Pose) -> list[Array]:
        """The correlation of the box's intensities and of its gradients with the template's.

        A third feature is the log ratio of the gradients' strength in the box to that around it.
        """
        points = self.points.reshape(-1, pose.dim)
        samples = self.features(grid, pose, jnp.concatenate([points, _AROUND * points]))
        gradients, strength = _unit(_gradients(samples.reshape(2, *self.points.shape[:-1])))
        correlations = (
            (_unit(samples[: len(points)])[0] * self.intensities).sum(),
            (gradients[0] * self.gradients).sum(),
        )
        return [*correlations, jnp.log(strength[0, 0] / strength[1, 0])]


def confidence_features(
    found: Candidates, grid: Grid, template: Template | None, undirected: bool
) -> Float[jax.Array, " features"]:
    """Features that are each higher for a right answer.

    They are the stages' mean and last score, and `Template.compare`. For an undirected box its
    elongation counts too, since a round one has no angle.
    """
    scores = jnp.clip(found.history, -LARGEST_SCORE, LARGEST_SCORE)
    features: list[Array] = [scores.mean(), scores[-1]]
    if template is not None:
        features += template.compare(grid, found.pose)
        if undirected:
            features.append(jnp.log(jnp.diff(jnp.sort(jnp.log(found.pose.size))).min() + 0.01))
    return jnp.stack(features)


def _gradients(lattices: Float[Array, "count *lattice"]) -> Float[Array, "count pairs"]:
    xp = namespace(lattices)
    steps = [xp.diff(lattices, axis=axis) for axis in range(1, lattices.ndim)]
    return xp.concatenate([step.reshape(len(step), -1) for step in steps], 1)


def _unit(samples: Array) -> tuple[Array, Array]:
    """Centred samples of a length near 1, and their standard deviation."""
    centred = samples - samples.mean(-1, keepdims=True)
    spread = ((centred * centred).mean(-1, keepdims=True) + _FLAT**2) ** 0.5
    return centred / (spread * samples.shape[-1] ** 0.5), spread
