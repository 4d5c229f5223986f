"""The order in which every op ranks values, in pure ``jnp``, and the result type of the ops that sort."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.public import exportable


@exportable
class Sorted(NamedTuple):
    values: Array
    indices: Array


def sort_keys(x: Array, descending: bool) -> Array:
    """Integers in the order of the sorts. XLA's own float comparison may flush subnormals."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        signed = np.dtype(f"int{8 * x.dtype.itemsize}")
        bits = lax.bitcast_convert_type(lax.stop_gradient(x), signed)
        magnitude, infinity = bits & np.iinfo(signed).max, np.array(np.inf, x.dtype).view(signed)
        x = jnp.where(magnitude > infinity, np.iinfo(signed).max, jnp.where(bits < 0, -magnitude, magnitude))
    return ~x if descending else x


def stable_order(axis: int, *keys: Array) -> Array:
    positions = lax.broadcasted_iota(np.int32, keys[0].shape, axis)
    return lax.sort((*keys, positions), dimension=axis, is_stable=True, num_keys=len(keys))[-1]
