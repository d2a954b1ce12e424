"""A stage expands candidates, evaluates them and keeps the best; a search chains stages."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Int

from msljax.geometry import Array
from msljax.imaging import Grid
from msljax.stages.candidates import Candidates, Evaluation, Evaluator
from msljax.stages.clustering import neighbours
from msljax.stages.sieves import Remaining, Sieve, sift
from msljax.stages.spaces import Space

Known: TypeAlias = Literal["position", "orientation", "pose"]
"""What a stage has estimated: the position, the position and orientation, or the whole pose."""


@struct.dataclass(eq=False)
class Stage:
    """One step of a search.

    Attributes:
      name: identifies the stage in settings, in progress reports and for `Model.stage`.
      space: expands the candidates into hypotheses.
      evaluator: scores the hypotheses, and may correct them.
      keep: how many candidates survive.
      pool: if this exceeds `keep`, the survivors are chosen for diversity among this many of the
        best. Otherwise one parent's hypotheses, all corrected to the same pose, can displace every
        other candidate.
      separation: in that choice, a box counts as a duplicate if a better one lies within this share
        of its diagonal.
      passes: how many times the best hypotheses are evaluated and corrected. A score is far more
        reliable at the corrected pose.
      inherit: the weight with which the parent's score is added to a hypothesis's own.
      chunk: how many hypotheses are evaluated at once.
      sieves: a cascade of cheap classifiers that hypotheses must pass to reach `evaluator`.
      knows: how much of the pose its survivors estimate. Their other parameters are only
        placeholders, so a search near a given box leaves those unconstrained. A stage that does
        not say is trusted only with what the stage before it knew, or with the position.
    """

    name: str = struct.field(pytree_node=False)
    space: Space
    evaluator: Evaluator
    keep: int = struct.field(pytree_node=False)
    pool: int = struct.field(pytree_node=False, default=0)
    separation: float = struct.field(pytree_node=False, default=0.0)
    passes: int = struct.field(pytree_node=False, default=1)
    inherit: float = struct.field(pytree_node=False, default=0.0)
    chunk: int = struct.field(pytree_node=False, default=1024)
    sieves: tuple[Sieve, ...] = ()
    knows: Known | None = struct.field(pytree_node=False, default=None)


def search(stages: Sequence[Stage], grid: Grid, start: Candidates) -> tuple[Candidates, ...]:
    """Runs the stages in turn on one image, from `start`, and returns each one's survivors."""
    survivors = [start]
    for stage in stages:
        survivors.append(run_stage(stage, grid, survivors[-1]))
    return tuple(survivors[1:])


def run_stage(stage: Stage, grid: Grid, parents: Candidates) -> Candidates:
    """The stage's survivors among the hypotheses that `parents` expand into, best first."""
    parents = jax.tree.map(jnp.asarray, parents)
    index, rank, evaluation = _best_hypotheses(stage, grid, parents)
    poses, parent = stage.space.hypotheses(grid, parents.pose, index)
    history = jnp.concatenate([parents.history[parent], evaluation.score[:, None]], -1)
    found = _corrected(Candidates(poses, parents.landmarks[parent], rank, history), evaluation)

    def again(_: int, carried: tuple[Candidates, Array]) -> tuple[Candidates, Array]:
        found, parent = carried
        evaluation = stage.evaluator(grid, found.pose)
        rank = _ranked(found.score - found.history[:, -1] + evaluation.score, found.valid)
        history = jnp.asarray(found.history).at[:, -1].set(evaluation.score)
        found = _corrected(dataclasses.replace(found, score=rank, history=history), evaluation)
        order = jax.lax.top_k(rank, len(rank))[1]
        return found[order], parent[order]

    if stage.passes > 1:
        found, parent = jax.lax.fori_loop(1, stage.passes, again, (found, parent))
    return found[_diverse(found, parent, stage)] if len(index) > stage.keep else found


