"""Training a `Boosted` evaluator on labelled poses."""

from collections.abc import Iterator

import jax
import numpy as np

from msljax.classifiers import Growth, grow_tree
from msljax.features import Haar, Steerable
from msljax.geometry import Array, Pose
from msljax.imaging import Grid
from msljax.stages.boosted import Boosted, selected
from msljax.stages.learning.samples import Samples

_VALUES_AT_ONCE = 2**16  # About this many feature values fit into a CPU's cache.


def train_boosted(
    key: jax.Array, pool: Haar | Steerable, grid: Grid, samples: Samples, growth: Growth
) -> Iterator[Boosted]:
    """Grows a tree on features from the pool, and yields the evaluator after each node."""

    def values(rows: np.ndarray, columns: np.ndarray) -> jax.Array:
        return _values(selected(pool, columns), grid, samples.case[rows], samples.pose[rows])

    is_positive = np.asarray(samples.is_positive)
    prior = np.log(is_positive.sum() / (~is_positive).sum(), dtype=np.float32)
    count = len(jax.tree.leaves(pool)[0])
    for tree, chosen in grow_tree(key, values, is_positive, count, growth):
        yield Boosted(selected(pool, chosen), tree, np.asarray(prior))


@jax.jit
def _values(features: Haar | Steerable, grid: Grid, case: Array, poses: Pose) -> jax.Array:
    count = len(jax.tree.leaves(features)[0])
    chunk = np.gcd(len(case), 2 ** int(np.log2(max(_VALUES_AT_ONCE / count, 64))))
    chunks = jax.tree.map(lambda leaf: leaf.reshape(-1, chunk, *leaf.shape[1:]), (case, poses))
    return jax.lax.map(lambda one: features(grid[one[0]], one[1]), chunks).reshape(-1, count)
