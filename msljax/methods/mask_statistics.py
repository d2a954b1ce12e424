"""What planning a boundary stage needs to know of each training mask."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Image
from msljax.imaging.structures import LabelMap, Structure
from msljax.imaging.windows import windowed

_EXAMINED_VOXELS = 2**20  # a larger mask is thinned out
_KEPT_POINTS = 200  # of each structure
_ATLAS_BINS = {2: 12, 3: 8}
_MIRROR_LIKENESS = 0.5  # the least cosine between an atlas's mirror image and its partner's atlas


class MaskStatistics(NamedTuple):
    """One mask, in its box's frame.

    Attributes:
      structures: those that it holds or names.
      points: for each that it holds, some of its voxels.
      bounds: for each of those, its least and its greatest coordinates.
      digest: of all its voxels.
      thickness: the mean length of a line through the thinnest structure, in the box's mean side.
      voxels: how many of the image's voxels lie along each side of the box.
      spacing: how far apart those are.
    """

    structures: tuple[Structure, ...]
    points: dict[Structure, Float[np.ndarray, "points dim"]]
    bounds: dict[Structure, Float[np.ndarray, "2 dim"]]
    digest: bytes
    thickness: float
    voxels: Float[np.ndarray, " dim"]
    spacing: Float[np.ndarray, " dim"]

    @property
    def all_points(self) -> Float[np.ndarray, "points dim"]:
        """Equally many points of each structure."""
        return np.concatenate([*self.points.values()])


def thinned(numbers: Image, step: float) -> Image:
    """A label map with only as many voxels as lie about `step` apart."""
    strides = np.clip(step / numbers.spacing, 1, numbers.voxels.shape).astype(int)
    first = (np.array(numbers.voxels.shape) - 1) % strides // 2
    affine = numbers.affine * [*strides, 1]
    affine[:-1, -1] = numbers.to_world(first)
    return Image(numbers.voxels[tuple(map(slice, first, [None] * len(first), strides))], affine)


def mask_statistics(mask: LabelMap, image: Image, pose: Pose) -> MaskStatistics:
    """Summarises a mask that is not empty."""
    numbers = windowed(mask.numbers)
    digest = hashlib.sha256(numbers.affine.tobytes() + numbers.voxels.tobytes()).digest()
    numbers = thinned(numbers, (numbers.field_of_view.prod() / _EXAMINED_VOXELS) ** (1 / pose.dim))
    is_fine = numbers.spacing < 2 * numbers.spacing.min()
    half_voxel = abs(pose.rotation.T @ numbers.affine[:-1, :-1]).max(1) / pose.size / 2
    points, bounds, chords = {}, {}, []
    for number, structure in enumerate(mask.structures, 1):
        if not (is_own := np.pad(numbers.voxels == number, 1)).any():
            continue
        own = np.asarray(pose.to_box(numbers.to_world(np.argwhere(is_own) - 1)))
        points[structure] = own[np.random.default_rng(0).integers(len(own), size=_KEPT_POINTS)]
        bounds[structure] = np.array([own.min(0) - half_voxel, own.max(0) + half_voxel])
        entries = [np.diff(is_own, axis=axis).sum() / 2 for axis in range(pose.dim)]
        chords.append((len(own) * numbers.spacing / entries)[is_fine].mean())
    spacing = 1 / np.linalg.norm(np.linalg.solve(image.affine[:-1, :-1], pose.rotation), axis=0)
    side = math.prod(pose.size) ** (1 / pose.dim)
    thickness, voxels = min(chords) / side, pose.size / spacing
    return MaskStatistics(mask.structures, points, bounds, digest, thickness, voxels, spacing)


def mirror_partners(
    points: Sequence[Float[np.ndarray, "points dim"]], names: Sequence[str], axis: int
) -> tuple[int, ...]:
    """For each structure, the one that it becomes in the mirror image across a box axis.

    Args:
      points: for each structure, where it lies in the box frames of all cases.
      names: the structures'.
      axis: of the mirror.

    Raises:
      InputError: a structure's mirror image lies neither on itself nor on one partner.
    """
    if len(points) == 1:
        return (0,)
    dim, reach = points[0].shape[1], np.quantile(abs(np.concatenate(points)), 0.99, axis=0)
    limits = [(-own, own) for own in (1.01 * reach + 1e-6).tolist()]
    atlases = np.array([np.histogramdd(own, _ATLAS_BINS[dim], limits)[0] for own in points])
    plain, mirrored = (
        own.reshape(len(points), -1) for own in (atlases, np.flip(atlases, axis + 1))
    )
    lengths = np.linalg.norm(plain, axis=1) + 1e-9
    likeness = mirrored @ plain.T / np.outer(lengths, lengths)
    partners = likeness.argmax(1)
    for one, other in enumerate(partners):
        if partners[other] != one or likeness[one, other] < _MIRROR_LIKENESS:
            raise InputError(
                f"`mirror=`: across {'xyz'[axis]}, the mirror image of the structure {names[one]} "
                "lies neither on itself nor on one partner; train without `mirror=`"
            )
    return tuple(partners.tolist())
