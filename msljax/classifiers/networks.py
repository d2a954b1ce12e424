"""Flax networks. A *trunk* embeds a pose's samples, and `Predictor` adds the output layer.

A trunk is any module from `[poses, points(, channels)]` to `[poses, width]`. It may instead return
`[poses, cells, width]`. Each *cell*, such as a local patch, then makes a prediction of its own,
called its *vote*, and the votes are pooled.
"""

from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from msljax.geometry import Array

Variables: TypeAlias = dict[str, Any]
"""Flax variables: `params`, and `masks` of the same structure. A true mask entry means kept."""

_VARIANCE_FLOOR = 1e-4  # (1% of the intensity range)². It keeps flat regions flat.
_MAX_LOG_PRECISION = 20.0  # This keeps the pooling weights within the range of float32.

# A sigmoid's output is centred and given unit slope. The next layer can absorb both, so the
# networks are the same, but deep ones train far faster.
_ACTIVATIONS = {"relu": nn.relu, "sigmoid": lambda x: 4 * nn.sigmoid(x) - 2}


def with_masks(params: Any) -> Variables:
    """Variables in which every weight is kept."""
    return {"params": params, "masks": jax.tree.map(lambda p: np.ones(p.shape, bool), params)}


def standardised(
    samples: Float[jax.Array, "poses points *channels"],
    kept: Bool[Array, " points"] | None = None,
) -> Float[jax.Array, "poses points *channels"]:
    """Each pose's samples with zero mean and unit variance over its kept points."""
    where = None if kept is None else kept.reshape(-1, *(1,) * (samples.ndim - 2))
    centred = samples - samples.mean(1, keepdims=True, where=where)
    variance = (centred * centred).mean(1, keepdims=True, where=where)
    return centred * jax.lax.rsqrt(variance + _VARIANCE_FLOOR)


class SparseMLP(nn.Module):
    """Fully connected "relu" or "sigmoid" layers. `classifiers.sparsity` prunes the first one."""

    widths: tuple[int, ...]
    activation: str = "relu"

    @nn.compact
    def __call__(
        self, samples: Float[jax.Array, "poses points *channels"]
    ) -> Float[jax.Array, "poses width"]:
        """The last layer's activations."""
        x = samples.reshape(len(samples), -1)
        for index, width in enumerate(self.widths):
            x = _ACTIVATIONS[self.activation](nn.Dense(width, name=f"layer_{index}")(x))
        return x


class LocalPatches(nn.Module):
    """One small MLP, shared by the overlapping patches of a regular pattern.

    A fully connected network can memorise a few hundred training images. A patch is too small to
    identify its image, so this trunk has to learn local appearance, and generalises better.

    Attributes:
      shape: the pattern's points along each axis.
      patch: a patch's points along each axis.
      stride: the distance between patches, in points.
      widths: the widths of the shared layers. Each patch has its own gain and bias in them, so its
        output can depend on its position.
      joint: the widths of further layers over all patches together, which leave one cell. They see
        the whole object and so correct larger errors, but can overfit again.
    """

    shape: tuple[int, ...]
    patch: int
    stride: int
    widths: tuple[int, ...]
    joint: tuple[int, ...] = ()

    @nn.compact
    def __call__(
        self, samples: Float[jax.Array, "poses points *channels"]
    ) -> Float[jax.Array, "poses cells width"]:
        """Each patch's activations."""
        dim = len(self.shape)
        numbers = np.arange(samples.shape[1]).reshape(self.shape)
        windows = np.lib.stride_tricks.sliding_window_view(numbers, (self.patch,) * dim)
        cells = windows[(slice(None, None, self.stride),) * dim].reshape(-1, self.patch**dim)
        x = samples[:, cells].reshape(len(samples), len(cells), -1)
        initialiser = nn.initializers.normal(0.3)
        for index, width in enumerate(self.widths):
            gain = self.param(f"gain_{index}", initialiser, (len(cells), width))
            bias = self.param(f"bias_{index}", initialiser, (len(cells), width))
            shared = nn.Dense(width, use_bias=False, name=f"layer_{index}")
            x = nn.relu(shared(x) * (1 + gain) + bias)
        for index, width in enumerate(self.joint):
            x = nn.relu(nn.Dense(width, name=f"joint_{index}")(x.reshape(len(x), 1, -1)))
        return x


class Votes(NamedTuple):
    """Each cell's prediction: a logit, and a Laplace distribution for each regressed value."""

    logit: Float[jax.Array, "poses cells"]
    value: Float[jax.Array, "poses cells outputs"]
    log_precision: Float[jax.Array, "poses cells outputs"]

    def pooled(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The summed logit, the values averaged by inverse variance, and that inverse variance."""
        weights = jnp.exp(2 * self.log_precision)
        total = weights.sum(1)
        logit = self.logit.sum(1) / self.logit.shape[1] ** 0.5
        return logit, (weights * self.value).sum(1) / total, total


class Predictor(nn.Module):
    """A trunk, and a linear read-out for each of its cells."""

    trunk: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, samples: Float[jax.Array, "poses points *channels"]) -> Votes:
        """Every cell's vote."""
        x = self.trunk(samples)
        x = x.reshape(len(x), -1, x.shape[-1])
        cells, width = x.shape[1:]
        count = 1 + 2 * self.outputs
        kernel = self.param("kernel", nn.initializers.zeros, (cells, width, count))
        bias = self.param("bias", nn.initializers.zeros, (cells, count))
        y = (x.swapaxes(0, 1) @ kernel).swapaxes(0, 1) + bias
        log_precision = y[..., 1 + self.outputs :].clip(-_MAX_LOG_PRECISION, _MAX_LOG_PRECISION)
        return Votes(y[..., 0], y[..., 1 : 1 + self.outputs], log_precision)
