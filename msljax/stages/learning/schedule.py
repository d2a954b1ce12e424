"""How long a network is trained, and with which optimiser."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from msljax.classifiers.sparsity import FIRST_KERNEL
from msljax.stages.learning.augmentation import Augmentation

_WARM_UP_STEPS = 20
_ADAM_B2 = 0.98


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How a network is optimised and pruned. The learning rate follows a cosine decay.

    Attributes:
      steps: the total number of optimiser steps.
      batch: the number of examples in each step.
      learning_rate: the peak learning rate.
      weight_decay: the decoupled weight decay, as in AdamW.
      augmentation: the random changes to each example.
      points: how many pattern points a `SparseMLP` ends with; 0 keeps all.
      pruning_share: the share of the steps by which pruning is done. Those steps sample the whole
        pattern and so cost the most.
      pruning_rounds: the number of rounds. Each drops the same proportion of the remaining points.
      vote_weight: the weight of each cell's own negative log likelihood in the loss, beside the
        error of the pooled prediction. It keeps each cell accurate, and trains its precision.
      pruning: "points" prunes whole sampling points, and "filter" lets each first-layer filter keep
        `points` weights of its own.
      fan_in: if not 0, each first-layer filter's learning rate is multiplied by sqrt(`fan_in` / its
        number of weights). Thousands of weights that move together would saturate a sigmoid.
      muon: whether the hidden layers' matrices are optimised with Muon instead of AdamW.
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


def optimiser_for(
    schedule: Schedule, masks: Any, start: jax.Array | int = 0
) -> optax.GradientTransformation:
    """The optimiser for the steps from `start` on, of a network that is pruned to these masks.

    Each pruning round has a new optimiser, which warms up again while the cosine decay goes on.
    """
    decay = optax.cosine_decay_schedule(schedule.learning_rate, schedule.steps)

    def rate(count: Any) -> jax.Array:
        return decay(start + count) * jnp.minimum((count + 1) / _WARM_UP_STEPS, 1)

    def scaled_by_fan_in(updates: Any, _: Any) -> Any:
        fan_in = traverse_util.flatten_dict(masks, sep="/")[FIRST_KERNEL].sum(0)
        flat = traverse_util.flatten_dict(updates, sep="/")
        flat[FIRST_KERNEL] *= (schedule.fan_in / fan_in) ** 0.5
        return traverse_util.unflatten_dict(flat, sep="/")

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        _at_unit_rate(schedule),
        optax.stateless(scaled_by_fan_in) if schedule.fan_in else optax.identity(),
        optax.scale_by_schedule(rate),
    )


def _at_unit_rate(schedule: Schedule) -> optax.GradientTransformation:
    """AdamW or Muon with a learning rate of 1."""
    decay = schedule.weight_decay
    if not schedule.muon:
        return optax.adamw(1.0, b2=_ADAM_B2, weight_decay=decay)

    def matrices(params: optax.Params) -> Any:
        def axes(path: Any, leaf: Any) -> Any:
            if path[-1].key != "kernel" or getattr(leaf, "ndim", 0) not in (2, 4):  # dense or 2D
                return None
            return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

        return jax.tree.map_with_path(axes, params, is_leaf=lambda x: not isinstance(x, dict))

    return optax.contrib.muon(
        1.0,
        ns_steps=4,
        beta=0.9,
        weight_decay=decay,
        adam_b2=_ADAM_B2,
        adam_weight_decay=decay,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.3,
    )
