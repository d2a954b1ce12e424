"""The loop that trains stage after stage, with stages that only add 1 to x."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msljax import Pose
from msljax.imaging import Grid, concatenate
from msljax.progress import Progress
from msljax.stages import (
    Candidates,
    Evaluation,
    Shards,
    Stage,
    StagePlan,
    Steps,
    Symmetry,
    TrainingSet,
    train_stages,
)

BOX = Pose(np.zeros((1, 2)), np.eye(2)[None], np.ones((1, 2)))
INDIFFERENT = jax.tree_util.Partial(lambda grid, poses: Evaluation(jnp.zeros(len(poses.size))))
STAGE = Stage("any", Steps(np.eye(5)[:1]), INDIFFERENT, keep=1)


@pytest.mark.parametrize("resumed", [0, 2])
@pytest.mark.parametrize("shards", [[[0, 1]] * 4, [[0], [1], [0], [0]]], ids=["all", "by turns"])
def test_each_stage_gets_the_survivors_of_all_before_it_one_shard_at_a_time(shards, resumed):
    loaded, given = weakref.WeakSet(), []

    def load(_):
        assert not loaded
        grid = concatenate([Grid.placeholder(2)] * 3)
        data = jax.device_put(TrainingSet(grid, BOX[[0] * 3], np.zeros((3, 0, 2)), Symmetry()))
        loaded.add(data)
        return data

    def train(data, parents):
        given.append([own.pose.center[:, 0, 0].tolist() for own in parents])
        yield Progress("any", 1, finished=STAGE)

    run = train_stages(
        [StagePlan(train, own, cost) for own, cost in zip(shards, (1, 2, 3, 4), strict=True)],
        Candidates.from_poses(BOX),
        Shards([np.arange(3)] * 2, load),
        for_mining=lambda stage: stage,
        mined_cases=2,
        finished=[STAGE] * resumed,
    )
    assert [progress.done for progress in run] == [0.1, 0.3, 0.6, 1][resumed:]
    assert given == [[[x, x]] * len(own) for x, own in enumerate(shards)][resumed:]
