"""Copies of labelled scans, each resampled under a uniformly random rotation."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

import msljax
from msljax.io.images.reading import image_of
from msljax.workflows.demo import stored


def turned(case: msljax.Case, rotation: np.ndarray) -> msljax.Case:
    """The case turned about the world's origin, on a world-aligned grid that crops nothing."""
    image = image_of(case)
    dim, step = image.dim, image.spacing.min()
    axes, origin = rotation @ image.affine[:-1, :-1], rotation @ image.affine[:-1, -1]
    ends = np.array(list(itertools.product(*((0, n - 1) for n in image.voxels.shape))))
    corners = ends @ axes.T + origin
    first = corners.min(0)
    shape = np.ceil((corners.max(0) - first) / step).astype(int) + 1
    back = np.linalg.inv(axes)
    voxels = ndimage.affine_transform(
        image.voxels, back * step, back @ (first - origin), shape, order=1, cval=image.voxels.min()
    )
    # The new grid starts at the origin, as a picture must.
    pose = msljax.Pose(
        rotation @ case.pose.center - first, rotation @ case.pose.rotation, case.pose.size
    )
    return dataclasses.replace(
        case,
        image=msljax.Image(voxels, np.diag([step] * dim + [1])),
        pose=pose,
        landmarks={name: rotation @ point - first for name, point in case.landmarks.items()},
        columns={},
    )


def write_turned(table: Path, folder: Path) -> Path:
    """Writes the turned images and their table, unless they are there, and returns the table."""
    if not (result := folder / table.name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng, cases = np.random.default_rng(0), []
        for number, case in enumerate(msljax.read_cases(table)):
            rotation = stats.special_ortho_group.rvs(case.pose.dim, random_state=rng)
            cases.append(stored(turned(case, rotation), folder / f"{number:04}"))
        msljax.write_cases(cases, result)
    return result
