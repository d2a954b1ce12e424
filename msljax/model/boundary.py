"""From a box to the object's mask and measures, and back to a better box."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Float

from msljax.geometry import Array, Pose, corner_distance
from msljax.geometry.arrays import norm
from msljax.imaging import Unit
from msljax.imaging.grid import unfused
from msljax.imaging.patch_scores import PatchScores, perimeters, probabilities
from msljax.imaging.regions import Region
from msljax.imaging.structures import MM3_PER_ML, Structure, measure_names
from msljax.model.calibration import Calibration
from msljax.model.refinement import Refinement, descriptors
from msljax.stages import LocalStage

_CUT_SHARE = 0.02  # of a structure's cross-section; less on the patch's faces is a stray spot
_USUAL_GAP = 0.02  # of the box's diagonal; the two boxes of a right answer differ by about this


class Segmentation(NamedTuple):
    """One object's mask.

    Attributes:
      mask: its scores are the structures' logits plus the boundary's `offsets`.
      measures: for each structure, those that `measure_names` lists.
      is_cut: whether a structure reaches the patch's edge, and so may go on beyond it.
      is_incomplete: whether it lacks an expected structure, or all.
    """

    mask: PatchScores
    measures: Float[Array, "structures measures"]
    is_cut: Bool[Array, ""]
    is_incomplete: Bool[Array, ""]


class Segmented(NamedTuple):
    """What a boundary gives, in the working frame.

    Attributes:
      segmentation: the mask.
      pose: the box, as read off the mask alone.
      landmarks: the same.
      features: for the confidence, each higher for a right answer: how decided the network is, and
        how well the mask's box agrees with the search's.
    """

    segmentation: Segmentation
    pose: Pose
    landmarks: Float[Array, "landmarks dim"]
    features: Float[Array, " 2"]


@struct.dataclass(eq=False)
class Boundary:
    """The stage that follows the search in a model with masks: a pytree, and a pure function.

    Attributes:
      stage: gives each structure's logit on a patch around the box.
      refinement: reads the box and the landmarks off the mask.
      offsets: keep the masks' sizes free of bias; see `unbiased_offsets`.
      is_expected: for each structure, whether nearly every training mask held it.
      structures: in the order of the stage's outputs.
      spacing: of the patch's points on a small object, in an image of scale 1; see `GridPlan`.
      calibration: gives the confidence from the search's features and `Segmented.features`.
    """

    stage: LocalStage
    refinement: Refinement
    offsets: Float[Array, " structures"]
    is_expected: Bool[Array, " structures"]
    structures: tuple[Structure, ...] = struct.field(pytree_node=False)
    spacing: float = struct.field(pytree_node=False)
    calibration: Calibration = struct.field(pytree_node=False)

    def __call__(self, region: Region, pose: Pose, landmarks: Array, unit: Unit) -> Segmented:
        """Segments the object that the search found at this pose and these landmarks."""
        box, logits = self.stage(region, pose)
        shares = unfused(region.start[None], lambda: probabilities(logits))
        mask = PatchScores.of(box, logits + self._offsets)
        is_empty = mask.bounds[0, 0] > mask.bounds[1, 0]
        is_cut, is_missing = _faults(mask.scores)
        is_incomplete = is_empty | (is_missing & self.is_expected).any()
        segmentation = Segmentation(mask, _measures(mask, shares, unit), is_cut, is_incomplete)

        described = descriptors(self.stage.patch, box, shares, pose)
        own, own_landmarks = jax.tree.map(
            functools.partial(jnp.where, is_empty),
            (pose, landmarks),
            self.refinement.from_mask(described, pose),
        )
        # The Dice coefficient that the network expects of itself, as a log odds.
        certainty = jnp.log(((shares * shares).sum() + 1) / ((shares * (1 - shares)).sum() + 1))
        gap = jnp.where(is_empty, 1, corner_distance(own, pose) / norm(pose.size))
        features = jnp.stack([certainty, -jnp.log(gap + _USUAL_GAP)])
        return Segmented(segmentation, own, own_landmarks, features)

    def probabilities_of(self, found: Segmentation) -> Float[jax.Array, "structures *shape"]:
        """Each structure's, on the patch."""
        return probabilities(found.mask.scores - self._offsets)

    def named_measures(self, measures: Array, unit: Unit) -> dict[str, Array]:
        """A segmentation's measures under the names of the table's columns."""
        names = measure_names(self.structures, len(self.stage.patch.shape), unit)
        return dict(zip(itertools.chain(*names), measures.ravel(), strict=True))

    @property
    def _offsets(self) -> Array:
        return self.offsets.reshape(-1, *(1,) * len(self.stage.patch.shape))


def _measures(mask: PatchScores, shares: jax.Array, unit: Unit) -> jax.Array:
    """A size is the integral of the probability, which counts part of a voxel for a thin wall."""
    sizes = shares.reshape(len(shares), -1).mean(1) * mask.box.size.prod()
    if mask.box.dim == 2:
        return jnp.stack([sizes, perimeters(mask)], 1)
    return sizes[:, None] / (MM3_PER_ML if unit == "mm" else 1)


def _faults(scores: Float[Array, "structures *shape"]) -> tuple[jax.Array, jax.Array]:
    """Whether any structure is cut by the patch's faces, and which ones have no point."""
    axes = tuple(range(1, scores.ndim))

    def count(part: Array) -> jax.Array:
        return jnp.where(part > 0, 1.0, 0).sum(axes)

    ends = [jnp.take(scores, np.array([0, scores.shape[axis] - 1]), axis) for axis in axes]
    points = count(scores)
    sections = points ** (1 - 1 / len(axes))
    return (sum(map(count, ends)) > _CUT_SHARE * sections).any(), points == 0
