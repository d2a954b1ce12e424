"""Generated heart-like images with known boxes, for the demo, the docs and the tests.

The object is a ventricle: a bright cavity, cut flat at its base, inside a dark wall. Its box's x
axis runs from the base to the apex. On its +y side lies a look-alike with a thinner wall, and
behind its base an atrium. In 3D the wall is thicker on the +z side.
Blobs, a bias field and noise complete the picture.
"""

import dataclasses

import numpy as np
from scipy import ndimage

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import Pose, rotations
from msljax.imaging import Image

_FIELD_OF_VIEW_MM = {2: (240, 208), 3: (192, 176, 168)}
_SPACING_MM = {2: (1.6, 1.6), 3: (3.2, 3.2, 4.0)}
_BLOBS = 7
_CAVITY, _WALL = 1, 2


def phantoms(
    count: int,
    *,
    dim: int = 2,
    seed: int = 0,
    max_turn_deg: float = 180,
    masks: bool = False,
    ejected: float = 0.0,
) -> list[Case]:
    """Labelled cases with the landmarks `apex`, `base_a` and `base_b`, each its own group.

    Args:
      count: how many.
      dim: 2 or 3.
      seed: different seeds give different cases.
      max_turn_deg: how far a box may turn from the world axes; 180 is any orientation.
      masks: give each case a mask, with the cavity as 1 and the wall as 2.
      ejected: the share of the cavity's volume, or area, that has been ejected. With 0.6, these
        are the same hearts at end-systole, with a thicker wall and an ejection fraction of 60%.
    """
    if dim not in _SPACING_MM:
        raise InputError(f"phantoms are 2D or 3D, not {dim}D")
    if not 0 <= ejected < 1:
        raise InputError(f"`ejected=` is a share from 0 to below 1, not {ejected}")
    cases = (_phantom(seed, index, dim, max_turn_deg, ejected) for index in range(count))
    return [c if masks else dataclasses.replace(c, mask=None, mask_values="") for c in cases]


def _phantom(seed: int, index: int, dim: int, max_turn_deg: float, ejected: float) -> Case:
    rng = np.random.default_rng([seed, index])
    view, spacing = np.array(_FIELD_OF_VIEW_MM[dim]), np.array(_SPACING_MM[dim])
    shape = np.rint(view / spacing).astype(int)
    points = (np.indices(shape).reshape(dim, -1).T * spacing).astype(np.float32)
    size = np.array([74, 44, 44][:dim]) * rng.uniform(0.8, 1.2) * rng.uniform(0.88, 1.12, dim)
    turn = rotations.to_vector(_any_rotation(rng, dim)) * max_turn_deg / 180
    pose = Pose(view * rng.uniform(0.36, 0.64, dim), rotations.from_vector(turn), size)
    values = np.zeros(len(points), np.float32)

    def paint(
        level: float, center: np.ndarray, radii: np.ndarray, where: np.ndarray, cut: bool = False
    ) -> np.ndarray:
        """Paints a soft-edged ellipsoid, whole or only its +x half, and says which voxels it holds.

        Its centre and radii are in the coordinates `where`.
        """
        offset = where - center.astype(np.float32)
        depth = (1 - np.linalg.norm(offset / radii.astype(np.float32), axis=1)) * radii.min()
        cover = np.clip(0.5 + (np.minimum(depth, offset[:, 0]) if cut else depth) / 2.5, 0, 1)
        values[:] += cover * (level - values)
        return np.asarray(cover > 0.5)

    paint(0.3, view / 2, view * rng.uniform(0.48, 0.58, dim), points)
    for _ in range(_BLOBS):
        turned = (points - view * rng.uniform(0.1, 0.9, dim)) @ _any_rotation(rng, dim)
        paint(rng.uniform(0.05, 0.9), np.zeros(dim), rng.uniform(8, 32, dim), turned)

    local, (x, y) = (points - pose.center) @ pose.rotation, np.eye(dim)[:2]
    base, cavity, wall = -x * size / 2, size * (1 + x) / 2, rng.uniform(7, 11)
    other = cavity * rng.uniform(0.75, 1.0, dim)
    other_base = base + y * (cavity + other + wall) + x * rng.uniform(-4, 6)
    blood, muscle = rng.uniform(0.75, 0.95), rng.uniform(0.1, 0.2)
    paint(muscle, other_base, other + 3, local, cut=True)
    paint(blood * rng.uniform(0.9, 1.0), other_base, other, local, cut=True)
    atrium = size[1] * rng.uniform(0.35, 0.5, dim)
    paint(blood * rng.uniform(0.7, 0.9), base - x * (atrium + 1), atrium, local)
    thicker_above = np.eye(3)[2, :dim] * wall / 2
    # The cavity contracts towards its base, and the outside of the wall follows it halfway.
    lost = 1 - (1 - ejected) ** (1 / dim)
    labels = np.zeros(len(points), np.uint8)
    outside = cavity * (1 - lost / 2) + wall
    labels[paint(muscle, base + thicker_above, outside, local, cut=True)] = _WALL
    labels[paint(blood, base, cavity * (1 - lost), local, cut=True)] = _CAVITY
    pose = Pose(pose.center + pose.rotation @ base * lost, pose.rotation, size * (1 - lost))

    bias = ndimage.zoom(rng.normal(0, 0.2, (3,) * dim), shape / 3, order=1)
    voxels = values.reshape(shape) * np.exp(bias) + rng.normal(0, 0.05, shape)
    voxels = (abs(voxels) * rng.uniform(120, 190)).clip(0, 255).astype(np.uint8)
    ends = pose.from_box(np.array([x / 2, -(x + y) / 2, (y - x) / 2]))
    landmarks = dict(zip(("apex", "base_a", "base_b"), np.asarray(ends), strict=True))
    affine = np.diag([*spacing, 1])
    return Case(
        Image(voxels, affine),
        pose,
        landmarks,
        group=f"{seed}-{index}",
        mask=Image(labels.reshape(shape), affine),
        mask_values=f"cavity={_CAVITY},wall={_WALL}",
    )


def _any_rotation(rng: np.random.Generator, dim: int) -> np.ndarray:
    if dim == 2:
        return np.asarray(rotations.from_vector(rng.uniform(-np.pi, np.pi, 1)))
    return np.asarray(rotations.from_quaternion(rng.normal(size=4)))
