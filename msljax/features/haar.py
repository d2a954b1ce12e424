"""Haar wavelet features on exact integral images (2009 paper, section 3.1)."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array, Pose
from msljax.geometry.arrays import matmul, norm
from msljax.imaging import Grid
from msljax.imaging.grid import WHITE, gather, unfused


@struct.dataclass(eq=False)
class Haar:
    """A set of features. Each is a weighted sum of the mean intensities in equal, adjacent cells.

    A pose translates and scales the cells, which are then rounded to whole voxels. They lie on the
    axes of the raster's integral image whose angle is nearest to the pose's; a raster with only
    one ignores the orientation. Outside the image, intensities are 0.

    Attributes:
      corner: where the first cell begins, in the box frame.
      cell: a cell's sides, in the box frame.
      taps: the corners at which the integral image is read, in cells from `corner`.
      weights: the factor by which the value at each tap is multiplied.
    """

    corner: Float[Array, "features dim"]
    cell: Float[Array, "features dim"]
    taps: Int[Array, "features taps dim"]
    weights: Int[Array, "features taps"]

    def __call__(self, grid: Grid, poses: Pose) -> Float[jax.Array, "poses features"]:
        """The features under each pose, on one raster or on one for each pose."""
        assert grid.integrals is not None, "Haar features need a GridPlan with a raster"
        sums = grid.integrals.voxels
        start, shape, center, size = _in_integral_image(grid.integrals, poses)

        def rounded() -> list[tuple[jax.Array, jax.Array]]:
            """For each axis, the first corner and the signed side of a cell, in voxels."""
            pairs = []
            for axis, side in enumerate(size):
                first = jnp.floor(center[axis] + self.corner[:, axis, None] * side + 0.5)
                length = jnp.maximum(jnp.floor(self.cell[:, axis, None] * abs(side) + 0.5), 1)
                pairs.append((first.astype(jnp.int32), (length * jnp.sign(side)).astype(jnp.int32)))
            return pairs

        taps, weights = jnp.asarray(self.taps).T, jnp.asarray(self.weights).T.astype(jnp.uint32)
        index, stride, volume = start, jnp.ones((), int), jnp.ones((), int)
        for axis, (first, cell) in reversed(list(enumerate(unfused(sums, rounded)))):
            index = (
                index + jnp.clip(first + taps[axis, ..., None] * cell, 0, shape[axis] - 1) * stride
            )
            stride, volume = stride * shape[axis], volume * cell

        def read() -> jax.Array:
            terms = [gather(sums, index[n]) * weights[n, :, None] for n in range(len(weights))]
            return sum(terms[1:], terms[0])

        return (unfused(sums, read).astype(jnp.int32) / (float(WHITE) * volume)).T


def _in_integral_image(integrals: Grid, poses: Pose) -> tuple[Array, Array, Array, Array]:
    """Each pose's integral image (start, shape), and its centre and signed size in that image."""
    affines = jnp.asarray(integrals.voxel_from_work)
    start = integrals.start[..., 0]
    shape = integrals.shape[..., 0, :]
    affine = affines[..., 0, :, :]
    sign: Array | float = 1.0
    if (count := affines.shape[-3]) > 1:
        cosines = matmul(affines[..., 0, :-1], poses.rotation[..., :1])[..., 0]
        chosen = jnp.abs(cosines).argmax(-1)[:, None] == np.arange(count)
        sign = jnp.sign((chosen * cosines).sum(-1, keepdims=True))
        start = (chosen * integrals.start).sum(-1)
        shape = (chosen[..., None] * integrals.shape).sum(-2)
        affine = (chosen[..., None, None] * affines).sum(-3)
    center = matmul(affine[..., :-1], poses.center[..., None])[..., 0] + affine[..., -1]
    return start, shape.T, center.T, (sign * poses.size * norm(affine[..., :-1])).T


@functools.cache
def haar_kernels(dim: int) -> list[Int[np.ndarray, "..."]]:
    """The cells' weights: a box, edges, lines, checkers, and a centre against its surround."""

    def along(profile: list[int], axis: int) -> np.ndarray:
        return np.moveaxis(np.reshape(profile, (-1, *(1,) * (dim - 1))), 0, axis)

    edges = [along([-1, 1], axis) for axis in range(dim)]
    lines = [along([-1, 2, -1], axis) for axis in range(dim)]
    checkers = [a * b for a, b in itertools.combinations(edges, 2)]
    box = np.ones((1,) * dim, int)
    return [box, *edges, *lines, *checkers, np.pad(box * (3**dim - 1), 1, constant_values=-1)]


def haar_features(
    kind: Int[np.ndarray, " features"],
    corner: Float[np.ndarray, "features dim"],
    cell: Float[np.ndarray, "features dim"],
) -> Haar:
    """The features with these `haar_kernels`, first corners and cell sides. Host only."""
    kernels = haar_kernels(corner.shape[1])
    for axis in range(corner.shape[1]):
        kernels = [-np.diff(kernel, axis=axis, prepend=0, append=0) for kernel in kernels]
    most = max(map(np.count_nonzero, kernels))
    taps = np.zeros((len(kernels), most, corner.shape[1]), np.int32)
    weights = np.zeros((len(kernels), most), np.int32)
    for number, kernel in enumerate(kernels):
        used = np.argwhere(kernel)
        taps[number, : len(used)], weights[number, : len(used)] = used, kernel[tuple(used.T)]
    return Haar(corner.astype(np.float32), cell.astype(np.float32), taps[kind], weights[kind])


def haar_pool(
    rng: np.random.Generator, count: int, reach: Float[np.ndarray, " dim"], smallest: float
) -> Haar:
    """Random features of every kind and size within `reach` of the centre, in the box frame.

    `smallest` is the least side of a cell, as a share of `reach`.
    """
    kernels = haar_kernels(len(reach))
    kind = rng.integers(len(kernels), size=count)
    cells = np.array([kernel.shape for kernel in kernels])[kind]
    cell = reach * np.exp(rng.uniform(np.log(smallest), np.log(np.minimum(2 / cells, 1))))
    # The mean of two draws favours the middle, where the object is.
    offset = rng.uniform(size=(2, *cell.shape)).mean(0)
    return haar_features(kind, offset * (2 * reach - cells * cell) - reach, cell)
