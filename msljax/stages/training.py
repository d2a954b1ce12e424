"""Training a stage's network on its predecessor's survivors."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

from msljax.classifiers import SparseMLP, Votes, compacted, kept_points, masked, prune_points
from msljax.geometry import ellipse
from msljax.imaging import Grid
from msljax.stages.augmentation import Augmentation
from msljax.stages.candidates import Candidates
from msljax.stages.examples import (
    EXAMPLES,
    Examples,
    Lesson,
    TrainingSet,
    draw_examples,
    hypotheses_of,
)
from msljax.stages.network import Network
from msljax.stages.spaces import Space
from msljax.stages.stage import Stage, run_stage

_WARM_UP_STEPS = 20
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


def train_network(
    key: jax.Array,
    network: Network,
    space: Space,
    *,
    data: TrainingSet,
    parents: Candidates,
    lesson: Lesson,
    schedule: Schedule,
) -> Iterator[tuple[int, Network]]:
    """Trains from scratch, pruning as in Algorithm 1 of the 2015 paper.

    Args:
      key: decides everything random.
      network: the pattern and architecture.
      space: the stage's hypotheses.
      data: the training set, on the device.
      parents: for each case, the previous stage's survivors.
      lesson: which examples are drawn.
      schedule: how they are learned.

    Yields:
      After each chunk of steps, their number and the network so far. The last network holds only
      the points that survived.
    """
    init_key, step_key = jax.random.split(key)
    network, begin = network.initialised(init_key), 0
    dense = len(network.points)
    rounds = _pruning_rounds(schedule, dense) if isinstance(network.trunk, SparseMLP) else []
    lesson, hypotheses = jax.device_put(lesson), hypotheses_of(space, data.grid, parents.pose)
    chunk = EXAMPLES // schedule.batch
    for stop, keep in [*rounds, (schedule.steps, 0)]:
        # The optimiser starts afresh: its moments belong to weights that were since rescaled.
        like = jax.eval_shape(_optimiser(schedule).init, network.variables["params"])
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
        network, state = jax.device_put((network, state))
        for first in range(begin, stop, chunk):
            last = min(first + chunk, stop)
            examples = draw_examples(step_key, first, data, lesson, hypotheses)
            steps = np.array([begin, first, last], np.int32)
            network, state = _take_steps(
                steps, network, state, data.grid, examples, schedule, keep > 0
            )
            yield last - first, jax.block_until_ready(network)
        if keep:
            network = _pruned(network, keep, compact=keep == schedule.points)
        begin = stop


def _pruning_rounds(schedule: Schedule, dense: int) -> list[tuple[int, int]]:
    """After which step how many points remain. The first round waits for some pre-training."""
    if not 0 < schedule.points < dense:
        return []
    counts = np.geomspace(dense, schedule.points, schedule.pruning_rounds + 1)[1:]
    keeps = sorted({round(count) for count in counts}, reverse=True)
    stops = np.linspace(0.5, 1, len(keeps) + 1)[1:] * schedule.pruning_share * schedule.steps
    return [(int(stop), keep) for stop, keep in zip(stops, keeps, strict=True)]


def _pruned(network: Network, keep: int, compact: bool) -> Network:
    points = np.asarray(network.points)
    variables = prune_points(network.variables, len(points), keep)
    if compact:
        variables, kept = compacted(variables, len(points))
        points = points[kept]
    return dataclasses.replace(network, points=points, variables=variables)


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
    """AdamW with a rate of 1, whose state starts as zeros; `_take_steps` scales its updates."""
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(1.0, b2=0.98, weight_decay=schedule.weight_decay),
    )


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

    def holding(params: optax.Params) -> Network:
        # Masked in the forward pass and after the update: momentum would revive a pruned weight.
        params = masked(params, masks) if pruning else params
        return dataclasses.replace(network, variables={"params": params, "masks": masks})

    def step(
        number: jax.Array, carried: tuple[optax.Params, optax.OptState]
    ) -> tuple[optax.Params, optax.OptState]:
        params, state = carried
        first = (number - steps[1]) * schedule.batch
        batch = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, schedule.batch), examples
        )
        samples, target = seen(network, grid, batch, schedule.augmentation)
        gradient = jax.grad(
            lambda p: loss(
                holding(p).votes(samples, kept), batch.label, target, schedule.vote_weight
            )
        )(params)
        updates, state = _optimiser(schedule).update(gradient, state, params)
        rate = decay(number) * jnp.minimum((number - steps[0] + 1) / _WARM_UP_STEPS, 1)
        params = optax.apply_updates(params, optax.tree.scale(rate, updates))
        return holding(params).variables["params"], state

    params, state = jax.lax.fori_loop(
        steps[1], steps[2], step, (network.variables["params"], state)
    )
    return holding(params), state
