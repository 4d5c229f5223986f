"""The weights of logits, ``exp((logit - max) / temperature)``, in pure ``jnp`` and for all of float32.

On CPU, XLA takes subnormals for zero, so they are told by their bits. No step makes a NaN of input that has a
distribution, because ``jax.debug_nans`` would report it even if it were thrown away.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.shared.order import sort_keys

#: Temperatures beyond this and its reciprocal are scaled back by as much.
RANGE = np.float32(2.0**64)
#: A logarithm whose weight is 0 in float32, but whose product with that weight is too.
LEAST_LOG = np.float32(-200)

_INFINITY_BITS, _NAN_BITS, _TINY_BITS = np.float32([np.inf, np.nan, np.finfo(np.float32).tiny]).view(np.int32)


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.int32)


def is_positive(x: Array) -> Array:
    return (_bits(x) > 0) & (_bits(x) <= _INFINITY_BITS)


def magnified(x: Array) -> Array:
    """``x * RANGE``, also for a subnormal ``x``."""
    key = sort_keys(x, descending=False)  # which counts a subnormal in units of 2^-149
    return jnp.where(jnp.abs(key) < _TINY_BITS, key.astype(np.float32) * np.float32(2.0**-85), x * RANGE)


def nan_where(condition: Array, x: Array) -> Array:
    return lax.bitcast_convert_type(jnp.where(condition, _NAN_BITS, _bits(x)), np.float32)


def row_maxima(x: Array) -> Array:
    """The largest float32 along the last axis, or NaN if there is one."""
    key = sort_keys(x, descending=False).max(-1)
    return lax.bitcast_convert_type(jnp.where(key < 0, -key | np.int32(-(2**31)), key), np.float32)


class Temperature(NamedTuple):
    """Dividing by a temperature is multiplying by ``factor`` and dividing by ``divisor``.

    Either leaves room for a sum in between, even where the temperature's reciprocal leaves float32.
    """

    is_greedy: Array  # it counts as 0, and the other two are 1
    factor: Array  # a power of two, which is 1 for all usual temperatures
    divisor: Array

    @classmethod
    def of(cls, value: Array) -> "Temperature":
        is_greedy = ~is_positive(value)
        is_cold = ~is_greedy & (value < 1 / RANGE)
        factor = jnp.where(is_cold, RANGE, jnp.where(value > RANGE, 1 / RANGE, np.float32(1)))
        divisor = jnp.where(is_cold, magnified(value), value * factor)
        return cls(is_greedy, factor, jnp.where(is_greedy, 1, divisor))


@jax.custom_jvp
def _divided_gaps(x: Array, best: Array, temperature: Temperature) -> Array:
    """``(x - best) / temperature`` for finite floats, from halves, whose difference cannot overflow."""
    _, factor, divisor = temperature
    down, up = jnp.minimum(factor, 1) / 2, jnp.maximum(factor, 1)
    counts_subnormals = (factor > 1) & (jnp.abs(best) < 1)
    fine = (magnified(x) - magnified(jnp.where(counts_subnormals, best, 0))) / 2
    return jnp.where(counts_subnormals, fine, (x * down - best * down) * up) / (divisor / 2)


@_divided_gaps.defjvp
def _divided_gaps_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, factor, divisor = primals[2]
    return _divided_gaps(*primals), tangents[0] * factor / divisor


def smooth_log_weights(logits: Array, temperature: Array, row_max: Array) -> tuple[Array, Array]:
    """Which logits have a derivative, and for those ``(logits - row_max) / temperature``. Others get -inf.

    None has one in a row that is void, holds +inf or has temperature 0. The maximum counts as a constant.
    """
    x, best, scaling = logits.astype(jnp.float32), row_max[..., None], Temperature.of(temperature[..., None])
    is_smooth = jnp.isfinite(best) & ~scaling.is_greedy & (x > -jnp.inf)
    gaps = _divided_gaps(jnp.where(is_smooth, x, 0), jnp.where(jnp.isfinite(best), best, 0), scaling)
    return is_smooth, jnp.where(is_smooth, gaps, -jnp.inf)


def log_weights(logits: Array, temperature: Array) -> Array:
    """``(logits - max) / temperature`` in float32. A void row is all NaN. It is not to be differentiated.

    Logits of +inf, and at temperature 0 the best logit, get 0 and leave -inf to the others.
    """
    x = logits.astype(jnp.float32)
    row_max, axis = row_maxima(x), x.ndim - 1
    first = lax.argmax(sort_keys(x, descending=False), axis, jnp.int32)[..., None]
    is_first = lax.broadcasted_iota(jnp.int32, x.shape, axis) == first
    is_best = jnp.where(is_positive(temperature)[..., None], x == jnp.inf, is_first)
    logs = jnp.where(is_best, 0, smooth_log_weights(x, temperature, row_max)[1])
    return nan_where(~(row_max[..., None] > -jnp.inf), logs)
