"""How a found label map differs from the true one: overlap, surface distances and measures."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from msljax.imaging import Image
from msljax.imaging.contours import perimeter
from msljax.imaging.resampling import sampled
from msljax.imaging.structures import MM3_PER_ML, LabelMap, Structure, measure_names
from msljax.imaging.windows import bounding_window, windowed


class Agreement(NamedTuple):
    """How well one structure was found.

    A surface is the voxels that have a face on the outside. Its distances run from each voxel of
    either surface to the nearest of the other, and both directions are pooled.

    Attributes:
      dice: twice the common volume over the sum of the two.
      surface: the mean surface distance.
      hd95: the 95th percentile of the surface distances.
    """

    dice: float
    surface: float
    hd95: float


def compare_label_maps(true: LabelMap, found: LabelMap | None) -> dict[str, Agreement]:
    """The agreement of each true structure that has voxels, by its name, on the true mask's grid.

    One that was not found has a Dice of 0. Its distances are the diagonal of its bounding box,
    with a margin of one voxel.
    """
    pairs = match_structures(true.structures, found.structures if found else ())
    truth, answer = _on_one_grid(true.numbers, found.numbers if found else None)
    axes, agreements = true.numbers.affine[:-1, :-1], {}
    for index, structure in enumerate(true.structures):
        if (inside := truth == index + 1).any():
            guess = answer == pairs[index] + 1 if index in pairs else np.zeros_like(inside)
            agreements[structure.name] = _agreement(inside, guess, axes)
    return agreements


def match_structures(true: Sequence[Structure], found: Sequence[Structure]) -> dict[int, int]:
    """The index of each true structure's counterpart: by name, then by value, or the only one."""
    if len(true) == len(found) == 1:
        return {0: 0}
    pairs: dict[int, int] = {}
    for key in lambda own: own.name.lower(), lambda own: own.value:
        free = {key(own): index for index, own in enumerate(found) if index not in pairs.values()}
        for index, own in enumerate(true):
            if index not in pairs and key(own) in free:
                pairs[index] = free.pop(key(own))
    return pairs


def measure_label_map(label_map: LabelMap) -> list[dict[str, float]]:
    """Each structure's `volume_ml`, or its `area_mm2` and `perimeter_mm`, or the same in pixels."""
    numbers = windowed(label_map.numbers)
    axes, sizes = numbers.affine[:-1, :-1], []
    is_in_ml = (numbers.dim, numbers.unit) == (3, "mm")
    voxel_size = abs(np.linalg.det(axes)) / (MM3_PER_ML if is_in_ml else 1)
    for number, structure in enumerate(label_map.structures, 1):
        inside = numbers.voxels == number
        values = [float(np.count_nonzero(inside) * voxel_size)]
        values += [perimeter(inside, axes)] if numbers.dim == 2 else []
        (titles,) = measure_names([structure], numbers.dim, numbers.unit)
        sizes.append(dict(zip(titles, values, strict=True)))
    return sizes


def _on_one_grid(true: Image, found: Image | None) -> tuple[np.ndarray, np.ndarray]:
    """Both on the part of the true lattice that holds their structures, even beyond its array."""
    true = windowed(true)
    if found is None:
        return true.voxels, np.zeros_like(true.voxels)
    found = windowed(found)
    corners = list(itertools.product(*[(-0.5, side - 0.5) for side in found.voxels.shape]))
    reach = true.to_voxel(found.to_world(corners))
    before = np.maximum(-np.floor(reach.min(0)), 0).astype(int)
    after = np.maximum(np.ceil(reach.max(0)) + 1 - true.voxels.shape, 0).astype(int)
    truth, affine = np.pad(true.voxels, np.c_[before, after]), true.affine.copy()
    affine[:-1, -1] = true.to_world(-before)
    return truth, sampled(found, affine, truth.shape, nearest=True, fill=0)


def _agreement(true: np.ndarray, found: np.ndarray, axes: np.ndarray) -> Agreement:
    window = bounding_window(true | found)
    true, found = true[window], found[window]
    if not found.any():
        diagonal = float(np.linalg.norm(np.add(true.shape, 2) * np.linalg.norm(axes, axis=0)))
        return Agreement(0.0, diagonal, diagonal)
    surfaces = [np.argwhere(m & ~scipy.ndimage.binary_erosion(m)) @ axes.T for m in (true, found)]
    distances = np.concatenate(
        [scipy.spatial.KDTree(a).query(b)[0] for a, b in itertools.permutations(surfaces)]
    )
    dice = 2 * np.count_nonzero(true & found) / (np.count_nonzero(true) + np.count_nonzero(found))
    return Agreement(float(dice), float(distances.mean()), float(np.percentile(distances, 95)))
