"""The probabilistic boosting tree (Tu, 2005; reference 9 of the 2009 paper)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.geometry import Array


@struct.dataclass(eq=False)
class Tree:
    """A binary tree whose nodes are AdaBoost classifiers.

    A node's sum H gives q = 1 / (1 + exp(-2H)), the probability of going to its right child.

    Attributes:
      threshold: each stump's threshold. The stumps are ordered by node.
      weight: what each stump adds to each node's H when its feature is above the threshold.
      bias: each node's H when no feature is above its threshold.
      share: the share of positives among the training samples on each side of each node.
      children: the indices of each node's left and right child, or 0 where there is none.
      softness: the paper's ε. Where q is farther than this from ½, only one child is followed.
    """

    threshold: Float[Array, " stumps"]
    weight: Float[Array, "nodes stumps"]
    bias: Float[Array, " nodes"]
    share: Float[Array, "nodes 2"]
    children: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)
    softness: float = struct.field(pytree_node=False)

    def __call__(self, values: Float[Array, "samples stumps"]) -> Float[jax.Array, " samples"]:
        """The posterior q·p_right + (1 - q)·p_left, given the value of each stump's feature.

        For a child that is not followed, p is the share of positives on that side.
        """
        outputs = (self.threshold[:, None] < values.T).astype(jnp.float32)
        sums = jnp.matmul(self.weight, outputs, precision="highest") + self.bias[:, None]

        def posterior(node: int) -> jax.Array:
            total = jnp.zeros(())
            for side, child in enumerate(self.children[node]):
                chance = jax.nn.sigmoid((4 * side - 2) * sums[node])
                own = self.share[node, side]
                if child:
                    own = jnp.where(chance >= 0.5 - self.softness, posterior(child), own)
                total += chance * own
            return total

        return posterior(0)

    def top(self, nodes: int) -> "Tree":
        """The tree as it was when it had this many nodes. It reads the first of the features."""
        stumps = np.flatnonzero(np.any(self.weight[:nodes], 0)).max(initial=0) + 1
        children = tuple(tuple(c * (c < nodes) for c in pair) for pair in self.children[:nodes])
        rest = self.bias[:nodes], self.share[:nodes], children, self.softness
        return Tree(self.threshold[:stumps], self.weight[:nodes, :stumps], *rest)
