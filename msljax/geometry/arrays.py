"""Array helpers that let one formula run in NumPy float64 on the host and under `jit`."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

Array: TypeAlias = jax.Array | np.ndarray


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def host_generator(key: jax.Array) -> np.random.Generator:
    """NumPy's random numbers, decided by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def matmul(a: Float[Array, "... i j"], b: Float[Array, "... j k"]) -> Float[Array, "... i k"]:
    """A small matrix product as multiply-and-add.

    A float32 matmul runs in TF32 on a GPU and bfloat16 on a TPU, which would move a coordinate
    by up to a voxel.
    """
    terms = [a[..., :, j, None] * b[..., None, j, :] for j in range(a.shape[-1])]
    return sum(terms[1:], terms[0])


def transpose(matrix: Float[Array, "... i j"]) -> Float[Array, "... j i"]:
    """Swaps the last two axes."""
    return matrix.swapaxes(-1, -2)


def norm(vector: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Euclidean length along the last axis, with a finite gradient at zero."""
    # Written out, since XLA is slow to reduce a short last axis.
    squared = sum(vector[..., i] ** 2 for i in range(vector.shape[-1]))
    return namespace(vector).sqrt(squared + 1e-24)
