"""The local stage: a convolutional network on a fine patch that a pose steers.

The patch is upright and of one size, so the network has little to learn. It is a small part of the
scan, so the network is quick.
"""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.classifiers import PointPredictor
from msljax.geometry import Array, Pose
from msljax.geometry.arrays import matmul, namespace, norm
from msljax.imaging.regions import Region, read

BOUNDARY = "boundary"
"""The name of the local stage that gives masks."""

_OUTSIDE = -3.0  # the network's input beyond the image's edge, darker than anything within it
_LEAST_ALIGNMENT = np.cos(np.radians(25))  # of the patch's axis with the slices' normal
_STRETCHES = 0.88, 2.5  # how far a patch may shrink or grow so that its planes lie on the slices
_MOST_DEVIATIONS = 10.0  # in mean absolute deviations; a few hot voxels would flatten the rest


@dataclasses.dataclass(frozen=True)
class Patch:
    """A lattice of points that fills a box of its own, which follows the object's box.

    Attributes:
      shape: the number of points along each of the patch's axes.
      axes: the object's axis that each of them follows. They keep their cyclic order.
      center: in the object's box frame.
      size: in the object's sides, along the object's axes.
      on_slices: whether the planes along the first axis are moved onto the image's slices, if it
        has thick ones. Interpolation between those would mix outlines that lie far apart.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    center: tuple[float, ...]
    size: tuple[float, ...]
    on_slices: bool = False

    @property
    def lines(self) -> list[np.ndarray]:
        """The points' coordinates along each axis, in the patch's own box frame."""
        return [((np.arange(n) + 0.5) / n - 0.5).astype(np.float32) for n in self.shape]

    @property
    def coordinates(self) -> list[np.ndarray]:
        """The same for all points, in C order."""
        return [along.ravel() for along in np.meshgrid(*self.lines, indexing="ij")]

    def box(self, pose: Pose, voxel_from_work: Float[Array, "dim dim+1"]) -> Pose:
        """The patch's own box, for an object at this pose in an image with this affine."""
        axes, center = np.array(self.axes), pose.from_box(np.array([self.center]))[0]
        box = Pose(center, pose.rotation[:, axes], (pose.size * np.array(self.size))[axes])
        return _on_slices(box, self.shape[0], voxel_from_work) if self.on_slices else box


def _on_slices(box: Pose, planes: int, voxel_from_work: Array) -> Pose:
    """The box turned parallel to the slices, and with a plane on each if it has enough planes."""
    xp = namespace(box, voxel_from_work)
    densities = norm(voxel_from_work[:, :-1])  # in slices per unit of length
    cosines = matmul(voxel_from_work[:, :-1], box.rotation)[:, 0] / densities
    axis = xp.abs(cosines).argmax()
    row, density = voxel_from_work[axis] * xp.sign(cosines[axis]), densities[axis]
    normal, second = row[:-1] / density, box.rotation[:, 1]
    second = second - (second * normal).sum() * normal
    second = second / norm(second)
    rotation = xp.stack([normal, second, xp.cross(normal, second)], 1)

    is_aligned, stretch = abs(cosines[axis]) > _LEAST_ALIGNMENT, planes / density / box.size[0]
    is_moved = is_aligned & (stretch >= _STRETCHES[0]) & (stretch <= _STRETCHES[1])
    first_plane = (row[:-1] * box.center).sum() + row[-1] - (planes - 1) / 2
    shift = xp.where(is_moved, xp.round(first_plane) - first_plane, 0) / density
    return Pose(
        box.center + shift * normal,
        xp.where(is_aligned, rotation, box.rotation),
        box.size * xp.where(is_moved & (np.arange(3) == 0), stretch, 1),
    )


class Local(NamedTuple):
    """What a local stage gives.

    Attributes:
      box: the patch's own box.
      outputs: the network's, for each point of the patch.
    """

    box: Pose
    outputs: Float[Array, "outputs *shape"]


@struct.dataclass(eq=False)
class LocalStage:
    """A pytree, and a pure function from an image's region and a pose to outputs on a patch.

    Attributes:
      name: by which a recipe gives it code of the user's.
      patch: where it looks.
      trunk: the hidden layers; see `msljax.classifiers.PointPredictor`.
      outputs: how many there are for each point.
      window: the values that map to -2 and 2 in calibrated images (CT). With None, each patch is
        brought to zero mean and unit variance.
      params: the network's parameters. It is empty until `initialised` is called.
    """

    name: str = struct.field(pytree_node=False)
    patch: Patch = struct.field(pytree_node=False)
    trunk: nn.Module = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    window: tuple[float, float] | None = struct.field(pytree_node=False)
    params: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, region: Region, pose: Pose) -> Local:
        """Looks at one object, whose pose is in the working frame."""
        box = self.patch.box(pose, region.voxel_from_work)
        values, inside = read(region, box, self.patch.coordinates)
        outputs = self.predict(self.normalised(values, inside)[None])[0]
        return Local(box, outputs)

    def normalised(
        self, values: Float[jax.Array, " points"], inside: Float[jax.Array, " points"]
    ) -> Float[jax.Array, "*shape"]:
        """The network's input, from the image's values at the patch's points."""
        if self.window:
            low, high = self.window
            values = 4 * jnp.clip((values - low) / (high - low), 0, 1) - 2
        else:
            weights = inside / jnp.maximum(inside.sum(), 1)
            values = values - (weights * values).sum()
            limit = _MOST_DEVIATIONS * (weights * abs(values)).sum()
            values = jnp.clip(values, -limit, limit)
            values = values - (weights * values).sum()
            values = values * jax.lax.rsqrt((weights * values**2).sum() + 1e-30)
        return (_OUTSIDE + inside * (values - _OUTSIDE)).reshape(self.patch.shape)

    def predict(
        self, patches: Float[jax.Array, "batch *shape"]
    ) -> Float[jax.Array, "batch outputs *shape"]:
        """The network alone."""
        outputs = PointPredictor(self.trunk, self.outputs).apply({"params": self.params}, patches)
        assert isinstance(outputs, jax.Array)
        return outputs

    def initialised(self, key: jax.Array) -> "LocalStage":
        """The stage with random parameters."""
        init = jax.jit(PointPredictor(self.trunk, self.outputs).init)
        params = init(key, np.zeros((1, *self.patch.shape), np.float32))["params"]
        return dataclasses.replace(self, params=params)
