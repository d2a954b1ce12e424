"""The loop that trains a search stage after stage, for every method.

Each stage learns from the candidates that the stages before it leave on the training images, as it
will meet them at detection. On those images the earlier stages are nearly always right, so they
are made to keep their runners-up too, which stand in for their mistakes on new images. This is
hard negative mining.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from msljax.progress import Progress
from msljax.stages.candidates import Candidates
from msljax.stages.learning.training_set import Shards, TrainingSet
from msljax.stages.stage import Stage, run_stage


class StagePlan(NamedTuple):
    """How one stage is trained.

    Attributes:
      train: takes the training set and, for each of `shards`, the previous stage's survivors on
        its cases. It yields the share of its own work that is done, and finally the trained stage
        as `Progress.finished`.
      shards: the numbers of the shards that the stage learns from.
      cost: the time that it takes, relative to the other stages.
    """

    train: Callable[[Shards, Sequence[Candidates]], Iterator[Progress]]
    shards: Sequence[int]
    cost: float = 1.0


def train_stages(
    plans: Sequence[StagePlan],
    start: Candidates,
    data: Shards,
    *,
    for_mining: Callable[[Stage], Stage],
    mined_cases: int | None = None,
    finished: Sequence[Stage] = (),
) -> Generator[Progress, None, tuple[Stage, ...]]:
    """Trains the stages in order, yields the progress of the whole, and returns the stages.

    Args:
      plans: one for each stage.
      start: the candidates that the first stage expands.
      data: the training set. Only one of its shards is loaded at a time.
      for_mining: changes a trained stage so that it keeps its runners-up too.
      mined_cases: the search runs on only this many of a shard's cases. By default it runs on all.
      finished: the first stages, if an interrupted run has already trained them.
    """
    data, stages = data._replace(load=_last_one_cached(data.load)), list(finished)
    parents: dict[int, Candidates] = {}

    def mined(shard: int) -> Candidates:
        """The survivors of the stages so far. Those of the stage before are reused, if at hand."""
        cases = data.load(shard)
        if shard in parents:
            survivors, to_run = parents[shard], stages[-1:]
        else:
            survivors, to_run = start.repeated(len(cases.landmarks[:mined_cases])), stages
        for stage in to_run:
            survivors = jax.device_get(survivors_of(for_mining(stage), cases, survivors))
        return survivors

    total = math.fsum(plan.cost for plan in plans)
    for plan in plans[len(finished) :]:
        done = math.fsum(earlier.cost for earlier in plans[: len(stages)])
        parents = {shard: parents[shard] for shard in plan.shards if shard in parents}
        for shard in plan.shards:
            parents[shard] = mined(shard)
        for progress in plan.train(data, [parents[shard] for shard in plan.shards]):
            yield progress._replace(done=(done + progress.done * plan.cost) / total)
        assert progress.finished is not None, "a stage's training must end with the stage"
        stages.append(progress.finished)
    return tuple(stages)


@jax.jit
def survivors_of(stage: Stage, data: TrainingSet, parents: Candidates) -> Candidates:
    """Runs a stage on the first training cases, as many as have parents."""
    cases = jnp.arange(len(parents.score))
    return jax.lax.map(lambda case: run_stage(stage, data.grid[case], parents[case]), cases)


def _last_one_cached(load: Callable[[int], TrainingSet]) -> Callable[[int], TrainingSet]:
    """Unlike `functools.lru_cache(1)`, this frees the cached shard before it loads another."""
    cache: dict[int, TrainingSet] = {}

    def cached(shard: int) -> TrainingSet:
        if shard not in cache:
            cache.clear()
            cache[shard] = load(shard)
        return cache[shard]

    return cached
