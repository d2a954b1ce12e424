"""The local stage's network: a small U-Net for upright patches of one size."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float


class UNet(nn.Module):
    """A residual U-Net that changes resolution by folding blocks of points into channels.

    Its first level has a learned bias for each place. Since the patch is aligned with the anatomy,
    that bias acts as an atlas.

    Attributes:
      widths: the channels of each level.
      blocks: for each level and axis, how many points of the level before are folded into one.
      in_plane: how many of the first levels convolve within slices only, as suits thick slices.
    """

    widths: tuple[int, ...]
    blocks: tuple[tuple[int, ...], ...]
    in_plane: int = 0

    @nn.compact
    def __call__(self, x: Float[jax.Array, "batch *shape 1"]) -> jax.Array:
        """Features on the lattice of the first level."""

        def convolved(x: jax.Array, level: int) -> jax.Array:
            return SliceConv(self.widths[level], across=level >= self.in_plane)(x)

        x = convolved(folded(x, self.blocks[0]), 0)
        x = nn.relu(x + self.param("atlas", nn.initializers.normal(0.1), x.shape[1:]))
        skips = []
        for level in range(1, len(self.widths)):
            skips.append(x)
            x = nn.relu(nn.Dense(self.widths[level])(folded(x, self.blocks[level])))
            x = x + nn.relu(convolved(x, level))
        x = x + nn.relu(convolved(x, len(skips)))
        for level in reversed(range(len(skips))):
            block = self.blocks[level + 1]
            x = unfolded(nn.Dense(self.widths[level] * math.prod(block))(x), block)
            x = nn.relu(skips[level] + x)
            x = x + nn.relu(convolved(x, level))
        return x


class SliceConv(nn.Module):
    """A convolution with 3 taps along each axis, in 2D or 3D.

    On a CPU, XLA's 3D convolution is five times as slow as its 2D one. So the slices along a
    volume's first axis become the batch, and each slice's two neighbours become channels.

    Attributes:
      width: the output channels.
      across: whether it reads the neighbouring slices at all.
    """

    width: int
    across: bool = True

    @nn.compact
    def __call__(self, x: Float[jax.Array, "batch *shape channels"]) -> jax.Array:
        """The convolution, with zeros beyond the patch."""
        if x.ndim == 5 and self.across:
            wider = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
            x = jnp.concatenate([wider[:, :-2], x, wider[:, 2:]], -1)
        return nn.Conv(self.width, (3, 3))(x)


class PointPredictor(nn.Module):
    """A trunk, and a linear layer that gives outputs for each point of the patch.

    Attributes:
      trunk: maps `[batch, *shape, 1]` to `[batch, *lattice, channels]`. Each side of its lattice
        divides that of the patch, and may be the same.
      outputs: how many there are for each point.
    """

    trunk: nn.Module
    outputs: int

    @nn.compact
    def __call__(
        self, patches: Float[jax.Array, "batch *shape"]
    ) -> Float[jax.Array, "batch outputs *shape"]:
        """The outputs lead, since XLA is slow along a short last axis."""
        features = self.trunk(patches[..., None])
        block = [n // m for n, m in zip(patches.shape[1:], features.shape[1:-1], strict=True)]
        outputs = nn.Dense(self.outputs * math.prod(block))(features)
        return jnp.moveaxis(unfolded(outputs, block), -1, 1)


def folded(x: Float[jax.Array, "batch *shape channels"], block: Sequence[int]) -> jax.Array:
    """Space to depth: each block of points becomes one point with more channels."""
    lattice, dim = [n // side for n, side in zip(x.shape[1:-1], block, strict=True)], len(block)
    x = x.reshape(len(x), *(n for pair in zip(lattice, block, strict=True) for n in pair), -1)
    x = x.transpose(0, *range(1, 2 * dim, 2), *range(2, 2 * dim + 1, 2), -1)
    return x.reshape(len(x), *lattice, -1)


def unfolded(x: Float[jax.Array, "batch *lattice channels"], block: Sequence[int]) -> jax.Array:
    """The inverse of `folded`."""
    lattice, dim = x.shape[1:-1], len(block)
    x = x.reshape(len(x), *lattice, *block, -1)
    x = x.transpose(0, *(n for axis in range(dim) for n in (1 + axis, 1 + dim + axis)), -1)
    return x.reshape(len(x), *(n * side for n, side in zip(lattice, block, strict=True)), -1)
