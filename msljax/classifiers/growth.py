"""Growing a probabilistic boosting tree, node by node. This runs on the host."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from msljax.classifiers.stumps import Stumps, adaboost, quantiles
from msljax.classifiers.tree import Tree
from msljax.geometry import Array
from msljax.geometry.arrays import host_generator

Values: TypeAlias = Callable[[np.ndarray, np.ndarray], Array]
"""`values(samples, features)` computes that part of the feature matrix, by row and column."""

_ROUTED_AT_ONCE = 2**15
_CUTS = 16


@dataclasses.dataclass(frozen=True)
class Growth:
    """The limits on a tree and on the work for each node.

    Attributes:
      nodes: the largest number of nodes.
      stumps: the number of stumps in each node but the root.
      root_stumps: the number of stumps in the root, which is evaluated for every hypothesis.
      samples: the number of samples that a node is boosted on. They are drawn by weight from those
        that reach it, half from each class, which bounds time and memory.
      features: the number of features that a node chooses from, drawn from the pool.
      least: a leaf with less weight than this in either class is not split.
      softness: see `Tree`.
    """

    nodes: int
    stumps: int
    root_stumps: int
    samples: int = 8192
    features: int = 2048
    least: float = 50.0
    softness: float = 0.1


class _Leaf(NamedTuple):
    parent: int
    side: int
    samples: Int[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    totals: Float[np.ndarray, " 2"]  # of the negatives and the positives

    @property
    def entropy(self) -> float:
        return float(special.entr(self.totals / self.totals.sum()).sum() * self.totals.sum())


def grow_tree(
    key: jax.Array,
    values: Values,
    is_positive: Bool[np.ndarray, " samples"],
    pool: int,
    growth: Growth,
) -> Iterator[tuple[Tree, Int[np.ndarray, " stumps"]]]:
    """Grows a tree, always at the leaf with the most entropy. Host only.

    A sample goes right if q > ½ + ε, left if q < ½ - ε, and otherwise both ways, weighted by q and
    1 - q. The feature matrix is never held: `values` is asked for pieces of two fixed shapes.

    Args:
      key: the PRNG key.
      values: computes features of samples.
      is_positive: each sample's class.
      pool: how many features there are.
      growth: the limits.

    Yields:
      After each node, the tree so far and the feature that each of its stumps reads.
    """
    rng = host_generator(key)

    def leaf(parent: int, side: int, samples: np.ndarray, weights: np.ndarray) -> _Leaf:
        return _Leaf(parent, side, samples, weights, np.bincount(is_positive[samples], weights, 2))

    everything = np.arange(len(is_positive), dtype=np.int32)
    leaves = [leaf(0, 0, everything, np.ones(len(everything), np.float32))]
    nodes: list[Stumps] = []
    children, share = np.zeros((growth.nodes, 2), int), np.zeros((growth.nodes, 2), np.float32)
    while leaves and (number := len(nodes)) < growth.nodes:
        here = leaves.pop(np.argmax([one.entropy for one in leaves]))
        children[here.parent, here.side] = number
        used = growth.stumps if number else growth.root_stumps
        stumps = _boosted(rng, values, here, is_positive, pool, growth, used)
        right = special.expit(2 * _sums(values, here.samples, stumps))
        for side, chance in enumerate((1 - right, right)):
            goes = chance >= 0.5 - growth.softness
            weights = here.weights * np.where(chance > 0.5 + growth.softness, 1, chance)
            new = leaf(number, side, here.samples[goes], weights[goes])
            # A pseudo-count of 1, split in the parent's proportion, keeps the share off 0 and 1.
            share[number, side] = (new.totals[1] + here.totals[1] / here.totals.sum()) / (
                new.totals.sum() + 1
            )
            if new.totals.min() >= growth.least:
                leaves.append(new)
        nodes.append(jax.tree.map(lambda part, n=used: part[:n] if part.ndim else part, stumps))
        yield _assembled(nodes, children, share, growth.softness)


def _boosted(
    rng: np.random.Generator,
    values: Values,
    leaf: _Leaf,
    is_positive: np.ndarray,
    pool: int,
    growth: Growth,
    used: int,
) -> Stumps:
    """A node's classifier, with its features numbered as in the pool."""
    count, drawn = growth.samples // 2, []
    for wanted in (False, True):
        ends = np.cumsum(leaf.weights * (is_positive[leaf.samples] == wanted), dtype=float)
        marks = (np.arange(count) + rng.uniform(1e-9, 1, count)) / count * ends[-1]
        drawn.append(leaf.samples[ends.searchsorted(marks)])
    samples = np.concatenate(drawn)
    features = rng.permutation(pool)[: growth.features]
    matrix = values(samples, features)
    rounds = max(growth.stumps, growth.root_stumps)
    stumps = jax.device_get(
        adaboost(matrix, is_positive[samples], _cuts(matrix), rounds=rounds, used=used)
    )
    return Stumps(features[stumps.feature], *stumps[1:])


@jax.jit
def _cuts(values: Array) -> jax.Array:
    return quantiles(values, _CUTS)


def _sums(values: Values, samples: np.ndarray, stumps: Stumps) -> Float[np.ndarray, " samples"]:
    sums = [
        _sum(
            values(
                np.resize(samples[first:][:_ROUTED_AT_ONCE], _ROUTED_AT_ONCE),
                np.asarray(stumps.feature),
            ),
            stumps,
        )
        for first in range(0, len(samples), _ROUTED_AT_ONCE)
    ]
    return np.concatenate(sums)[: len(samples)]


@jax.jit
def _sum(values: Array, stumps: Stumps) -> jax.Array:
    return jnp.matmul(values > stumps.threshold, stumps.weight, precision="highest") + stumps.bias


def _assembled(
    nodes: list[Stumps], children: np.ndarray, share: np.ndarray, softness: float
) -> tuple[Tree, np.ndarray]:
    feature, threshold, weight = (np.concatenate([node[n] for node in nodes]) for n in range(3))
    owner = np.repeat(np.arange(len(nodes)), [len(node.feature) for node in nodes])
    tree = Tree(
        threshold,
        weight * (owner == np.arange(len(nodes))[:, None]),
        np.array([node.bias for node in nodes]),
        share[: len(nodes)].copy(),
        tuple(map(tuple, children[: len(nodes)].tolist())),
        softness,
    )
    return tree, feature
