"""Training a stage's network on its predecessor's survivors."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from msljax.classifiers import (
    SparseMLP,
    Variables,
    Votes,
    compacted,
    kept_points,
    masked_step,
    pruning_counts,
    threshold_sparsity,
)
from msljax.geometry import ellipse
from msljax.imaging import Grid
from msljax.stages.candidates import Candidates
from msljax.stages.learning.augmentation import Augmentation
from msljax.stages.learning.examples import (
    EXAMPLES,
    Examples,
    ExampleSampling,
    draw_examples,
    hypotheses_of,
)
from msljax.stages.learning.schedule import Schedule, optimiser_for
from msljax.stages.learning.training_set import Shards
from msljax.stages.network import Network
from msljax.stages.spaces import Space

_VISITS = 4  # Each shard is visited this often, so the last steps do not all see the same cases.
_L1_SMOOTHING = 0.1  # The L1 loss is quadratic below about this error, in output units.


def train_network(
    key: jax.Array,
    network: Network,
    space: Space,
    *,
    data: Shards,
    parents: Sequence[Candidates],
    sampling: ExampleSampling,
    schedule: Schedule,
) -> Iterator[tuple[int, Network]]:
    """Trains a network to score and correct poses; see `fit_network`.

    Args:
      key: the PRNG key.
      network: the untrained network, which gives the pattern and the architecture.
      space: the stage's hypotheses.
      data: the training set. Its shards are visited in rotation.
      parents: for each shard and case, the previous stage's survivors.
      sampling: how the examples are drawn.
      schedule: how the network is optimised.
    """
    init_key, step_key = jax.random.split(key)
    shards = len(data.members)
    sets_per_visit = -(-schedule.steps * schedule.batch // (EXAMPLES * shards * _VISITS))

    def examples() -> Iterator[tuple[Grid, Examples]]:
        numbers, first = itertools.count(), int(jax.random.key_data(key)[-1])
        for visit in itertools.count(first):
            shard, weights = (
                data.load(visit % shards),
                sampling.weights[data.members[visit % shards]],
            )
            own = jax.device_put(sampling._replace(weights=weights / weights.sum()))
            hypotheses = hypotheses_of(space, shard.grid, parents[visit % shards].pose)
            for number in itertools.islice(numbers, sets_per_visit if shards > 1 else None):
                yield shard.grid, draw_examples(step_key, number, shard, own, hypotheses)
            del shard

    return fit_network(init_key, network, examples(), schedule)


def fit_network(
    key: jax.Array, network: Network, examples: Iterator[tuple[Grid, Examples]], schedule: Schedule
) -> Iterator[tuple[int, Network]]:
    """Trains from scratch on sets of `EXAMPLES`, pruning by Algorithm 1 of the 2015 paper.

    Yields:
      After each chunk of steps, their number and the network so far. The last network holds only
      the points that survived.
    """
    network = network.initialised(key)
    dense = len(network.points)
    chunk = EXAMPLES // schedule.batch
    counts = []
    if isinstance(network.trunk, SparseMLP) and 0 < schedule.points < dense:
        counts = pruning_counts(dense, schedule.points, schedule.pruning_rounds)
    # The first half of the pruning phase trains the dense network, and the rounds share the rest.
    ends = np.linspace(0.5, 1, len(counts) + 1)[1:] * schedule.pruning_share * schedule.steps
    bounds, taken = [0, *ends.astype(int).tolist(), schedule.steps], 0

    @jax.jit
    def fresh_state(variables: Variables) -> optax.OptState:
        return optimiser_for(schedule, variables["masks"]).init(variables["params"])

    def train(variables: Variables, number: int) -> Iterator[Variables]:
        nonlocal network, taken
        points, (begin, stop) = np.asarray(network.points), bounds[number : number + 2]
        is_pruning = number < len(counts)
        if counts and not is_pruning:
            variables, kept = compacted(variables, dense)
            points = points[kept]
        # The optimiser starts afresh: its moments belong to weights that were since rescaled.
        state = fresh_state(variables)
        network = dataclasses.replace(network, points=points, variables=variables)
        network, state = jax.device_put((network, state))
        for first in range(begin, stop, chunk):
            taken = min(chunk, stop - first)
            steps = np.array([begin, first, first + taken], np.int32)
            network, state = _take_steps(
                steps, network, state, *next(examples), schedule, is_pruning
            )
            yield network.variables

    points = dense if schedule.pruning == "points" else None
    for _ in threshold_sparsity(network.variables, train, counts, points=points):
        yield taken, jax.block_until_ready(network)


def inputs_and_targets(
    network: Network, grid: Grid, examples: Examples, augmentation: Augmentation
) -> tuple[jax.Array, jax.Array]:
    """The examples' augmented samples, and their targets in output units, NaN where unknown."""
    points = augmentation.warped(examples.noise, network.points) * examples.flip[:, None]
    samples = network.features(grid[examples.case], examples.pose, points)
    box_landmarks = augmentation.warped_position(
        examples.noise, examples.box_landmarks[:, : len(network.landmark_mean)]
    )
    shear = examples.step[:, :0]
    if network.shear_unit.size:
        rim = augmentation.warped_position(examples.noise, ellipse.rim(examples.pose.dim)[None])
        shear = ellipse.shear_of(examples.pose, examples.step) + ellipse.shear_of_rim(rim)
    target = network.outputs_for(examples.step, shear, box_landmarks)
    return (
        augmentation.with_contrast(examples.noise, network.points, samples),
        jnp.where(examples.correctable[:, None], target, jnp.nan),
    )