def sifted(stage: Stage, grid: Grid, parents: Candidates) -> list[Remaining]:
    """All of the stage's hypotheses, then what remains of them after each sieve."""
    parents = jax.tree.map(jnp.asarray, parents)

    def score(sieve: Sieve, numbers: jax.Array) -> jax.Array:
        poses, parent = stage.space.hypotheses(grid, parents.pose, numbers)
        return _ranked(sieve.evaluator(grid, poses).score, parents.valid[parent])

    remaining = [Remaining(stage.space.count(grid, parents.pose))]
    for sieve in stage.sieves:
        remaining.append(sift(sieve, functools.partial(score, sieve), remaining[-1], stage.keep))
    return remaining


def _best_hypotheses(
    stage: Stage, grid: Grid, parents: Candidates
) -> tuple[Int[Array, " best"], Array, Evaluation]:
    """The numbers, ranks and evaluations of the best hypotheses, by a running top k."""
    remaining = sifted(stage, grid, parents)[-1]
    count, wanted = remaining.count, max(stage.keep, stage.pool)

    # `jit` caches the trace, so finding the result's shapes below does not trace it a second time.
    @functools.partial(jax.jit, inline=True)
    def evaluate(index: jax.Array) -> tuple[Array, Array, Evaluation]:
        real = remaining.at(index)
        poses, parent = stage.space.hypotheses(grid, parents.pose, real)
        evaluation = stage.evaluator(grid, poses)
        rank = evaluation.score
        if stage.inherit:
            rank += stage.inherit * parents.score[parent]
        return real, _ranked(rank, (index < count) & parents.valid[parent]), evaluation

    def top(entries: tuple[Array, Array, Evaluation]) -> tuple[Array, Array, Evaluation]:
        order = jax.lax.top_k(entries[1], min(wanted, len(entries[1])))[1]
        return jax.tree.map(lambda leaf: leaf[order], entries)

    if isinstance(count, int) and count <= stage.chunk:
        return top(evaluate(jnp.arange(count)))

    def merge(
        chunk: jax.Array, best: tuple[Array, Array, Evaluation]
    ) -> tuple[Array, Array, Evaluation]:
        new = top(evaluate(chunk * stage.chunk + jnp.arange(stage.chunk)))
        return top(jax.tree.map(lambda *leaves: jnp.concatenate(leaves), best, new))

    index, rank, evaluation = jax.tree.map(
        lambda like: jnp.zeros((wanted, *like.shape[1:]), like.dtype),
        evaluate.eval_shape(jnp.arange(stage.chunk)),
    )
    chunks = (count + stage.chunk - 1) // stage.chunk
    return jax.lax.fori_loop(0, chunks, merge, (index, rank - jnp.inf, evaluation))


def _diverse(found: Candidates, parent: Int[Array, " pool"], stage: Stage) -> Int[Array, " keep"]:
    """The indices of the best of each parent, then the second best, and so on.

    Duplicates of better boxes are taken last.
    """
    count = len(parent)
    repeated = jnp.tril(neighbours(found.pose, stage.separation), -1).any(1)
    better_siblings = jnp.tril((parent[:, None] == parent) & ~repeated, -1).sum(1)
    priority = jnp.where(found.valid, jnp.where(repeated, count, better_siblings), count + 1)
    # top_k prefers the lower index in a tie, and that is the better score.
    return jnp.sort(jax.lax.top_k(-priority.astype(jnp.float32), stage.keep)[1])


def _ranked(score: Array, valid: Array) -> jax.Array:
    """The scores with -inf where they are invalid or NaN, which `top_k` would put first."""
    return jnp.where(valid & ~jnp.isnan(score), score, -jnp.inf)


def _corrected(found: Candidates, evaluation: Evaluation) -> Candidates:
    if evaluation.landmarks is not None:
        found = dataclasses.replace(found, landmarks=found.pose.from_box(evaluation.landmarks))
    if evaluation.step is not None:
        found = dataclasses.replace(found, pose=found.pose.moved(evaluation.step))
    return found
