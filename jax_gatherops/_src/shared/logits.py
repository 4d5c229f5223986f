"""The checks that the functions on logits share.

An option has the rank of the rows, with size 1 where they share it. So a number takes no kernel to broadcast.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jax_gatherops._src.core.arguments import Checks, Data, Integers, on_host
from jax_gatherops._src.core.integers import INT32_MAX, clamp
from jax_gatherops._src.core.signature import Labels

_FLOATS = ("float16", "bfloat16", "float32", "float64")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_derivative(message: str, option: Array) -> Array:
    return option


@functools.partial(_without_derivative.defjvp, symbolic_zeros=True)
def _refuse_derivative(message: str, primals: Any, tangents: Any) -> tuple[Array, Any]:
    if not isinstance(tangents[0], SymbolicZero):
        raise TypeError(message)
    return _without_derivative(message, *primals), tangents[0]


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _traced_option(message: str, option: Array) -> Array:
    """Without this jit, JAX fails on a custom_jvp of a NumPy array that vmap maps over inside another jit."""
    return _without_derivative(message, option.astype(jnp.float32))


@dataclasses.dataclass(frozen=True)
class LogitChecks(Checks):
    rows: str = "rows of the logits"  # what an option has an entry for, in the words of an error

    def logits(self, value: Data, name: str = "logits") -> Array:
        """In their own dtype. The kernels take ``rounded(logits)``."""
        expected = "float16, bfloat16, float32 or float64"
        logits = self._data(name, value, lambda x: str(x.dtype) in _FLOATS, expected)
        self.shape(logits.ndim > 0 and logits.shape[-1] != 0, name, logits, "[..., V] with V at least 1")
        self.indexable(name, logits.shape[-1])
        return logits

    def temperature(self, value: Data, logits: Array) -> Array:
        return self.float_option("temperature", value, logits, lambda t: t >= 0, "at least 0")

    def float_option(
        self,
        name: str,
        value: Data,
        logits: Array,
        is_valid: Callable[[np.ndarray], np.ndarray] = lambda x: ~np.isnan(x),
        expected: str = "a number",
    ) -> Array:
        """As float32. Only concrete values are checked."""
        option = self._array(name, value)
        if not (jnp.issubdtype(option.dtype, jnp.floating) or jnp.issubdtype(option.dtype, jnp.integer)):
            raise TypeError(self.message(name, f"has dtype {option.dtype}", "real numbers"))
        host = on_host(option)
        if host is None:
            message = self.message(name, "is being differentiated", f"jax.lax.stop_gradient({name})")
            option = _traced_option(message, option)
        elif len(bad := np.argwhere(~is_valid(host.astype(np.float64)))):
            where = f"{name}{bad[0].tolist()}" if host.ndim else name
            raise ValueError(self.message(where, f"is {host[tuple(bad[0])]}", expected))
        with np.errstate(over="ignore"):
            return self._for_rows(name, option.astype(np.float32), logits)

    def count_option(self, name: str, value: Data, logits: Array) -> Array:
        """As int32, to whose range larger counts are clamped. Negative ones may become 0."""
        option = self.saturated(name, self.integers(name, value))
        if option.dtype == np.int32:  # a clamp would be a kernel of its own
            return self._for_rows(name, option, logits)
        if isinstance(option, Array):
            return self._for_rows(name, clamp(option, INT32_MAX), logits)
        high = min(INT32_MAX, np.iinfo(option.dtype).max)
        return self._for_rows(name, np.clip(option, 0, high).astype(np.int32), logits)

    def _for_rows(self, name: str, option: Integers, logits: Array) -> Array:
        rows = logits.shape[:-1]
        shape = (1,) * (len(rows) - option.ndim) + option.shape
        fits = len(shape) == len(rows) and all(own == 1 or own == size for own, size in zip(shape, rows))
        self.shape(fits, name, option, f"one that broadcasts to {rows}, the {self.rows}")
        return jnp.asarray(option.reshape(shape))


def rounded(logits: Array) -> Array:
    return logits.astype(jnp.float32) if logits.dtype.itemsize > 4 else logits


def option_labels(option: Array, logits: Array) -> Labels:
    """For a signature that labels the rows of ``logits`` 0, 1, ..."""
    return tuple(d if size == logits.shape[d] else None for d, size in enumerate(option.shape))
