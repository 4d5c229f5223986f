"""``lax.top_k``, and the approximate ones, which JAX computes exactly on CPUs and GPUs."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jax_gatherops._src.accelerate.rules.rule import (
    TOO_SMALL,
    Rule,
    is_symbolic,
    least_size,
    reason_against_keys,
)
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.ops.top_k import WHOLE_TOP_K, top_k_signature


def _plain_top_k(x: Array, *, k: int, largest: bool) -> Sequence[Array]:
    return lax.top_k(x, k)


#: The same kernels as ``top_k``, with JAX's order of floats.
LAX_TOP_K = Op("gatherops_lax_top_k_v1", "accelerate", top_k_signature, _plain_top_k)


class TopK(Rule):
    primitives = ("top_k",)

    def reason_to_leave(self, platform: str) -> str | None:
        (x,), k, axis = self.avals, self.params["k"], self.params["axis"]
        if is_symbolic(k):
            return "k is symbolic"
        if reason := reason_against_keys(x, axis):
            return reason
        size, length = least_size(x.shape), x.shape[axis]
        if platform == "cpu":
            pays = size >= 8192
        else:
            # XLA selects, and does not sort, where ties need no order. Before `is_stable` it did so up to 16.
            selects = k == 1 or not self.params.get("is_stable", k > 16)
            pays = (length > 2 or k == 2) and size >= (2**15 if selects else 1)
            # XLA has a kernel for long rows, which one block for each row runs in a few microseconds.
            if 0 < k <= 2 and 1024 <= length < 2**15 // k**2:
                pays = size >= 1024 * length
        return None if pays and k > 0 and length > 1 else TOO_SMALL

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        axis = self.params["axis"]
        found = LAX_TOP_K.bind(jnp.moveaxis(operands[0], axis, -1), k=self.params["k"], largest=True)
        return [jnp.moveaxis(x, -1, axis) for x in found]


class ApproximateTopK(Rule):
    """Unless k is 1, XLA sorts the whole axis. Without aggregation, it keeps more than k elements."""

    primitives = ("approx_top_k",)

    def reason_to_leave(self, platform: str) -> str | None:
        (x,), axis = self.avals, self.params["reduction_dimension"]
        k = self.eqn.outvars[0].aval.shape[axis]
        if is_symbolic(k):
            return "k is symbolic"
        if reason := reason_against_keys(x, axis):
            return reason
        length = x.shape[axis]
        # On a GPU, XLA sorts a small batch of rows that fit a warp in one short kernel.
        least = 8192 if platform == "cpu" else 2**15 if length <= 32 else 1
        pays = 1 < k <= length and length > 2 and least_size(x.shape) >= least
        return None if pays else TOO_SMALL

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        axis = self.params["reduction_dimension"]
        k = self.eqn.outvars[0].aval.shape[axis]
        found = WHOLE_TOP_K.bind(jnp.moveaxis(operands[0], axis, -1), k=k, largest=self.params["is_max_k"])
        return [jnp.moveaxis(x, -1, axis) for x in found]
