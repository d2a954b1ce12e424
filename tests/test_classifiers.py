import jax
import numpy as np
import pytest

from msljax.classifiers import (
    LocalPatches,
    Predictor,
    SparseMLP,
    Votes,
    compacted,
    kept_points,
    prune_points,
    standardised,
    with_masks,
)


def random_variables(rng, module, samples):
    like = jax.eval_shape(module.init, jax.random.key(0), samples)["params"]
    return with_masks(jax.tree.map(lambda p: rng.normal(size=p.shape).astype("f4"), like))


def first_kernel(variables):
    return variables["params"]["trunk"]["layer_0"]["kernel"]


def test_pruning_keeps_the_strongest_points_and_each_filters_l1_norm(rng):
    variables = random_variables(rng, Predictor(SparseMLP((6,)), 2), np.zeros((1, 10)))
    first_kernel(variables)[[1, 4, 8]] *= 10
    pruned = prune_points(variables, 10, keep=3)
    assert np.flatnonzero(kept_points(pruned["masks"], 10)).tolist() == [1, 4, 8]
    assert np.flatnonzero(first_kernel(pruned).any(1)).tolist() == [1, 4, 8]
    np.testing.assert_allclose(
        abs(first_kernel(pruned)).sum(0), abs(first_kernel(variables)).sum(0), rtol=1e-5
    )
    assert jax.tree.structure(pruned["masks"]) == jax.tree.structure(pruned["params"])


@pytest.mark.parametrize("channels", [(), (3,)])
def test_the_compacted_network_equals_the_masked_one(rng, channels):
    module, samples = Predictor(SparseMLP((6, 5)), 2), rng.normal(size=(4, 10, *channels))
    pruned = prune_points(random_variables(rng, module, samples), 10, keep=4)
    small, kept = compacted(pruned, 10)
    assert kept.sum() == 4

    @jax.jit
    def outputs(variables, samples, kept=None):
        return module.apply({"params": variables["params"]}, standardised(samples, kept))

    for a, b in zip(outputs(pruned, samples, kept), outputs(small, samples[:, kept]), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-2, atol=1e-2)


def test_a_patch_sees_only_its_own_points(rng):
    module, samples = LocalPatches((6, 4), 2, 2, (16,)), rng.normal(size=(1, 6, 4))
    variables = {"params": random_variables(rng, module, samples.reshape(1, -1))["params"]}
    changed = samples.copy()
    changed[0, 4, 1] += 5
    a, b = (jax.jit(module.apply)(variables, s.reshape(1, -1))[0] for s in (samples, changed))
    assert np.flatnonzero((a != b).any(1)).tolist() == [4]


def test_votes_are_weighted_by_inverse_variance():
    votes = Votes(np.zeros((1, 2)), np.array([[[0.0], [5.0]]]), np.log([[[1.0], [2.0]]]))
    assert float(votes.pooled()[1][0, 0]) == pytest.approx(4)
