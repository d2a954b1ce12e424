"""The dataset fingerprint that a recipe plans from: the labels and each image's statistics."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msljax.features import regular_pattern
from msljax.geometry import Pose, rotations
from msljax.imaging import Image
from msljax.imaging.voxels import finite_samples
from msljax.stages import Symmetry

_ALIGNMENT_ROUNDS = 5
# Landmarks give a box a direction if every renaming of its axes moves one by this many box sides.
_CLEARLY_ELSEWHERE = 0.25


class ImageStatistics(NamedTuple):
    """The statistics of one training image that planning needs.

    Attributes:
      field_of_view: the image's length along each axis.
      darkest: a robust minimum of its intensities.
      near_object: a robust minimum and maximum of the intensities in and around the box.
    """

    field_of_view: Float[np.ndarray, " dim"]
    darkest: float
    near_object: Float[np.ndarray, " 2"]


def image_statistics(image: Image, pose: Pose) -> ImageStatistics:
    """Summarises a labelled image."""
    points = pose.from_box(regular_pattern(round(5000 ** (1 / image.dim)), np.full(image.dim, 0.6)))
    index = np.rint(image.to_voxel(points)).astype(int).clip(0, np.array(image.voxels.shape) - 1)
    around, whole = finite_samples(image.voxels[tuple(index.T)]), finite_samples(image.voxels)
    if not (around.size and whole.size):
        return ImageStatistics(image.field_of_view, np.nan, np.full(2, np.nan))
    darkest = float(np.quantile(whole, 0.005))
    return ImageStatistics(image.field_of_view, darkest, np.quantile(around, [0.005, 0.998]))


@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprint:
    """The training cases, in world coordinates.

    Attributes:
      pose: the boxes. Undirected ones are relabelled to agree with each other.
      landmarks: their positions, NaN where they are not labelled.
      images: the statistics of each image.
      symmetry: the transformations under which an example stays valid.
      any_rotation: whether every orientation is to be searched.
      whole_side: in the fingerprint of a part, the mean side of the whole object.
    """

    pose: Pose
    landmarks: Float[np.ndarray, "cases landmarks dim"]
    images: Sequence[ImageStatistics]
    symmetry: Symmetry
    any_rotation: bool
    whole_side: float | None = None

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.pose.dim

    @functools.cached_property
    def box_landmarks(self) -> Float[np.ndarray, "cases landmarks dim"]:
        """The landmarks in their box frames."""
        return np.asarray(self.pose.to_box(self.landmarks))


def fingerprint_of(
    pose: Pose,
    landmarks: Float[np.ndarray, "cases landmarks dim"],
    images: Sequence[ImageStatistics],
    *,
    undirected: bool,
    mirror: int | None,
    any_rotation: bool,
) -> Fingerprint:
    """Builds the fingerprint, naming undirected boxes' axes alike and pairing mirror landmarks."""
    if undirected:
        pose, undirected = agreeing_boxes(pose, landmarks)
    swaps: tuple[int, ...] = ()
    if mirror is not None:
        swaps = _mirror_partners(np.nanmean(pose.to_box(landmarks), 0), mirror)
    return Fingerprint(pose, landmarks, images, Symmetry(undirected, mirror, swaps), any_rotation)


def agreeing_boxes(pose: Pose, landmarks: np.ndarray) -> tuple[Pose, bool]:
    """Undirected boxes relabelled alike, and whether they still have no direction.

    Landmarks that tell the ends of the box apart give it a direction, which the networks need in
    order to know which landmark is which.
    """
    options, cases = pose.relabellings(), np.arange(len(landmarks))
    if landmarks.shape[1]:
        box_landmarks = np.asarray(options.to_box(landmarks[:, None]))
        mean = box_landmarks[np.isfinite(landmarks).sum((1, 2)).argmax(), 0]
        for _ in range(_ALIGNMENT_ROUNDS):
            best = np.nansum((box_landmarks - mean) ** 2, (2, 3)).argmin(1)
            mean = np.nanmean(box_landmarks[cases, best], 0)
        moved = mean @ rotations.axis_relabellings(pose.dim)[1:] - mean
        if np.linalg.norm(moved, axis=-1).max(1).min() > _CLEARLY_ELSEWHERE:
            # The direction is the one that most labels came with.
            usual = rotations.axis_relabellings(pose.dim)[np.bincount(best).argmax()].T
            aligned = options[cases, best]
            return Pose(aligned.center, aligned.rotation @ usual, aligned.size @ abs(usual)), False

    longest_first = np.diff(options.size).max(-1) <= 0
    reference = options.rotation[0, longest_first[0].argmax()]
    for _ in range(_ALIGNMENT_ROUNDS):
        angles = rotations.angle_between(options.rotation, reference)
        best = np.where(longest_first, angles, np.inf).argmin(1)
        reference = rotations.mean(np.asarray(options.rotation[cases, best]))
    return options[cases, best], True


def _mirror_partners(
    box_landmarks: Float[np.ndarray, "landmarks dim"], axis: int
) -> tuple[int, ...]:
    """Pairs the landmarks that are each nearest to the other's mirror image."""
    if not len(box_landmarks):
        return ()
    mirrored = box_landmarks * np.where(np.arange(box_landmarks.shape[1]) == axis, -1, 1)
    nearest = np.linalg.norm(mirrored[:, None] - box_landmarks, axis=-1).argmin(1)
    return tuple(int(other) if nearest[other] == one else one for one, other in enumerate(nearest))
