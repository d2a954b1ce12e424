"""Random poses, images and files, made without the package's own code."""

import csv
import itertools
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from msljax import Image, Pose

STORED = Path(__file__).parent / "stored"


def random_rotations(rng, count, dim):
    if dim == 3:
        return Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    return Rotation.from_euler("z", rng.uniform(-np.pi, np.pi, (count, 1))).as_matrix()[:, :2, :2]


def random_poses(rng, count, dim, reach=50.0, sizes=(10, 60)):
    return Pose(
        rng.uniform(-reach, reach, (count, dim)),
        random_rotations(rng, count, dim),
        rng.uniform(*sizes, (count, dim)),
    )


def oblique_affine(rng, dim):
    """Turned, anisotropic, slightly sheared, left-handed and far from the origin."""
    affine = np.eye(dim + 1)
    shear = np.eye(dim) + 0.1 * np.eye(dim, k=1)
    affine[:dim, :dim] = random_rotations(rng, 1, dim)[0] @ shear * [-1.0, 1.7, 2.6][:dim]
    affine[:dim, dim] = rng.uniform(-900, 900, dim)
    return affine


def storage_orders(image):
    """The same image with its axes permuted and flipped in every way."""
    dim = image.dim
    for order in itertools.permutations(range(dim)):
        for flips in itertools.product((False, True), repeat=dim):
            voxels, affine = image.voxels.transpose(order), image.affine[:, [*order, dim]]
            for axis in np.flatnonzero(flips):
                affine[:, dim] += affine[:, axis] * (voxels.shape[axis] - 1)
                affine[:, axis] *= -1
                voxels = np.flip(voxels, axis)
            yield Image(np.array(voxels, order="CF"[int(flips[0])]), affine)


def assert_same_pose(a, b, atol=1e-9):
    for part in ("center", "rotation", "size"):
        np.testing.assert_allclose(getattr(a, part), getattr(b, part), atol=atol)


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def itk_image(image):
    """The volume as SimpleITK holds it, in LPS."""
    import SimpleITK

    made, lps = SimpleITK.GetImageFromArray(image.voxels.T), np.diag([-1, -1, 1, 1]) @ image.affine
    made.SetSpacing(image.spacing)
    made.SetDirection((lps[:3, :3] / image.spacing).ravel())
    made.SetOrigin(lps[:3, 3])
    return made
