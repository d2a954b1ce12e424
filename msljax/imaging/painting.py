"""From the structures' scores on a patch to a label map on a scan's own grid.

Only the voxels around the structures are computed, in blocks of one shape, so that one compiled
program serves every scan.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from msljax.geometry import Pose
from msljax.imaging.grid import blended, neighbours, positions_of, unfused
from msljax.imaging.image import Image
from msljax.imaging.patch_scores import PatchScores
from msljax.imaging.regions import bins_of, coverage

_NODES = {2: (128, 112), 3: (32, 32, 12)}  # of a block, with the shortest side last
_WIDEST_STRIDE = 0.7  # between nodes, in the patch's steps; a wider one would erode thin parts
_MOST_STRIDE = {2: 8, 3: 4}  # in voxels
_BLOCKS_AT_ONCE = 16


def painted(
    mask: PatchScores, values: Sequence[int], shape: tuple[int, ...], affine: np.ndarray
) -> np.ndarray:
    """The label map with the structures' values, for an image of this shape and affine."""
    dim, bins = len(shape), bins_of(shape, affine)
    result = np.zeros(shape, np.min_scalar_type(max(values)), order="F")
    (low, high), lattice = mask.bounds, np.array(mask.scores.shape[1:])
    if low[0] > high[0]:
        return result
    box, step = mask.box, mask.box.size / lattice
    middle = box.center + box.rotation @ ((low + high + 1 - lattice) / 2 * step)
    first, stop = bins.span(Pose(middle, box.rotation, (high - low + 2) * step))
    order = sorted(range(dim), key=lambda axis: first[axis] - stop[axis])
    target = bins.view(result)[tuple(map(slice, first, stop))].transpose(order)

    # From the target's indices to the patch's.
    to_points = box.rotation.T / step[:, None]
    axes = to_points @ bins.axes
    origin = axes @ (first - bins.voxel_from_work[:, -1]) - to_points @ box.center
    origin, axes = origin + (lattice - 1) / 2, axes[:, order]
    # Where the voxels are much finer than the patch, only every few are looked up in it.
    widest = np.log2(_WIDEST_STRIDE / np.linalg.norm(axes, axis=0)).tolist()
    strides = tuple(min(2 ** max(int(own), 0), _MOST_STRIDE[dim]) for own in widest)
    block = [n * stride for n, stride in zip(_NODES[dim], strides, strict=True)]

    starts = itertools.product(*map(range, [0] * dim, target.shape, block))
    placement = np.empty((dim, dim + 1), np.float32)
    placement[:, :-1] = axes * strides
    while some := list(itertools.islice(starts, _BLOCKS_AT_ONCE)):
        pending = []
        for start in some:
            placement[:, -1] = origin + axes @ np.array(start)
            pending.append(_painted_block(mask.scores, placement.copy(), tuple(values), strides))
        for start, labels in zip(some, pending, strict=True):
            part = target[tuple(slice(a, a + n) for a, n in zip(start, block, strict=True))]
            part[...] = np.asarray(labels)[tuple(map(slice, part.shape))]
    return result


@functools.partial(jax.jit, static_argnames=("values", "strides"))
def _painted_block(
    scores: jax.Array, placement: jax.Array, values: tuple[int, ...], strides: tuple[int, ...]
) -> jax.Array:
    """One block, whose nodes' indices `placement` carries into the patch."""
    lattice = np.array(scores.shape[1:], np.int32)
    nodes = [n + (stride > 1) for n, stride in zip(_NODES[len(strides)], strides, strict=True)]
    index = [along.ravel() for along in np.indices(nodes, np.float32)]
    starts = np.arange(len(values), dtype=np.int32) * math.prod(scores.shape[1:])

    def at_nodes() -> jax.Array:
        positions = positions_of(placement[:, -1], placement[:, :-1], index)
        fields = blended(*neighbours(scores.ravel(), starts, lattice, positions))
        return jnp.where(coverage(positions, lattice) >= 0.5, fields, -abs(fields))

    fields = unfused(placement.ravel(), at_nodes).reshape(-1, *nodes)
    for axis, stride in reversed(list(enumerate(strides, 1))):
        fields = _finer(fields, axis, stride) if stride > 1 else fields
    labels, best = jnp.zeros(fields.shape[1:], np.min_scalar_type(max(values))), jnp.zeros(())
    for field, value in zip(fields, values, strict=True):
        labels, best = jnp.where(field > best, value, labels), jnp.maximum(field, best)
    return labels


def _finer(fields: jax.Array, axis: int, factor: int) -> jax.Array:
    """Linear interpolation along one axis, up to its last node."""
    low = jax.lax.slice_in_dim(fields, 0, -1, axis=axis)
    rise = jnp.diff(fields, axis=axis)
    phases = jnp.stack([low + phase / factor * rise for phase in range(factor)], axis + 1)
    return phases.reshape(*fields.shape[:axis], -1, *fields.shape[axis + 1 :])


@jax.tree_util.register_pytree_node_class
class FoundMask(Image):
    """An `Image` whose voxels are `painted` when they are first read."""

    _recipe: tuple[PatchScores, tuple[int, ...], tuple[int, ...]]

    @classmethod
    def on(cls, image: Image, mask: PatchScores, values: tuple[int, ...]) -> "FoundMask":
        """The mask on this image's grid. It does not keep the image in memory."""
        made = object.__new__(cls)
        vars(made).update(affine=image.affine, unit=image.unit, plane=image.plane)
        vars(made).update(_recipe=(mask, values, image.voxels.shape))
        return made

    @functools.cached_property
    def voxels(self) -> np.ndarray:
        """The structures' values."""
        return painted(*self._recipe, self.affine)
