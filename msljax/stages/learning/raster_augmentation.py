"""Rotated, scaled and mirrored rasters of the training images. Host only.

Haar features cannot be mirrored or rotated as a sampling pattern can, so the images themselves are
resampled.
"""

import concurrent.futures
import warnings

import jax
import numpy as np
from jaxtyping import Float

from msljax.geometry import Pose
from msljax.geometry.arrays import host_generator
from msljax.imaging import Grid, GridPlan, concatenate, rasterised
from msljax.stages.learning.pose_augmentation import PoseAugmentation
from msljax.stages.learning.training_set import TrainingSet

_MAX_BYTES = 1_600_000_000  # Joining the rasters and moving them to a device doubles this.
_CASES_AT_ONCE = 32


def augmented_rasters(
    key: jax.Array,
    data: TrainingSet,
    plan: GridPlan,
    pose_augmentation: PoseAugmentation,
    count: int,
) -> TrainingSet:
    """The rasters of all cases, followed by rounds of augmented ones, without landmarks.

    Each round augments every case once, and odd rounds are mirrored if the symmetry allows it.
    Rounds are added until there are `count` rasters or memory runs short. If even the original
    cases do not fit, the last ones are left out with a warning.
    """
    assert plan.raster is not None
    raster_plan, data = plan.raster, jax.device_get(data)
    rng = host_generator(key)
    cases, dim = data.pose.center.shape

    def raster(case: int, transform: np.ndarray, gamma: float) -> Grid:
        return rasterised(
            data.grid[case], plan.spacing, raster_plan, transform=transform, gamma=gamma
        )

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        grids: list[Grid] = []
        while len(grids) < cases and _bytes(grids) < _MAX_BYTES:
            some = range(len(grids), min(len(grids) + _CASES_AT_ONCE, cases))
            grids += pool.map(lambda case: raster(case, np.eye(dim), 1), some)
        if len(grids) < cases:
            warnings.warn(f"memory allows training on {len(grids)} of {cases} cases", stacklevel=2)
        poses, size = [data.pose[: len(grids)]], _bytes(grids)
        while len(grids) < count and _bytes(grids) + size < _MAX_BYTES:
            mirror = data.symmetry.mirror if len(poses) % 2 else None
            transforms, pose = _random_transforms(rng, data.pose, pose_augmentation, mirror)
            gammas = np.exp(pose_augmentation.gamma * rng.normal(size=cases))
            grids += pool.map(raster, range(cases), transforms, gammas)
            poses, size = [*poses, pose], _bytes(grids[-cases:])
    pose = jax.tree.map(lambda *leaves: np.concatenate(leaves), *poses)
    grid = concatenate(grids)
    grids.clear()
    augmented: TrainingSet = jax.device_put(
        TrainingSet(grid, pose, np.zeros((len(pose.size), 0, dim)), data.symmetry)
    )
    return augmented


def _random_transforms(
    rng: np.random.Generator, pose: Pose, pose_augmentation: PoseAugmentation, mirror: int | None
) -> tuple[Float[np.ndarray, "cases dim dim"], Pose]:
    """A linear map for each case, and the box that it leads to."""
    rotation, factors = pose_augmentation.draw(rng, np.asarray(pose.rotation))
    signs = np.where(np.arange(pose.dim) == mirror, -1, 1)
    transforms = (rotation * (factors * signs)[:, None]) @ pose.rotation.swapaxes(1, 2)
    return transforms, Pose(
        (transforms @ pose.center[..., None])[..., 0], rotation, pose.size * factors
    )


def _bytes(grids: list[Grid]) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(grids))
