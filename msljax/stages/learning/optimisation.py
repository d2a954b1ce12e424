"""Training a stage's network on its predecessor's survivors."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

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
from msljax.classifiers.sparsity import FIRST_KERNEL, leaf_at, with_leaf
from msljax.geometry import ellipse
from msljax.imaging import Grid
from msljax.stages.candidates import Candidates
from msljax.stages.learning.augmentation import Augmentation
from msljax.stages.learning.examples import (
    EXAMPLES,
    Examples,
    ExampleSampling,
    Shards,
    TrainingSet,
    draw_examples,
    hypotheses_of,
)
from msljax.stages.network import Network
from msljax.stages.spaces import Space
from msljax.stages.stage import Stage, run_stage

_WARM_UP_STEPS = 20
_VISITS = 4  # to each shard, so that the last steps do not all see the same cases
_ADAM_B2 = 0.98
_L1_SMOOTHING = 0.1  # in output units


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How a network is optimised, with AdamW under a cosine decay.

    Attributes:
      steps: in all.
      batch: examples in each step.
      learning_rate: the peak.
      weight_decay: AdamW's.
      augmentation: the random changes to each example.
      points: how many pattern points a `SparseMLP` ends with; 0 keeps all.
      pruning_share: the share of the steps by which pruning is done. Those steps sample the whole
        pattern and so cost the most.
      pruning_rounds: each drops the same proportion of the remaining points.
      vote_weight: of each cell's own likelihood beside the pooled error. It keeps cells useful on
        their own, and teaches them their precision.
      pruning: "points", or "filter", in which each filter keeps `points` weights of its own.
      fan_in: if not 0, the first layer's rate is multiplied by the root of this over the number
        of a filter's weights. Thousands of them, moving together, would saturate a sigmoid.
      muon: the hidden layers' matrices take orthogonalised steps (Muon), not AdamW's.
    """

    steps: int
    batch: int
    learning_rate: float
    weight_decay: float = 0.1
    augmentation: Augmentation = dataclasses.field(default_factory=Augmentation)
    points: int = 0
    pruning_share: float = 0.15
    pruning_rounds: int = 4
    vote_weight: float = 0.5
    pruning: str = "points"
    fan_in: int = 0
    muon: bool = False


