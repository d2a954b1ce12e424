"""The part of a label map's array that its structures occupy. Host only."""

import numpy as np

from msljax.imaging.image import Image


def bounding_window(voxels: np.ndarray, background: int = 0) -> tuple[slice, ...] | None:
    """The smallest slices that hold every voxel besides the background, if there is any."""
    part, window = voxels != background if background else voxels, [slice(None)] * voxels.ndim
    # Along the slowest axis first, so that only one pass runs over the whole array.
    for axis in np.argsort(np.abs(voxels.strides))[::-1]:
        others = tuple(other for other in range(voxels.ndim) if other != axis)
        used = np.flatnonzero(part[tuple(window)].any(others))
        if not used.size:
            return None
        window[axis] = slice(int(used[0]), int(used[-1]) + 1)
    return tuple(window)


def windowed(mask: Image, margin: int = 0) -> Image:
    """A mask cut to its voxels that are not 0, and padded with 0. An empty one keeps one voxel."""
    window = bounding_window(mask.voxels) or (slice(0, 1),) * mask.dim
    affine = mask.affine.copy()
    affine[:-1, -1] = mask.to_world([side.start - margin for side in window])
    return Image(np.pad(mask.voxels[window], margin), affine, mask.unit, mask.plane)
