"""The evaluator that scores poses with a probabilistic boosting tree, and its training."""

from collections.abc import Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.classifiers import Growth, Tree, grow_tree
from msljax.features import Haar, Steerable
from msljax.geometry import Array, Pose
from msljax.imaging import Grid
from msljax.stages.candidates import Evaluation
from msljax.stages.learning.samples import Samples

F = TypeVar("F", bound=Haar | Steerable)

_VALUES_AT_ONCE = 2**16  # about what stays in a CPU's cache


@struct.dataclass(eq=False)
class Boosted:
    """Pose batch to features to the log odds of the tree's posterior.

    Attributes:
      features: the one that each stump chose, and no others.
      tree: the classifier.
      prior: the log odds of its training samples. They are taken off the score, which then stands
        for even odds whatever the number of negatives was.
    """

    features: Haar | Steerable
    tree: Tree
    prior: Float[Array, ""]

    def __call__(self, grid: Grid, poses: Pose) -> Evaluation:
        """Scores a batch of poses."""
        posterior = jnp.clip(self.tree(self.features(grid, poses)), 1e-30, 1 - 1e-6)
        return Evaluation(jnp.log(posterior) - jnp.log1p(-posterior) - self.prior)

    def top(self, nodes: int) -> "Boosted":
        """The evaluator of the tree's first nodes alone. Host only."""
        tree = self.tree.top(nodes)
        return Boosted(_chosen(self.features, np.arange(len(tree.threshold))), tree, self.prior)


def train_boosted(
    key: jax.Array, pool: Haar | Steerable, grid: Grid, samples: Samples, growth: Growth
) -> Iterator[Boosted]:
    """Grows a tree on features from the pool, and yields the evaluator after each node."""

    def values(rows: np.ndarray, columns: np.ndarray) -> jax.Array:
        return _values(_chosen(pool, columns), grid, samples.case[rows], samples.pose[rows])

    is_positive = np.asarray(samples.is_positive)
    prior = np.log(is_positive.sum() / (~is_positive).sum(), dtype=np.float32)
    count = len(jax.tree.leaves(pool)[0])
    for tree, chosen in grow_tree(key, values, is_positive, count, growth):
        yield Boosted(_chosen(pool, chosen), tree, np.asarray(prior))


def _chosen(features: F, index: np.ndarray) -> F:
    return jax.tree.map(lambda leaf: leaf[index], features)


@jax.jit
def _values(features: Haar | Steerable, grid: Grid, case: Array, poses: Pose) -> jax.Array:
    count = len(jax.tree.leaves(features)[0])
    chunk = np.gcd(len(case), 2 ** int(np.log2(max(_VALUES_AT_ONCE / count, 64))))
    chunks = jax.tree.map(lambda leaf: leaf.reshape(-1, chunk, *leaf.shape[1:]), (case, poses))
    return jax.lax.map(lambda one: features(grid[one[0]], one[1]), chunks).reshape(-1, count)
