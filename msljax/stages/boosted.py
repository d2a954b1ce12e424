"""The evaluator that scores poses with a probabilistic boosting tree."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.classifiers import Tree
from msljax.features import Haar, Steerable
from msljax.geometry import Array, Pose
from msljax.imaging import Grid
from msljax.stages.candidates import Evaluation

F = TypeVar("F", bound=Haar | Steerable)


@struct.dataclass(eq=False)
class Boosted:
    """An evaluator whose score is the log odds of a boosting tree's posterior.

    Attributes:
      features: the feature that each of the tree's stumps reads, in the stumps' order.
      tree: the classifier.
      prior: the log odds of a positive among the training samples. It is subtracted from the score,
        so that the score does not depend on how many negatives there were.
    """

    features: Haar | Steerable
    tree: Tree
    prior: Float[Array, ""]

    def __call__(self, grid: Grid, poses: Pose) -> Evaluation:
        """Scores a batch of poses."""
        posterior = jnp.clip(self.tree(self.features(grid, poses)), 1e-30, 1 - 1e-6)
        return Evaluation(jnp.log(posterior) - jnp.log1p(-posterior) - self.prior)

    def top(self, nodes: int) -> "Boosted":
        """The cheaper evaluator that uses only the tree's first nodes. Host only."""
        tree = self.tree.top(nodes)
        return Boosted(selected(self.features, np.arange(len(tree.threshold))), tree, self.prior)


def selected(features: F, index: np.ndarray) -> F:
    """The features with these indices."""
    return jax.tree.map(lambda leaf: leaf[index], features)
