"""The op behind ``jnp.searchsorted``."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Signature


def _signature(table: Array, queries: Array, *, right: bool) -> Signature:
    return Signature([("table",), (0,)], [((0,), np.dtype(np.int32))], {"right": right})


def _plain(table: Array, queries: Array, *, right: bool) -> list[Array]:
    return [jnp.searchsorted(table, queries, "right" if right else "left").astype(np.int32)]


#: For a table ``[n]`` and queries ``[m]`` of one dtype, the int32 place of each query. The kernels probe
#: where JAX's bisection does, so they agree with it on a table that is not sorted too.
SEARCH = Op("gatherops_search_v1", "accelerate", _signature, _plain)
