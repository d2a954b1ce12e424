"""Algorithm 1 and the negative-filtering cascade of the 2015 paper."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import random_poses

from msljax import Image
from msljax.classifiers import (
    SparseMLP,
    balanced_batches,
    compacted,
    masked_step,
    prune_filters,
    prune_points,
    pruning_counts,
    threshold_sparsity,
    train_cascade,
    with_masks,
)
from msljax.features import Intensities, regular_pattern
from msljax.imaging import GridPlan, prepare
from msljax.stages import Candidates, Network, Sieve, Stage, Steps, run_stage, sifted


class AnyMLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(5)(x))
        return nn.Dense(1)(hidden)[:, 0]


@pytest.mark.parametrize("points", [None, 40], ids=["filter", "points"])
def test_algorithm_1_on_a_plain_flax_mlp(rng, points):
    x = rng.normal(size=(256, 40)).astype(np.float32)
    y, module, optimiser = x[:, 7] - x[:, 30], AnyMLP(), optax.adam(0.02)
    traces, rounds = [], []

    def loss(params):
        return jnp.mean((module.apply({"params": params}, x) - y) ** 2)

    @jax.jit
    def steps(variables, state):
        traces.append(None)
        return jax.lax.fori_loop(
            0, 150, lambda _, c: masked_step(loss, optimiser, *c), (variables, state)
        )

    start = with_masks(module.init(jax.random.key(0), x)["params"])
    state = optimiser.init(start["params"])

    def train(variables, number):
        nonlocal state  # momentum is carried on, and must revive nothing
        trained, state = steps(variables, state)
        rounds.append([np.asarray(v["params"]["Dense_0"]["kernel"]) for v in (variables, trained)])
        yield trained

    counts = pruning_counts(40, 5, 3)
    *_, last = threshold_sparsity(start, train, counts, layer="Dense_0/kernel", points=points)
    assert counts == [20, 10, 5]
    for (_, before), (pruned, after), count in zip(rounds, rounds[1:], counts, strict=False):
        np.testing.assert_allclose(abs(pruned).sum(0), abs(before).sum(0), rtol=1e-5)
        assert (np.count_nonzero(pruned, 0) == count).all()
        assert not after[pruned == 0].any()
        assert not pruned[before == 0].any()
        if points:
            assert pruned.any(1).sum() == count
        else:
            np.testing.assert_array_equal(
                pruned != 0, abs(before) >= np.sort(abs(before), 0)[-count]
            )
    assert len(traces) == 1
    assert jax.tree.structure(last["masks"]) == jax.tree.structure(last["params"])
    assert loss(last["params"]) < 0.05 * y.var()


def network(rng, widths):
    none = np.zeros((0, 2))
    pattern = regular_pattern(6, np.full(2, 0.85))
    empty = Network(
        Intensities(),
        SparseMLP(widths, "sigmoid"),
        False,
        pattern,
        none[:, 0],
        none[:, 0],
        none,
        none,
    )
    like = jax.eval_shape(empty.initialised, jax.random.key(0)).variables["params"]
    params = jax.tree.map(lambda p: rng.normal(0, 0.3, p.shape).astype(np.float32), like)
    return dataclasses.replace(empty, variables=with_masks(params))


@pytest.fixture
def grid(rng):
    return prepare(Image(rng.uniform(1, 2, (90, 70)), np.eye(3)), GridPlan(1.0))


score = jax.jit(lambda evaluator, grid, poses: evaluator(grid, poses).score)


@pytest.mark.parametrize("prune", [lambda v: prune_points(v, 36, 9), lambda v: prune_filters(v, 3)])
def test_compacted_inference_equals_the_masked_dense_network(rng, grid, prune):
    dense, poses = network(rng, (6, 4)), random_poses(rng, 20, 2, reach=20)
    dense = dataclasses.replace(dense, variables=prune(dense.variables))
    variables, kept = compacted(dense.variables, 36)
    small = dataclasses.replace(dense, variables=variables, points=dense.points[kept])
    assert len(small.points) <= 18
    np.testing.assert_allclose(score(small, grid, poses), score(dense, grid, poses), atol=1e-4)


@pytest.mark.parametrize(
    ("share", "capacity", "passed"),
    [(0.3, 200, 90), (0.3, 40, 40), (0, 40, 12)],
    ids=["threshold", "capacity", "none"],
)
def test_a_cascade_scores_its_survivors_as_the_main_network_alone_would(
    rng, grid, monkeypatch, share, capacity, passed
):
    monkeypatch.setattr("msljax.stages.sieves._BLOCK", 128)  # so that several blocks are merged
    first, second, main = network(rng, (4,)), network(rng, (4,)), network(rng, (8, 4))
    poses = random_poses(rng, 300, 2, reach=20)
    scores = [np.asarray(score(one, grid, poses)) for one in (first, second, main)]
    threshold = np.quantile(scores[0], 1 - share) + 1e-3 * (share == 0)
    sieves = Sieve(first, capacity, np.float32(threshold), chunk=32), Sieve(second, 25, chunk=16)
    stage = Stage("any", Steps(np.zeros((1, 5))), main, keep=12, chunk=8, sieves=sieves)
    found, remaining = jax.jit(lambda *a: (run_stage(*a), sifted(*a)))(
        stage, grid, Candidates.from_poses(poses)
    )

    wanted = np.arange(300)
    for own, count in zip(scores, (passed, 25, 12), strict=True):
        wanted = wanted[np.argsort(-own[wanted])[:count]]
    assert [int(r.count) for r in remaining] == [300, passed, min(passed, 25)]
    np.testing.assert_allclose(found.pose.center, poses.center[wanted], atol=1e-4)
    np.testing.assert_allclose(found.score, scores[2][wanted], atol=1e-5)


def cascade_of(columns, is_positive):
    """The cascade whose n-th classifier is the n-th column."""
    unused = iter(columns)

    def train(numbers):
        yield len(numbers)
        return next(unused)

    growing = train_cascade(train, lambda column, numbers: column[numbers], is_positive, most=5)
    try:
        while True:
            next(growing)
    except StopIteration as end:
        return end.value


def test_a_cascade_loses_no_positive_and_grows_until_balanced_or_stuck(rng):
    is_positive = np.arange(20_000) < 100
    telling = rng.uniform(size=(5, 20_000)) + 0.9 * is_positive
    cascade = cascade_of(telling, is_positive)
    assert len(cascade.classifiers) == 3
    assert is_positive[cascade.survivors].sum() == 100 >= len(cascade.survivors) / 2
    assert cascade.thresholds[0] == pytest.approx(telling[0, :100].min(), abs=2e-3)

    stuck = cascade_of(rng.uniform(size=(5, 20_000)), is_positive)
    assert len(stuck.classifiers) == 1
    assert is_positive[stuck.survivors].sum() == 100


def test_batches_are_balanced_and_an_epoch_holds_every_positive_once(rng):
    is_positive = rng.permutation(1000) < 12
    batches = balanced_batches(rng, is_positive, 8)
    epoch = np.stack([next(batches) for _ in range(3)])
    assert is_positive[epoch].sum(1).tolist() == [4] * 3
    assert sorted(epoch[is_positive[epoch]]) == np.flatnonzero(is_positive).tolist()


def test_the_factors_of_equation_4():
    chances = np.array([[0.8, 0.4, 0.3]])
    found = Candidates(None, None, np.zeros(1), np.log(chances / (1 - chances)))
    np.testing.assert_allclose(found.factors, [[0.8, 0.5, 0.75]])
