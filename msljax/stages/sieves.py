"""Cheap classifiers that thin out a stage's hypotheses before its own evaluator sees them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Float, Int

from msljax.geometry import Array
from msljax.stages.candidates import Evaluator

# This many hypotheses are scored before each `top_k`, which costs far more than scoring one chunk.
_BLOCK = 2**17


@struct.dataclass(eq=False)
class Sieve:
    """A cheap classifier in a cascade. The hypotheses that it rejects are not evaluated again.

    Attributes:
      evaluator: scores the hypotheses. Any correction that it predicts is ignored.
      capacity: the most hypotheses that can pass. If more reach the threshold, the best are kept.
      threshold: the least score that passes. If fewer hypotheses reach it than the stage keeps, the
        best of the others pass too, so that there is always an answer.
      chunk: how many hypotheses are evaluated at once.
    """

    evaluator: Evaluator
    capacity: int = struct.field(pytree_node=False)
    threshold: Float[Array, ""] | None = None
    chunk: int = struct.field(pytree_node=False, default=4096)


@struct.dataclass(eq=False)
class Remaining:
    """The hypotheses that the sieves so far have passed.

    They are the first `count` entries of `numbers`, or of the whole space if `numbers` is None.
    """

    count: int | Int[jax.Array, ""]
    numbers: Int[jax.Array, " capacity"] | None = None

    def at(self, index: Int[jax.Array, " poses"]) -> Int[jax.Array, " poses"]:
        """The numbers that these entries have in the space. An index past the end is clipped."""
        index = jnp.clip(index, 0, self.count - 1)
        return index if self.numbers is None else self.numbers[index]


def sift(
    sieve: Sieve, score: Callable[[jax.Array], Array], remaining: Remaining, least: int
) -> Remaining:
    """The remaining hypotheses that pass the sieve, best first, and at least `least` of them.

    `score` maps the numbers of hypotheses to the sieve's scores.
    """
    count, most = remaining.count, _BLOCK
    if remaining.numbers is not None:
        most = len(remaining.numbers)
    elif isinstance(count, int):
        most = min(count, most)
    chunk = min(sieve.chunk, most)
    block = -(-most // chunk) * chunk

    def through_block(number: jax.Array, best: tuple[Array, Array]) -> tuple[jax.Array, jax.Array]:
        first = number * block

        def through_chunk(part: jax.Array, scores: jax.Array) -> jax.Array:
            index = first + part * chunk + jnp.arange(chunk)
            new = jnp.where(index < count, score(remaining.at(index)), -jnp.inf)
            return jax.lax.dynamic_update_slice_in_dim(scores, new, part * chunk, 0)

        chunks = -(-jnp.minimum(count - first, block) // chunk)
        scores = jax.lax.fori_loop(0, chunks, through_chunk, jnp.full(block, -jnp.inf, float))
        scores, order = jax.lax.top_k(jnp.concatenate([scores, best[0]]), sieve.capacity)
        earlier = jnp.asarray(best[1])[jnp.maximum(order - block, 0)]
        return scores, jnp.where(order < block, remaining.at(first + order), earlier)

    # With a weakly typed carry, JAX would trace each loop's body twice.
    none = jnp.full(sieve.capacity, -jnp.inf, float), jnp.zeros(sieve.capacity, jnp.int32)
    scores, numbers = jax.lax.fori_loop(0, -(-count // block), through_block, none)
    passes = scores > -jnp.inf
    if sieve.threshold is not None:
        passes &= (scores >= sieve.threshold) | (jnp.arange(sieve.capacity) < least)
    return Remaining(passes.sum(), numbers)
