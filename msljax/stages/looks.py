"""Searching again, on a shifted lattice, when the best score is low. Each search is a *look*.

Most misses happen in the first stage, where the one lattice site near the object scores just too
low to survive. A shifted lattice gives the object another chance, and only the few hard images take
the extra time.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from msljax.imaging import Grid
from msljax.stages.candidates import Candidates
from msljax.stages.spaces import Positions
from msljax.stages.stage import Stage, search

# The lattice's offset in each look, in steps. Together the looks cover a square lattice of half the
# step in 2D, and a face-centred cubic one in 3D.
_PHASES = np.array([[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]], np.float32)

MOST_LOOKS = len(_PHASES)


def search_until_sure(
    stages: Sequence[Stage], grid: Grid, start: Candidates, looks: int, sure_score: float
) -> Candidates:
    """The last stage's survivors from up to `looks` searches, best first.

    The first stage's space must be `Positions`. No further search is made once a candidate's score
    reaches `sure_score`.
    """
    first, *later = stages
    lattice = first.space
    assert isinstance(lattice, Positions)

    # `jit` caches the trace, so finding the result's shapes below does not trace it a second time.
    @jax.jit
    def look(number: jax.Array) -> Candidates:
        shifted = dataclasses.replace(lattice, phase=jnp.asarray(_PHASES)[number, : start.pose.dim])
        found = search([dataclasses.replace(first, space=shifted), *later], grid, start)[-1]
        return jax.tree.map(lambda leaf: jnp.concatenate([leaf] * looks), found)

    def next_look(carried: tuple[jax.Array, Candidates]) -> tuple[jax.Array, Candidates]:
        number, found = carried
        found = jax.tree.map(
            lambda old, new: jnp.where(look_of_slot < number, old.T, new.T).T, found, look(number)
        )
        # The slots of later looks repeat this look's boxes, to stay finite, and are marked invalid.
        score = jnp.where(look_of_slot <= number, found.score, -jnp.inf)
        return number + 1, dataclasses.replace(found, score=score)

    def is_unsure(carried: tuple[jax.Array, Candidates]) -> jax.Array:
        number, found = carried
        return (number == 0) | ((number < looks) & (found.score.max() < sure_score))

    empty = jax.tree.map(jnp.zeros_like, look.eval_shape(zero := jnp.int32(0)))
    look_of_slot = np.arange(looks).repeat(len(empty.score) // looks)
    found: Candidates = jax.lax.while_loop(is_unsure, next_look, (zero, empty))[1]
    return found[jax.lax.top_k(found.score, len(look_of_slot))[1]]
