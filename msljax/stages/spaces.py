"""Hypothesis spaces: how a stage expands its predecessor's survivors.

A space is implicit. It numbers its hypotheses and builds those that it is asked for, so a stage
can work through a million of them in chunks.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array, Pose, rotations
from msljax.geometry.arrays import inverse, matmul, norm, transpose
from msljax.imaging import Grid


class Space(Protocol):
    """A pytree that enumerates hypotheses."""

    def count(self, grid: Grid, parents: Pose) -> int | Int[jax.Array, ""]:
        """The number of hypotheses: an `int`, or an array if it depends on the image."""

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """The hypotheses with these numbers, and the number of each one's parent."""


@struct.dataclass(eq=False)
class Positions:
    """Each parent's orientation and size, at every site of a lattice over the image.

    A lattice follows the image's own axes and passes through the working frame's origin.
    Its step and the sizes are multiplied by the grid's `scale`.

    Attributes:
      steps: for each parent, the distance between its sites.
      counts: for each axis, a fixed number of sites about the origin; 0 covers the image.
      phase: moves the sites along the image's axes, in steps.
    """

    steps: Float[Array, " parents"]
    counts: tuple[int, ...] = struct.field(pytree_node=False, default=())
    phase: Float[Array, " dim"] | None = None

    def _lattices(self, grid: Grid) -> tuple[Array, Array, Array]:
        """Unit vectors along the image's axes as rows; each lattice's first site and shape."""
        affine = jnp.asarray(grid.voxel_from_work)[0]
        axes = transpose(inverse(affine[:, :-1]))
        steps_per_voxel = norm(axes) / (self.steps[:, None] * grid.scale)
        first, last = jnp.round((grid.bounds - affine[:, -1])[:, None] * steps_per_voxel)
        if any(self.counts):
            counts = jnp.array(self.counts)
            first = jnp.where(counts > 0, -(counts // 2), first)
            last = jnp.where(counts > 0, first + counts - 1, last)
        return axes / norm(axes)[:, None], first, (last - first + 1).astype(jnp.int32)

    def count(self, grid: Grid, parents: Pose) -> Int[jax.Array, ""]:
        """The number of sites in all parents' lattices together."""
        return jnp.prod(self._lattices(grid)[2], 1).sum()

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Sites run in the grid's storage order, so neighbours read neighbouring memory."""
        directions, first, shape = self._lattices(grid)
        counts = jnp.prod(shape, 1)
        is_past = index[:, None] >= counts.cumsum()
        parent, rest, site = is_past.sum(1), index - (is_past * counts).sum(1), []
        for axis in reversed(range(parents.dim)):
            rest, along = jnp.divmod(rest, shape[parent, axis])
            site.append(along)
        step = jnp.asarray(self.steps)[parent, None] * grid.scale
        origin = first if self.phase is None else first + self.phase
        center = matmul((jnp.stack(site[::-1], -1) + origin[parent]) * step, directions)
        return Pose(center, parents.rotation[parent], parents.size[parent] * grid.scale), parent


@struct.dataclass(eq=False)
class Orientations:
    """Each parent's position and size, under each of the given rotations."""

    rotations: Float[Array, "rotations dim dim"]

    def count(self, grid: Grid, parents: Pose) -> int:
        """The number of parents times the number of rotations."""
        return len(parents.center) * len(self.rotations)

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Rotations vary fastest along the numbering."""
        parent, which_rotation = jnp.divmod(index, len(self.rotations))
        rotation = jnp.asarray(self.rotations)[which_rotation]
        return Pose(parents.center[parent], rotation, parents.size[parent]), parent


@struct.dataclass(eq=False)
class Steps:
    """Each parent moved by each of the given steps (see `Pose.moved`): other sizes, for example."""

    steps: Float[Array, "steps parameters"]

    def count(self, grid: Grid, parents: Pose) -> int:
        """The number of parents times the number of steps."""
        return len(parents.center) * len(self.steps)

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Steps vary fastest along the numbering."""
        parent, step = jnp.divmod(index, len(self.steps))
        return parents[parent].moved(jnp.asarray(self.steps)[step]), parent


@struct.dataclass(eq=False)
class Sizes:
    """Each parent's position and orientation, with each of these sizes times the grid's `scale`."""

    sizes: Float[Array, "sizes dim"]

    def count(self, grid: Grid, parents: Pose) -> int:
        """The number of parents times the number of sizes."""
        return len(parents.center) * len(self.sizes)

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Sizes vary fastest along the numbering."""
        parent, which = jnp.divmod(index, len(self.sizes))
        size = jnp.asarray(self.sizes)[which] * grid.scale
        return Pose(parents.center[parent], parents.rotation[parent], size), parent


@struct.dataclass(eq=False)
class FullSpace:
    """Every position under every one of these rotations and sizes."""

    positions: Positions
    rotations: Float[Array, "rotations dim dim"]
    sizes: Float[Array, "sizes dim"]

    def count(self, grid: Grid, parents: Pose) -> Int[jax.Array, ""]:
        """The product of the three counts."""
        return self.positions.count(grid, parents) * len(self.rotations) * len(self.sizes)

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Rotations vary slowest, so that consecutive hypotheses read one integral image."""
        rest, which = jnp.divmod(index, len(self.sizes))
        which_rotation, site = jnp.divmod(rest, self.positions.count(grid, parents))
        poses, parent = self.positions.hypotheses(grid, parents, site)
        size = jnp.asarray(self.sizes)[which] * grid.scale
        return Pose(poses.center, jnp.asarray(self.rotations)[which_rotation], size), parent


@struct.dataclass(eq=False)
class Neighbours:
    """Each 2D parent with each of these offsets added to (X, Y, θ, Sx, a), where a = Sy / Sx.

    Lengths are multiplied by the grid's `scale`. Neither Sx nor a falls below half of what it was.
    """

    offsets: Float[Array, "offsets 5"]

    def count(self, grid: Grid, parents: Pose) -> int:
        """The number of parents times the number of offsets."""
        return len(parents.center) * len(self.offsets)

    def hypotheses(
        self, grid: Grid, parents: Pose, index: Int[Array, " poses"]
    ) -> tuple[Pose, Int[Array, " poses"]]:
        """Offsets vary fastest along the numbering."""
        parent, which = jnp.divmod(index, len(self.offsets))
        poses, offset = parents[parent], jnp.asarray(self.offsets)[which]
        length, aspect = poses.size[:, 0], poses.size[:, 1] / poses.size[:, 0]
        length = jnp.maximum(length + offset[:, 3] * grid.scale, length / 2)
        aspect = jnp.maximum(aspect + offset[:, 4], aspect / 2)
        offset_rotation = jnp.asarray(rotations.from_vector(self.offsets[:, 2:3]))[which]
        center, size = poses.center + offset[:, :2] * grid.scale, [length, length * aspect]
        return Pose(center, matmul(poses.rotation, offset_rotation), jnp.stack(size, -1)), parent
