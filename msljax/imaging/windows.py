"""The part of a label map's array that its structures occupy. Host only."""

import numpy as np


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
