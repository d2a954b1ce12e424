"""Threshold-enforced sparsity (2015 paper, Algorithm 1), for any Flax MLP.

A *filter* is the weights of one unit in the first layer. The paper prunes each filter on its own,
which leaves nearly every input in use by some filter. Time is saved only when a sampling point is
dropped from all filters together, since it then need not be sampled.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jaxtyping import Bool

from msljax.classifiers.networks import Variables
from msljax.geometry import Array

FIRST_KERNEL = "trunk/layer_0/kernel"
"""Where a `Predictor` on a `SparseMLP` has its filters, which are the kernel's columns."""


def threshold_sparsity(
    variables: Variables,
    train: Callable[[Variables, int], Iterable[Variables]],
    counts: Iterable[int],
    *,
    layer: str = FIRST_KERNEL,
    points: int | None = None,
) -> Iterator[Variables]:
    """Algorithm 1: pre-trains, then prunes and retrains in rounds. Shapes never change.

    Args:
      variables: from `with_masks`.
      train: `train(variables, round)` trains the active weights (see `masked_step`) and yields the
        variables as often as it likes. Round 0 is the pre-training.
      counts: for each round, how many weights each filter keeps; see `pruning_counts`.
      layer: the path of the kernel to prune, such as "Dense_0/kernel".
      points: if given, the inputs belong to this many points, and `counts` are of whole points.

    Yields:
      What `train` yields.
    """
    for number, keep in enumerate([0, *counts]):
        if number and points:
            variables = prune_points(variables, points, keep, layer)
        elif number:
            variables = prune_filters(variables, keep, layer)
        for trained in train(variables, number):
            yield (variables := trained)


def pruning_counts(dense: int, keep: int, rounds: int) -> list[int]:
    """What remains after each round, if each takes the same proportion p of what is left."""
    counts = {round(count) for count in np.geomspace(dense, keep, rounds + 1)}
    return sorted(counts - {dense}, reverse=True)


def masked(params: Any, masks: Any) -> Any:
    """The parameters with every pruned weight exactly zero."""
    return jax.tree.map(lambda weight, mask: jnp.where(mask, weight, 0), params, masks)


def masked_step(
    loss: Callable[[Any], jax.Array],
    optimiser: optax.GradientTransformation,
    variables: Variables,
    state: optax.OptState,
) -> tuple[Variables, optax.OptState]:
    """One step on the active weights of `loss(params)`.

    The result is masked as well as the gradient, since momentum would revive a pruned weight.
    """
    params, masks = variables["params"], variables["masks"]
    updates, state = optimiser.update(masked(jax.grad(loss)(params), masks), state, params)
    return {"params": masked(optax.apply_updates(params, updates), masks), "masks": masks}, state


def prune_filters(variables: Variables, keep: int, layer: str = FIRST_KERNEL) -> Variables:
    """Lines 3 to 6 as printed: each filter keeps its `keep` largest weights. Host only."""
    kernel, mask = _layer(variables, layer)
    order = np.argsort(np.where(mask, -abs(kernel), 1), axis=0, kind="stable")
    return _renormalised(variables, layer, mask & (order.argsort(0) < keep))


def prune_points(
    variables: Variables, points: int, keep: int, layer: str = FIRST_KERNEL
) -> Variables:
    """Keeps the `keep` points with the largest weights over all filters. Host only."""
    kernel, mask = _layer(variables, layer)
    strength = np.linalg.norm((kernel * mask).reshape(points, -1), axis=1)
    kept = np.isin(np.arange(points), np.argsort(-strength, kind="stable")[:keep])
    return _renormalised(variables, layer, mask & kept.repeat(len(kernel) // points)[:, None])


def kept_points(masks: Any, points: int, layer: str = FIRST_KERNEL) -> Bool[Array, " points"]:
    """Which of the pattern's points some filter still reads."""
    return traverse_util.flatten_dict(masks, sep="/")[layer].reshape(points, -1).sum(1) > 0


def compacted(
    variables: Variables, points: int, layer: str = FIRST_KERNEL
) -> tuple[Variables, Bool[np.ndarray, " points"]]:
    """The same network without the rows of its pruned points, and which points remain."""
    kernel, mask = _layer(variables, layer)
    kept = np.asarray(kept_points(variables["masks"], points, layer))
    rows = kept.repeat(len(kernel) // points)
    return _with_layer(variables, layer, kernel[rows], mask[rows]), kept


def _layer(variables: Variables, layer: str) -> tuple[np.ndarray, np.ndarray]:
    flat = traverse_util.flatten_dict(variables, sep="/")
    return np.asarray(flat[f"params/{layer}"]), np.asarray(flat[f"masks/{layer}"])


def _with_layer(variables: Variables, layer: str, kernel: Array, mask: Array) -> Variables:
    flat = traverse_util.flatten_dict(variables, sep="/")
    flat |= {f"params/{layer}": kernel, f"masks/{layer}": mask}
    return traverse_util.unflatten_dict(flat, sep="/")


def _renormalised(variables: Variables, layer: str, mask: np.ndarray) -> Variables:
    """Applies the new mask and restores each filter's L1 norm (line 5 of Algorithm 1)."""
    kernel = _layer(variables, layer)[0]
    gain = abs(kernel).sum(0) / np.maximum(abs(kernel * mask).sum(0), 1e-12)
    return _with_layer(variables, layer, kernel * mask * gain, mask)