def loss(votes: Votes, label: jax.Array, target: jax.Array, vote_weight: float) -> jax.Array:
    """Cross-entropy on the score, plus L1 and Laplace losses on the targets that are finite."""

    def distance(error: jax.Array) -> jax.Array:
        return jnp.sqrt(error * error + _L1_SMOOTHING**2)

    known = jnp.isfinite(target)
    target = jnp.where(known, target, 0)
    logit, value, _ = votes.pooled()
    own = distance(votes.value - target[:, None])
    own = (own * jnp.exp(votes.log_precision) - votes.log_precision).mean(1)
    regression = ((distance(value - target) + vote_weight * own) * known).sum()
    classification = optax.sigmoid_binary_cross_entropy(logit, label).mean()
    return classification + regression / jnp.maximum(known.sum(), 1)


@functools.partial(jax.jit, static_argnames=("schedule", "pruning"))
def _take_steps(
    steps: jax.Array,
    network: Network,
    state: optax.OptState,
    grid: Grid,
    examples: Examples,
    schedule: Schedule,
    pruning: bool,
) -> tuple[Network, optax.OptState]:
    """Takes the steps from `steps[1]` up to `steps[2]` on one set of examples.

    `steps[0]` is the step at which the optimiser's state was initialised.
    """
    masks = network.variables["masks"]
    kept = kept_points(masks, len(network.points)) if pruning else None
    optimiser = optimiser_for(schedule, masks, steps[0])

    def step(
        number: jax.Array, carried: tuple[Variables, optax.OptState]
    ) -> tuple[Variables, optax.OptState]:
        first = (number - steps[1]) * schedule.batch
        batch = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, schedule.batch), examples
        )
        samples, target = inputs_and_targets(network, grid, batch, schedule.augmentation)

        def cost(params: optax.Params) -> jax.Array:
            votes = dataclasses.replace(network, variables={"params": params}).votes(samples, kept)
            return loss(votes, batch.label, target, schedule.vote_weight)

        return masked_step(cost, optimiser, *carried)

    variables, state = jax.lax.fori_loop(steps[1], steps[2], step, (network.variables, state))
    return dataclasses.replace(network, variables=variables), state
