"""From a box to the object's mask and measures, and back to a better box."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Float

from msljax.geometry import Array, Pose, corner_distance
from msljax.geometry.arrays import norm
from msljax.imaging import Image, Unit
from msljax.imaging.grid import unfused
from msljax.imaging.patch_scores import PatchScores, perimeters, probabilities
from msljax.imaging.regions import Frame, Region, frame_of
from msljax.imaging.structures import Structure
from msljax.model.calibration import Calibration
from msljax.model.refinement import Refinement, descriptors
from msljax.stages import LocalStage

_CUBIC_MM_IN_ML = 1000
_CUT_SHARE = 0.02  # of a cross-section of the object; less on the patch's faces is a stray spot
_USUAL_GAP = 0.02  # of the box's diagonal; the two boxes of a right answer differ by about this


class Segmentation(NamedTuple):
    """One object's mask.

    Attributes:
      mask: its scores are the structures' logits plus the boundary's `offsets`.
      measures: for each structure, those that `measure_names` lists.
      is_cut: whether a structure reaches the patch's edge, and so may go on beyond it.
    """

    mask: PatchScores
    measures: Float[Array, "structures measures"]
    is_cut: Bool[Array, ""]

    @property
    def is_empty(self) -> Bool[Array, ""]:
        """Whether no point belongs to any structure."""
        return self.mask.bounds[0, 0] > self.mask.bounds[1, 0]


class Outlined(NamedTuple):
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
      structures: in the order of the stage's outputs.
      step: the usual distance between the patch's points, in an image of scale 1; see `GridPlan`.
      calibration: gives the confidence from the search's features and `Outlined.features`.
    """

    stage: LocalStage
    refinement: Refinement
    offsets: Float[Array, " structures"]
    structures: tuple[Structure, ...] = struct.field(pytree_node=False)
    step: float = struct.field(pytree_node=False)
    calibration: Calibration = struct.field(pytree_node=False)

    def frame(self, image: Image, scale: float) -> Frame:
        """How an image of this scale is binned before its patch is read."""
        return frame_of(image.voxels.shape, image.affine, self.step * scale)

    def __call__(self, region: Region, pose: Pose, landmarks: Array, unit: Unit) -> Outlined:
        """Outlines the object that the search found at this pose and these landmarks."""
        box, logits = self.stage(region, pose)
        scores = logits + self.offsets.reshape(-1, *(1,) * pose.dim)
        chances = unfused(region.start[None], lambda: probabilities(logits))
        mask = PatchScores.of(box, scores)
        segmentation = Segmentation(mask, _measures(mask, chances, unit), _is_cut(scores))
        from_mask = self.refinement.from_mask(
            descriptors(self.stage.patch, box, chances, pose), pose
        )
        if_empty = functools.partial(jnp.where, segmentation.is_empty)
        own, own_landmarks = jax.tree.map(if_empty, (pose, landmarks), from_mask)
        # The Dice coefficient that the network expects of itself, as a log odds.
        doubt = (chances * (1 - chances)).sum()
        certainty = jnp.log(((chances * chances).sum() + 1) / (doubt + 1))
        gap = jnp.where(segmentation.is_empty, 1, corner_distance(own, pose) / norm(pose.size))
        features = jnp.stack([certainty, -jnp.log(gap + _USUAL_GAP)])
        return Outlined(segmentation, own, own_landmarks, features)


def _measures(mask: PatchScores, chances: jax.Array, unit: Unit) -> jax.Array:
    """A size is the integral of the probability, which counts part of a voxel for a thin wall."""
    sizes = chances.reshape(len(chances), -1).mean(1) * mask.box.size.prod()
    if mask.box.dim == 2:
        return jnp.stack([sizes, perimeters(mask)], 1)
    return sizes[:, None] / (_CUBIC_MM_IN_ML if unit == "mm" else 1)


def _is_cut(scores: Array) -> jax.Array:
    is_object = functools.reduce(jnp.maximum, scores) > 0
    faces = (is_object.take(np.array([0, n - 1]), axis) for axis, n in enumerate(is_object.shape))
    section = is_object.sum() ** (1 - 1 / is_object.ndim)
    return jnp.asarray(sum(face.sum() for face in faces) > _CUT_SHARE * section)
