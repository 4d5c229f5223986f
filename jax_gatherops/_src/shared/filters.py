"""The sampler's options, and in pure ``jnp`` the tokens that they keep and the draw among those."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.arguments import Data
from jax_gatherops._src.shared.keys import uniform
from jax_gatherops._src.shared.logits import LogitChecks
from jax_gatherops._src.shared.order import sort_keys, stable_order
from jax_gatherops._src.shared.weights import RANGE, is_positive, log_weights, magnified


class Filters(NamedTuple):
    temperature: Array
    top_k: Array
    top_p: Array
    min_p: Array

    @classmethod
    def checked(
        cls, check: LogitChecks, logits: Array, temperature: Data, top_k: Data, top_p: Data, min_p: Data
    ) -> "Filters":
        return cls(
            check.temperature(temperature, logits),
            check.count_option("top_k", top_k, logits),
            check.float_option("top_p", top_p, logits),
            check.float_option("min_p", min_p, logits),
        )


def with_whole_rows(logits: Array) -> Array:
    """Gathers a vocabulary that is sharded over explicit axes. Along automatic ones XLA does."""
    sharding = jax.typeof(logits).sharding
    if not sharding.spec[-1]:
        return logits
    return jax.sharding.reshard(logits, sharding.update(spec=jax.P(*sharding.spec[:-1], None)))


def _least_log_weight(min_p: Array) -> Array:
    """The logarithm of ``min_p``, which may be subnormal, or -inf if it is off."""
    is_tiny = min_p < 1 / RANGE
    scaled = jnp.where(is_positive(min_p), jnp.where(is_tiny, magnified(min_p), min_p), 0)
    return jnp.log(scaled) - jnp.where(is_tiny, np.log(RANGE), 0)


def kept_log_weights(logits: Array, filters: Filters) -> tuple[Array, Array]:
    """Whether each token stays, and the logarithms of the weights, with -inf for those that don't."""
    x, axis = logits, logits.ndim - 1
    temperature, k, p, m = (option[..., None] for option in filters)
    logs = log_weights(x, filters.temperature)
    order = stable_order(axis, sort_keys(x, True))
    ranked = jnp.take_along_axis(logs, order, axis)
    places = lax.broadcasted_iota(np.int32, x.shape, axis)

    in_k = (places < k) | (k <= 0)
    weights = jnp.where(in_k, jnp.exp(ranked), 0)
    sums = jnp.cumsum(weights, axis)
    in_p = ~(p < 1) | ((sums - weights < p * sums[..., -1:]) & (weights > 0))
    in_m = ranked >= _least_log_weight(m)
    stays = (places == 0) | (in_k & in_p & in_m & is_positive(temperature))
    count = jnp.where(stays, x.shape[axis], places).min(axis, keepdims=True)
    kept = (stable_order(axis, order) < count) & (x > -jnp.inf)
    return kept | jnp.isnan(logs), jnp.where(kept, logs, -jnp.inf)


def drawn_from(weights: Array, bits: Array) -> tuple[Array, Array]:
    """The token that each row's random bits draw, or -1 if it has no weight, and the row's total weight."""
    sums = jnp.cumsum(weights, -1)
    places = lax.broadcasted_iota(np.int32, weights.shape, weights.ndim - 1)
    last = jnp.where(weights > 0, places, -1).max(-1)
    is_past = (weights > 0) & (sums > uniform(bits)[..., None] * sums[..., -1:])
    return jnp.where(is_past, places, last[..., None]).min(-1), sums[..., -1]
