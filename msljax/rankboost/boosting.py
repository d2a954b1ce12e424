"""RankBoost (section 6.2 and Figure 5), on any features."""

import functools

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Bool, Float, Int

from msljax.errors import InputError
from msljax.geometry import Array

_NEWTON_STEPS = 8
_STEP_SHARES = (0.0, 0.125, 0.25, 0.5, 1.0)


@struct.dataclass(eq=False)
class Ranker:
    """H(x) = Σ α_t h_t(x), where each h_t is one feature (equation 9).

    Attributes:
      feature: the index of the feature that each round chose.
      alpha: the weight α of that feature.
      z: the round's normaliser Z_t. Their product bounds the ranking loss in training.
    """

    feature: Int[Array, " rounds"]
    alpha: Float[Array, " rounds"]
    z: Float[Array, " rounds"]

    def __call__(self, features: Float[Array, "... features"]) -> Float[Array, "..."]:
        """The value of H. An item with a higher value ranks first."""
        return (features[..., self.feature] * self.alpha).sum(-1)


@functools.partial(jax.jit, static_argnames="rounds")
def rank_boost(
    features: Float[Array, "*lists items features"],
    relevance: Float[Array, "*lists items"],
    *,
    rounds: int = 25,
) -> Ranker:
    """Learns to put the more relevant item of each pair first, with equal penalties.

    Only items of one list are paired, so D holds lists × items² numbers. Each round takes the
    feature that promises the least Z_t to second order, and finds its α by Newton-Raphson.

    Args:
      features: one matrix, or one for each list (the candidates of an image). A feature that is
        NaN for any item but padding is never chosen.
      relevance: higher is better. NaN marks padding, and equals are not paired.
      rounds: the number of rounds, T.
    """
    features, relevance = jnp.asarray(features, float), jnp.asarray(relevance, float)
    if features.shape[:-1] != relevance.shape:
        raise InputError(
            f"features {features.shape} need one relevance each, not {relevance.shape}"
        )
    relevance = relevance.reshape(-1, relevance.shape[-1])
    is_real = ~jnp.isnan(relevance)[..., None]
    values = features.reshape(*relevance.shape, -1)
    # Only differences within a list count, and centring keeps them precise.
    values = jnp.where(is_real, values - values.mean(1, keepdims=True, where=is_real), 0)
    pairs = jnp.asarray(_pairs(relevance))

    def boost(weights: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        below, above = weights.sum(2)[..., None], weights.sum(1)[..., None]
        mean = ((above - below) * values).sum((0, 1))
        across = jnp.matmul(weights, values, precision="highest")
        square = (values * ((above + below) * values - 2 * across)).sum((0, 1))
        feature = jnp.where(square > 0, mean * mean / square, 0).argmax()
        gaps = values[:, :, None, feature] - values[:, None, :, feature]  # h(x0) - h(x1)
        alpha = _newton(weights, gaps)
        weights = _reweighted(weights, alpha * gaps)
        z = jnp.where(pairs.any(), weights.sum(), 1)
        return weights / z, (feature, alpha, z)

    return Ranker(*jax.lax.scan(boost, pairs / jnp.maximum(pairs.sum(), 1), length=rounds)[1])


def ranking_loss(
    ranks: Float[Array, "*lists items"], relevance: Float[Array, "*lists items"]
) -> Float[jax.Array, ""]:
    """The share of the pairs in which the better item is not ranked higher (equation 8)."""
    return jnp.mean(~(ranks[..., None, :] > ranks[..., None]), where=_pairs(relevance))


def _pairs(relevance: Float[Array, "*lists items"]) -> Bool[Array, "*lists x0 x1"]:
    """Whether x1 should be ranked above x0."""
    return relevance[..., None, :] > relevance[..., None]


def _reweighted(weights: jax.Array, exponent: jax.Array) -> jax.Array:
    return jnp.where(weights > 0, weights * jnp.exp(exponent), 0)


def _newton(weights: jax.Array, gaps: jax.Array) -> jax.Array:
    """The α that minimises Z = Σ D exp(α·gap). A step that would raise Z is shortened."""

    def step(_: int, alpha: jax.Array) -> jax.Array:
        terms = _reweighted(weights, alpha * gaps)
        full = -(terms * gaps).sum() / jnp.maximum((terms * gaps * gaps).sum(), 1e-30)
        tried = alpha + full * jnp.array(_STEP_SHARES)
        return tried[jax.lax.map(lambda a: _reweighted(weights, a * gaps).sum(), tried).argmin()]

    alpha: jax.Array = jax.lax.fori_loop(0, _NEWTON_STEPS, step, jnp.zeros(()))
    return alpha