def train_network(
    key: jax.Array,
    network: Network,
    space: Space,
    *,
    data: Shards,
    parents: Sequence[Candidates],
    lesson: ExampleSampling,
    schedule: Schedule,
) -> Iterator[tuple[int, Network]]:
    """Trains a network to score and correct poses; see `fit_network`.

    Args:
      key: decides everything random.
      network: the pattern and architecture.
      space: the stage's hypotheses.
      data: the training set. Its shards take turns.
      parents: for each shard and case, the previous stage's survivors.
      lesson: which examples are drawn.
      schedule: how they are learned.
    """
    init_key, step_key = jax.random.split(key)
    shards = len(data.members)
    stay = -(-schedule.steps * schedule.batch // (EXAMPLES * shards * _VISITS))

    def examples() -> Iterator[tuple[Grid, Examples]]:
        numbers, first = itertools.count(), int(jax.random.key_data(key)[-1])
        for turn in itertools.count(first):
            shard, weights = data.load(turn % shards), lesson.weights[data.members[turn % shards]]
            own = jax.device_put(lesson._replace(weights=weights / weights.sum()))
            hypotheses = hypotheses_of(space, shard.grid, parents[turn % shards].pose)
            for number in itertools.islice(numbers, stay if shards > 1 else None):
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
    # Half of the pruning's steps are pre-training.
    ends = np.linspace(0.5, 1, len(counts) + 1)[1:] * schedule.pruning_share * schedule.steps
    bounds, taken = [0, *ends.astype(int).tolist(), schedule.steps], 0

    fresh_state = jax.jit(_optimiser(schedule).init)

    def train(variables: Variables, number: int) -> Iterator[Variables]:
        nonlocal network, taken
        points, (begin, stop) = np.asarray(network.points), bounds[number : number + 2]
        is_pruning = number < len(counts)
        if counts and not is_pruning:
            variables, kept = compacted(variables, dense)
            points = points[kept]
        # The optimiser starts afresh: its moments belong to weights that were since rescaled.
        state = fresh_state(variables["params"])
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


@jax.jit
def survivors_of(stage: Stage, data: TrainingSet, parents: Candidates) -> Candidates:
    """Runs a stage on the first training cases, as many as have parents."""
    cases = jnp.arange(len(parents.score))
    return jax.lax.map(lambda case: run_stage(stage, data.grid[case], parents[case]), cases)


def seen(
    network: Network, grid: Grid, examples: Examples, augmentation: Augmentation
) -> tuple[jax.Array, jax.Array]:
    """The examples' augmented samples, and their targets in output units, NaN where unknown."""
    points = augmentation.warped(examples.noise, network.points) * examples.flip[:, None]
    samples = network.features(grid[examples.case], examples.pose, points)
    places = augmentation.apparent(examples.noise, examples.places[:, : len(network.landmark_mean)])
    shear = examples.step[:, :0]
    if network.shear_unit.size:
        rim = augmentation.apparent(examples.noise, ellipse.rim(examples.pose.dim)[None])
        shear = ellipse.shear_of(examples.pose, examples.step) + ellipse.shear_of_rim(rim)
    target = network.outputs_for(examples.step, shear, places)
    return (
        augmentation.recoloured(examples.noise, network.points, samples),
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


def _optimiser(schedule: Schedule) -> optax.GradientTransformation:
    """With a rate of 1; `_take_steps` scales its updates."""
    decay, clip = schedule.weight_decay, optax.clip_by_global_norm(1.0)
    if not schedule.muon:
        return optax.chain(clip, optax.adamw(1.0, b2=_ADAM_B2, weight_decay=decay))

    def matrices(params: optax.Params) -> Any:
        def axes(path: Any, leaf: Any) -> Any:
            is_matrix = path[-1].key == "kernel" and getattr(leaf, "ndim", 0) == 2
            return optax.contrib.MuonDimensionNumbers() if is_matrix else None

        return jax.tree.map_with_path(axes, params, is_leaf=lambda x: not isinstance(x, dict))

    muon = optax.contrib.muon(
        1.0,
        ns_steps=4,
        beta=0.9,
        weight_decay=decay,
        adam_b2=_ADAM_B2,
        adam_weight_decay=decay,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.3,
    )
    return optax.chain(clip, muon)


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
    """Steps `steps[1]` to `steps[2]`, of an optimiser that started at `steps[0]`."""
    masks = network.variables["masks"]
    kept = kept_points(masks, len(network.points)) if pruning else None
    decay = optax.cosine_decay_schedule(schedule.learning_rate, schedule.steps)

    def step(
        number: jax.Array, carried: tuple[Variables, optax.OptState]
    ) -> tuple[Variables, optax.OptState]:
        first = (number - steps[1]) * schedule.batch
        batch = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, schedule.batch), examples
        )
        samples, target = seen(network, grid, batch, schedule.augmentation)
        rate = decay(number) * jnp.minimum((number - steps[0] + 1) / _WARM_UP_STEPS, 1)

        def cost(params: optax.Params) -> jax.Array:
            votes = dataclasses.replace(network, variables={"params": params}).votes(samples, kept)
            return loss(votes, batch.label, target, schedule.vote_weight)

        def update(*given: Any) -> tuple[optax.Updates, optax.OptState]:
            updates, state = optimiser.update(*given)
            if schedule.fan_in:
                updates = with_leaf(updates, FIRST_KERNEL, leaf_at(updates, FIRST_KERNEL) * gain)
            return optax.tree.scale(rate, updates), state

        return masked_step(cost, optax.GradientTransformation(optimiser.init, update), *carried)

    optimiser = _optimiser(schedule)
    if schedule.fan_in:
        gain = (schedule.fan_in / leaf_at(masks, FIRST_KERNEL).sum(0)) ** 0.5
    variables, state = jax.lax.fori_loop(steps[1], steps[2], step, (network.variables, state))
    return dataclasses.replace(network, variables=variables), state
