"""beam_search's length penalty: ``log-probability / length ** exponent``, for every finite exponent.

The power can leave float32, and scores that all round to 0 or to -inf have no order. The search therefore
keeps the log-probabilities of its hypotheses, and ranks them on the scale of the length that they compete at.
"""

import math
import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.arguments import Checks, on_host

_FLOAT32 = np.finfo(np.float32)
_LARGEST_PLAIN_POWER = 2.0**40  # it leaves the log-probabilities most of float32's range


def checked_exponent(check: Checks, value: Any) -> Array:
    """As float32. Exponents beyond its range all give the order and the scores of its largest."""
    limit, dtype = float(_FLOAT32.max), getattr(value, "dtype", None)
    is_real = dtype is not None and any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer))
    if not (isinstance(value, numbers.Real) or (is_real and value.ndim == 0)):
        raise TypeError(check.message("length_penalty", f"is {value!r}", "a number"))
    if (known := on_host(value)) is None:
        return jnp.clip(value.astype(np.float32), -limit, limit)
    if not -math.inf < (number := known.item()) < math.inf:
        raise ValueError(check.message("length_penalty", f"is {value!r}", "a finite number"))
    return jnp.asarray(float(min(max(number, -limit), limit)), np.float32)


class LengthPenalty(NamedTuple):
    exponent: Array
    is_plain: Array  # whether the power is well within float32 at every length

    @classmethod
    def of(cls, exponent: Array, max_steps: int) -> "LengthPenalty":
        log_longest = jnp.log(jnp.maximum(jnp.asarray(max_steps, np.float32), 1))
        return cls(exponent, abs(exponent) * log_longest <= math.log(_LARGEST_PLAIN_POWER))

    def scores(self, log_probs: Array, lengths: Array, unit: Array | int = 1) -> Array:
        """Rounded to float32. Unless the power is plain, lengths are counted in multiples of ``unit``."""
        lengths = jnp.maximum(lengths, 1)
        power = lengths.astype(np.float32) ** jnp.where(self.is_plain, self.exponent, 0)
        # The logarithm is exactly 0 at the unit, and the root is in range wherever the result can be.
        log_length = jnp.log1p((lengths - unit).astype(np.float32) / jnp.asarray(unit, np.float32))
        root = jnp.exp(-0.5 * self.exponent * log_length)
        changes = _changes(log_probs)
        scaled = jnp.where(changes, log_probs, 1) * root * root
        return jnp.where(self.is_plain, log_probs / power, jnp.where(changes, scaled, log_probs))

    def ranks(self, log_probs: Array, lengths: Array, unit: Array) -> Array:
        """Numbers that compare with those of the length ``unit`` as the exact scores would.

        Others may tie where their scores differ, but none reaches the 0 of a certain sequence or the -inf of
        one that does not exist.
        """
        size = jnp.clip(abs(self.scores(log_probs, lengths, unit)), _FLOAT32.tiny, _FLOAT32.max)
        return jnp.where(_changes(log_probs), jnp.copysign(size, log_probs), log_probs)


def _changes(log_probs: Array) -> Array:
    """Whether a factor changes a value."""
    return jnp.isfinite(log_probs) & (log_probs != 0)
