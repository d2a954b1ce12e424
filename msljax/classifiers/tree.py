"""The probabilistic boosting tree (Tu, 2005; reference 9 of the 2009 paper)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.geometry import Array


@struct.dataclass(eq=False)
class Tree:
    """Each node is an AdaBoost sum H, and q = 1 / (1 + exp(-2H)) leans left (0) or right (1).

    Attributes:
      threshold: of each stump. A node's stumps follow those of the node before.
      weight: what each stump adds to each node's H when its feature is above the threshold.
      bias: each node's H without any.
      share: of positives among the training samples that went to each side of each node.
      children: each node's left and right child, which come after it; 0 is none.
      softness: ε. Where q is farther than this from ½, it is decisive.
    """

    threshold: Float[Array, " stumps"]
    weight: Float[Array, "nodes stumps"]
    bias: Float[Array, " nodes"]
    share: Float[Array, "nodes 2"]
    children: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)
    softness: float = struct.field(pytree_node=False)

    def __call__(self, values: Float[Array, "samples stumps"]) -> Float[jax.Array, " samples"]:
        """The posterior q·p_right + (1 - q)·p_left, given each stump's feature.

        Where q is decisive, the unlikely child's p is replaced by its share of positives.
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
