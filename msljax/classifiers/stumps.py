"""AdaBoost with threshold stumps and confidence-rated outputs (Schapire and Singer, 1999)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from msljax.geometry import Array

_QUANTILE_SAMPLES = 256


class Stumps(NamedTuple):
    """H(x) = `bias` + the sum of each `weight` whose `feature` of x is above its `threshold`.

    H estimates half the log odds that x is positive.
    """

    feature: Int[Array, " stumps"]
    threshold: Float[Array, " stumps"]
    weight: Float[Array, " stumps"]
    bias: Float[Array, ""]


def quantiles(
    values: Float[Array, "samples features"], count: int
) -> Float[jax.Array, "features count"]:
    """Evenly spaced quantiles of each feature, from a few hundred of the samples."""
    some = jnp.sort(values[:: -(-len(values) // _QUANTILE_SAMPLES)].T)
    return some[:, (2 * jnp.arange(count) + 1) * some.shape[1] // (2 * count)]


@functools.partial(jax.jit, static_argnames=("rounds", "shortlist"))
def adaboost(
    values: Float[Array, "samples features"],
    is_positive: Bool[Array, " samples"],
    thresholds: Float[Array, "features cuts"],
    *,
    rounds: int,
    shortlist: int = 32,
    used: int | None = None,
) -> Stumps:
    """Each round adds the stump with the least Z = 2 Σ sqrt(W₊ W₋), summed over its two sides.

    A side outputs ½ log(W₊ / W₋), with each W raised by one sample's starting weight.

    Args:
      values: the features of the samples, which start with equal weights.
      is_positive: their classes.
      thresholds: the thresholds to try for each feature, in rising order.
      rounds: the number of stumps.
      shortlist: a round tries thresholds only on this many features: those that correlate best
        with the class under its weights. That costs one pass over `values`, not one for each cut.
      used: stops after this many rounds, without a new compilation. Later stumps have weight 0.
    """
    rows, thresholds = jnp.asarray(values).T, jnp.asarray(thresholds)
    low, high = thresholds[:, :1], thresholds[:, -1:]
    scaled = jnp.clip(rows, low, high) - jnp.clip(rows, low, high).mean(1, keepdims=True)
    scaled *= jax.lax.rsqrt((scaled * scaled).mean(1, keepdims=True) + 1e-12)
    sign, smoothing = jnp.where(is_positive, 1.0, -1.0), 1 / len(values)

    def boost(number: jax.Array, carried: tuple[jax.Array, Stumps]) -> tuple[jax.Array, Stumps]:
        margin, stumps = carried
        weights = jax.nn.softmax(-sign * margin)
        by_class = jnp.stack([weights * is_positive, weights * ~is_positive], 1)
        totals = by_class.sum(0)
        correlation = scaled @ (weights * (sign - totals[0] + totals[1]))
        tried = jax.lax.top_k(abs(correlation), min(shortlist, len(rows)))[1]

        outputs = rows[tried, None] > thresholds[tried, :, None]
        above = jnp.matmul(outputs.reshape(-1, len(sign)), by_class, precision="highest")
        sides = jnp.stack([jnp.maximum(totals - above, 0), above], 1) + smoothing
        best = jnp.sqrt(sides[..., 0] * sides[..., 1]).sum(1).argmin()
        feature, cut = tried[best // thresholds.shape[1]], best % thresholds.shape[1]
        output_below, output_above = jnp.log(sides[best, :, 0] / sides[best, :, 1]) / 2

        threshold = thresholds[feature, cut]
        return margin + jnp.where(rows[feature] > threshold, output_above, output_below), Stumps(
            jnp.asarray(stumps.feature).at[number].set(feature),
            jnp.asarray(stumps.threshold).at[number].set(threshold),
            jnp.asarray(stumps.weight).at[number].set(output_above - output_below),
            stumps.bias + output_below,
        )

    none = Stumps(jnp.zeros(rounds, jnp.int32), jnp.zeros(rounds), jnp.zeros(rounds), jnp.zeros(()))
    stop = rounds if used is None else used
    stumps: Stumps = jax.lax.fori_loop(0, stop, boost, (jnp.zeros(len(sign)), none))[1]
    return stumps
