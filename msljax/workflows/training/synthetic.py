"""Made-up images to calibrate on, since real misses are rare. Host only."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from msljax.geometry import Pose
from msljax.imaging import GridPlan, Image
from msljax.imaging.voxels import block_sums, finite, finite_samples


def reduced(image: Image, plan: GridPlan) -> Image:
    """The image in float32, binned to no coarser than the plan's resolution, to work on quickly."""
    factors = np.maximum(plan.spacing * plan.scale(image.field_of_view) // image.spacing, 1).astype(
        int
    )
    voxels = finite(image.voxels)
    sums = block_sums(voxels, tuple(factors), finite_samples(voxels)[0], np.float32)
    binning = np.diag([*factors, 1.0])
    binning[:-1, -1] = (factors - 1) / 2
    return Image(
        np.ascontiguousarray(sums / factors.prod(), np.float32), image.affine @ binning, image.unit
    )


def varied(rng: np.random.Generator, image: Image, pose: Pose, gamma: float) -> tuple[Image, Pose]:
    """The object a little stretched and noisier, under another gamma; and its box."""
    low, high = image.voxels.min(), image.voxels.max()
    shades = ((image.voxels - low) / max(high - low, 1e-30)) ** np.exp(gamma * rng.normal())
    shades *= 1 + rng.uniform(0, gamma / 2) * rng.standard_normal(shades.shape, np.float32)
    factors, stretch = np.exp(rng.uniform(-0.1, 0.1, pose.dim)), np.eye(pose.dim + 1)
    stretch[:-1, :-1] = (pose.rotation * factors) @ pose.rotation.T
    moved = Pose(stretch[:-1, :-1] @ pose.center, pose.rotation, pose.size * factors)
    return Image(low + (high - low) * shades, stretch @ image.affine, image.unit), moved


def mirrored(image: Image, pose: Pose, axis: int) -> tuple[Image, list[Pose]]:
    """The image with a world axis negated, and its box under each choice of an axis to reverse."""
    flips = 1 - 2 * np.eye(pose.dim)
    center, axes = flips[axis] * pose.center, flips[axis][:, None] * pose.rotation
    return image.mirrored(axis), [Pose(center, axes * flip, pose.size) for flip in flips]


def without_object(rng: np.random.Generator, image: Image, pose: Pose, number: int) -> Image:
    """The image spoilt in the `number`-th way, so that any box found in it is wrong."""
    return _WAYS[number % len(_WAYS)](rng, image, pose)


def _with(image: Image, voxels: np.ndarray) -> Image:
    return Image(voxels, image.affine, image.unit)


def _covered(
    image: Image, pose: Pose, reach: float, cover: Callable[[np.ndarray], np.ndarray]
) -> Image:
    """The box replaced by `cover` of the voxels in it."""
    axes = pose.rotation.T / pose.size[:, None]
    index = np.ogrid[tuple(map(slice, image.voxels.shape))]
    is_inside = np.ones(image.voxels.shape, bool)
    for row, shift in zip(
        axes @ image.affine[:-1, :-1], axes @ (image.affine[:-1, -1] - pose.center), strict=True
    ):
        is_inside &= (
            abs(sum((np.float32(row[k] * line) for k, line in enumerate(index)), np.float32(shift)))
            < reach
        )
    voxels = image.voxels.copy()
    if is_inside.any():
        voxels[is_inside] = cover(is_inside)
    return _with(image, voxels)


def _blanked(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    return _covered(image, pose, rng.uniform(0.5, 0.7), lambda _: image.voxels.min())


def _flattened(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    def cover(is_inside: np.ndarray) -> np.ndarray:
        values = image.voxels[is_inside]
        grain = rng.choice([0, 0, 0.3, 1]) * values.std() * rng.normal(size=len(values))
        return np.asarray(np.quantile(values, rng.uniform(0.3, 0.8)) + grain)

    return _covered(image, pose, rng.uniform(0.5, 0.6), cover)


def _smeared(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """Covered smoothly with the local mean of what lies around the box."""

    def cover(is_inside: np.ndarray) -> np.ndarray:
        width = np.maximum(rng.uniform(0.2, 0.7) * pose.size.min() / image.spacing, 1).round()
        sums = [np.where(is_inside, 0, image.voxels), (~is_inside).astype(np.float32)]
        for _ in range(2):
            sums = [ndimage.uniform_filter(part, width) for part in sums]
        total, weight = (part[is_inside] for part in sums)
        return np.asarray((total + 1e-3 * image.voxels[is_inside].mean()) / (weight + 1e-3))

    return _covered(image, pose, rng.uniform(0.5, 0.6), cover)


def _inverted(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """Real anatomy that is not the object's, at another size."""
    zoom = np.diag([rng.uniform(0.7, 1.4)] * pose.dim + [1])
    voxels = _blanked(rng, image, pose).voxels
    voxels = np.where(voxels > voxels.min(), voxels.max() + voxels.min() - voxels, voxels)
    return Image(voxels, zoom @ image.affine, image.unit)


def _grafted(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """Covered with what lies a box or so away."""
    direction = rng.normal(size=pose.dim)
    shift = pose.from_box((direction / abs(direction).max() * 1.1)[None])[0]
    shift = np.rint(image.to_voxel(shift) - image.to_voxel(pose.center)).astype(int)
    hollow = _blanked(rng, image, pose).voxels  # in a small image, the shift comes round again
    other = np.roll(hollow, shift, tuple(range(pose.dim)))
    return _covered(image, pose, rng.uniform(0.5, 0.6), lambda is_inside: other[is_inside])


def _cropped(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """What lies to one side of the box."""
    corners, shape = image.to_voxel(pose.corners()), np.array(image.voxels.shape)
    ends = np.c_[corners.min(0), corners.max(0)].clip(0, shape[:, None]).astype(int)
    room = np.c_[ends[:, 0], shape - ends[:, 1]] * image.spacing[:, None]
    if room.max() < pose.size.min() / 2:
        return _grafted(rng, image, pose)
    axis, side = divmod(rng.choice(room.size, p=(room**3 / (room**3).sum()).ravel()), 2)
    return _with(image, np.split(image.voxels, ends[axis], axis)[2 * side])


def _noise(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """From white noise to blobs of a third of the box, with the image's own values."""
    width = rng.choice([0, 0.03, 0.1, 0.2, 0.3]) * pose.size.mean() / image.spacing
    field = rng.standard_normal(image.voxels.shape, np.float32)
    for _ in range(2):
        field = ndimage.uniform_filter(field, np.maximum(width.round(), 1))
    values = finite_samples(image.voxels)
    ranks = (field / field.std() / 4 + 0.5).clip(0, 1)
    if rng.uniform() < 0.5:
        return _with(image, values[0] + ranks * (values[-1] - values[0]))
    return _with(image, values[(ranks * (len(values) - 1)).astype(int)])


def _shuffled(rng: np.random.Generator, image: Image, pose: Pose) -> Image:
    """Real textures and edges in another order, as a stand-in for other anatomy."""
    voxels = _blanked(rng, image, pose).voxels if rng.uniform() < 0.3 else image.voxels
    for axis, step in enumerate(image.spacing):
        width = max(round(pose.size.min() / 3 / step), 1)
        slabs = np.split(voxels, range(width, voxels.shape[axis], width), axis)
        voxels = np.concatenate([slabs[number] for number in rng.permutation(len(slabs))], axis)
    return _with(image, voxels)


_WAYS = _blanked, _flattened, _cropped, _noise, _grafted, _shuffled, _smeared, _inverted
