"""Array helpers that let one formula run in NumPy float64 on the host and under `jit`."""

from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

Array: TypeAlias = jax.Array | np.ndarray
SameArray = TypeVar("SameArray", bound=Array)
"""For a function whose result is of the library that its argument is."""


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array or tracer, else `numpy`."""
    for tree in trees:  # NumPy's own arrays come first, since detection asks this dozens of times
        if type(tree) is not np.ndarray and any(
            isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)
        ):
            return jnp
    return np


def is_traced(value: Any) -> bool:
    """Whether it stands for an array inside `jit`, `vmap` or `grad`, and so has no values yet."""
    return isinstance(value, jax.core.Tracer)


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


def inverse(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """The inverse by cofactors, which has full float32 precision on every backend."""
    xp = namespace(matrix)
    if len(matrix) == 2:
        cofactors = matrix[::-1, ::-1] * xp.array([[1, -1], [-1, 1]])
    else:
        cofactors = xp.cross(xp.roll(matrix, -1, 0), xp.roll(matrix, -2, 0))
    return transpose(cofactors) / (matrix[0] * cofactors[0]).sum()


def norm(vector: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Euclidean length along the last axis, with a finite gradient at zero."""
    # Written out, since XLA is slow to reduce a short last axis.
    squared = sum(vector[..., i] ** 2 for i in range(vector.shape[-1]))
    return namespace(vector).sqrt(squared + 1e-24)


def assigned(array: Array, index: Any, values: Any) -> Array:
    """`array` with `values` at the index. NumPy's is changed in place, so pass only your own."""
    if isinstance(array, np.ndarray):
        array[index] = values
        return array
    return array.at[index].set(values)


def incremented(array: Array, index: Any, values: Any) -> Array:
    """The same with `values` added at the index."""
    if isinstance(array, np.ndarray):
        array[index] += values
        return array
    return array.at[index].add(values)


def clipped(array: Array, low: Any, high: Any) -> Array:
    """The same with the values brought within the limits."""
    return (
        array.clip(low, high, out=array) if isinstance(array, np.ndarray) else array.clip(low, high)
    )
