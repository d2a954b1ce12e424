"""Searching again where a search is unsure of its answer.

Most misses are lost early, by a hair: the one site near the object scored too low. A shifted
lattice gives the object another chance, and only the few hard images pay for it.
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

# Together these make a square lattice of half the step, or a face-centred cubic one.
_PHASES = np.array([[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]], np.float32)

MOST_LOOKS = len(_PHASES)


def search_until_sure(
    stages: Sequence[Stage], grid: Grid, start: Candidates, looks: int, sure_score: float
) -> Candidates:
    """The last stage's survivors of up to `looks` searches, best first.

    The first stage must expand into `Positions`. The looks end once a score reaches `sure_score`.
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

    def again(carried: tuple[jax.Array, Candidates]) -> tuple[jax.Array, Candidates]:
        number, found = carried
        found = jax.tree.map(
            lambda old, new: jnp.where(owner < number, old.T, new.T).T, found, look(number)
        )
        # The places of looks that are still to come hold copies, which are real boxes but invalid.
        score = jnp.where(owner <= number, found.score, -jnp.inf)
        return number + 1, dataclasses.replace(found, score=score)

    def goes_on(carried: tuple[jax.Array, Candidates]) -> jax.Array:
        number, found = carried
        return (number == 0) | ((number < looks) & (found.score.max() < sure_score))

    empty = jax.tree.map(jnp.zeros_like, look.eval_shape(zero := jnp.int32(0)))
    owner = np.arange(looks).repeat(len(empty.score) // looks)
    found: Candidates = jax.lax.while_loop(goes_on, again, (zero, empty))[1]
    return found[jax.lax.top_k(found.score, len(owner))[1]]
