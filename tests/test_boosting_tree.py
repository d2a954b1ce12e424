"""AdaBoost and the probabilistic boosting tree, against plain NumPy versions."""

import jax
import numpy as np
import pytest
from scipy.special import expit

from msljax.classifiers import Growth, adaboost, grow_tree


def plain_adaboost(values, positive, thresholds, rounds):
    weights, total = np.full(len(values), 1 / len(values)), np.zeros(len(values))
    for _ in range(rounds):
        options = []
        for feature, cuts in enumerate(thresholds):
            for above in values[:, feature] > cuts[:, None]:
                mass = [
                    [
                        weights[(above == side) & (positive == c)].sum() + 1 / len(values)
                        for c in (0, 1)
                    ]
                    for side in (0, 1)
                ]
                says = np.array([np.log(yes / no) / 2 for no, yes in mass])
                options.append((sum(np.sqrt(no * yes) for no, yes in mass), says[above * 1]))
        says = min(options, key=lambda option: option[0])[1]
        total += says
        weights *= np.exp(np.where(positive, -says, says))
        weights /= weights.sum()
    return total


def test_adaboost_equals_a_plain_version(rng):
    values = rng.normal(size=(300, 6)).astype(np.float32)
    positive = values[:, 1] - values[:, 4] ** 2 + rng.normal(0, 0.5, 300) > -0.5
    thresholds = np.quantile(values, [0.1, 0.3, 0.5, 0.7, 0.9], 0).T.astype(np.float32)
    for used in (12, 5):
        stumps = jax.device_get(adaboost(values, positive, thresholds, rounds=12, used=used))
        sums = (values[:, stumps.feature] > stumps.threshold) @ stumps.weight + stumps.bias
        np.testing.assert_allclose(
            sums, plain_adaboost(values, positive, thresholds, used), atol=1e-4
        )


@pytest.fixture(scope="module")
def grown():
    """Two opposite corners are positive, which no sum of stumps can tell from the other two."""
    values = np.random.default_rng(0).uniform(-1, 1, (50_000, 5)).astype(np.float32)
    positive, asked = values[:, 0] * values[:, 3] > 0.3, set()

    def piece(rows, columns):
        asked.add((len(rows), len(columns)))
        return values[rows][:, columns]

    growth = Growth(nodes=12, stumps=6, root_stumps=1, samples=1024)
    return values, positive, asked, list(grow_tree(jax.random.key(0), piece, positive, 5, growth))


def sums_of(tree, row):
    return tree.weight.astype(float) @ (row > tree.threshold) + tree.bias


def test_the_tree_learns_what_one_node_cannot(grown):
    values, positive, asked, trees = grown
    tree, features = trees[-1]
    posterior = jax.jit(type(tree).__call__)(tree, values[:, features])
    assert np.mean((posterior > 0.4) != positive) < 0.05 < positive.mean() / 3
    assert any(all(pair) for pair in tree.children)  # it branches, and is no mere cascade
    assert asked == {(1024, 5), (2**15, 6)}  # never the whole matrix


def test_the_posterior_equals_a_plain_recursion(grown):
    values, _, _, trees = grown
    tree, features = trees[-1]

    def posterior(sums, node):
        q, (left, right) = expit(2 * sums[node]), tree.children[node]
        p_left = posterior(sums, left) if left and q <= 0.6 else tree.share[node, 0]
        p_right = posterior(sums, right) if right and q >= 0.4 else tree.share[node, 1]
        return q * p_right + (1 - q) * p_left

    rows = values[:300, features]
    wanted = [posterior(sums_of(tree, row), 0) for row in rows]
    np.testing.assert_allclose(jax.jit(type(tree).__call__)(tree, rows), wanted, atol=1e-5)


def test_doubtful_samples_go_both_ways_with_their_weights(grown):
    values, positive, _, trees = grown
    tree, features = trees[-1]
    q = expit(2 * ((values[:, features] > tree.threshold) @ tree.weight.T + tree.bias))
    assert (abs(q - 0.5) < 0.1).any()

    def check(node, weights):
        right = np.select([q[:, node] > 0.6, q[:, node] < 0.4], [1, 0], q[:, node])
        for side, own in enumerate([weights * (1 - right), weights * right]):
            assert tree.share[node, side] == pytest.approx(own @ positive / own.sum(), abs=0.02)
            if child := tree.children[node][side]:
                check(child, own)

    check(0, np.ones(len(values)))


def test_the_top_of_a_tree_is_the_tree_as_it_was(grown):
    trees = [tree for tree, _ in grown[-1]]
    top = trees[-1].top(3)
    assert top.children == trees[2].children
    for a, b in zip(jax.tree.leaves(top), jax.tree.leaves(trees[2]), strict=True):
        np.testing.assert_array_equal(a, b)
