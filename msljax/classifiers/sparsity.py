"""Threshold sparsity (2015 paper, Algorithm 1), applied to whole sampling points.

The paper prunes each first-layer filter on its own, which leaves nearly every point in use by some
filter. Dropping a point for all filters together is what saves its sampling.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from msljax.geometry import Array

Variables: TypeAlias = dict[str, Any]
"""Flax variables: `params`, and `masks` of the same structure. A true mask entry means kept."""

_FIRST_KERNEL = "trunk/layer_0/kernel"


def with_masks(params: Any) -> Variables:
    """Variables in which every weight is kept."""
    return {"params": params, "masks": jax.tree.map(lambda p: np.ones(p.shape, bool), params)}


def masked(params: Any, masks: Any) -> Any:
    """The parameters with every pruned weight exactly zero."""
    return jax.tree.map(lambda weight, mask: jnp.where(mask, weight, 0), params, masks)


def kept_points(masks: Any, points: int) -> Bool[Array, " points"]:
    """Which of the pattern's points a `Predictor` on a `SparseMLP` still reads."""
    return _first_kernel(masks).reshape(points, -1).sum(1) > 0


def prune_points(variables: Variables, points: int, keep: int) -> Variables:
    """Lines 3 to 6 of Algorithm 1. Shapes do not change, so nothing recompiles. Host only.

    Keeps the `keep` points with the largest first-layer weights, and rescales each filter to the
    L1 norm that it had.
    """
    kernel, mask = (np.asarray(_first_kernel(variables[name])) for name in ("params", "masks"))
    strength = np.linalg.norm((kernel * mask).reshape(points, -1), axis=1)
    kept = np.isin(np.arange(points), np.argsort(-strength, kind="stable")[:keep])
    mask = mask & kept.repeat(len(kernel) // points)[:, None]
    gain = abs(kernel).sum(0) / np.maximum(abs(kernel * mask).sum(0), 1e-12)
    return _with_first_kernel(variables, kernel * mask * gain, mask)


def compacted(variables: Variables, points: int) -> tuple[Variables, Bool[np.ndarray, " points"]]:
    """The same network without the rows of its pruned points, and which points remain."""
    kernel, mask = (np.asarray(_first_kernel(variables[name])) for name in ("params", "masks"))
    kept = np.asarray(kept_points(variables["masks"], points))
    rows = kept.repeat(len(kernel) // points)
    return _with_first_kernel(variables, kernel[rows], mask[rows]), kept


def _is_first_kernel(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.keystr(path, simple=True, separator="/") == _FIRST_KERNEL


def _first_kernel(tree: Any) -> Array:
    return next(leaf for path, leaf in jax.tree.leaves_with_path(tree) if _is_first_kernel(path))


def _with_first_kernel(variables: Variables, kernel: Array, mask: Array) -> Variables:
    def replaced(tree: Any, new: Array) -> Any:
        return jax.tree.map_with_path(
            lambda path, old: new if _is_first_kernel(path) else old, tree
        )

    return {
        "params": replaced(variables["params"], kernel),
        "masks": replaced(variables["masks"], mask),
    }
