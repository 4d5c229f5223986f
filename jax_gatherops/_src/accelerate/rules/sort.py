"""``lax.sort``, with any number of keys and payloads."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from jax_gatherops._src.accelerate.program import Program
from jax_gatherops._src.accelerate.rules.fusion import is_stored
from jax_gatherops._src.accelerate.rules.rule import (
    TOO_SMALL,
    Rule,
    is_symbolic,
    least_size,
    reason_against_keys,
)
from jax_gatherops._src.accelerate.terms import Term
from jax_gatherops._src.core import moves, sharding
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.ops.sort import sort_signature
from jax_gatherops._src.shared.gather import take_last


def _plain_sort(x: Array, *, axis: int, descending: bool, values: bool, indices: bool) -> list[Array]:
    results = lax.sort((x, lax.broadcasted_iota(jnp.int32, x.shape, axis)), axis)
    return [result for result, wanted in zip(results, (values, indices)) if wanted]


#: The same kernels as ``sort``, with JAX's order of floats.
LAX_SORT = Op("gatherops_lax_sort_v1", "accelerate", sort_signature, _plain_sort)


class Sort(Rule):
    primitives = ("sort",)

    def __init__(self, eqn: JaxprEqn, program: Program):
        super().__init__(eqn, program)
        self._axis, self._num_keys = eqn.params["dimension"], eqn.params["num_keys"]
        #: The operands that hold 0, 1, 2 and so on along the axis, by their numbers.
        self._positions = [i for i, x in enumerate(eqn.invars) if Term(program, x).iota_label() == self._axis]
        self._unused = [i for i, result in enumerate(eqn.outvars) if not program.is_used(result)]

    def reason_to_leave(self, platform: str) -> str | None:
        for key in self.avals[: self._num_keys]:
            if reason := reason_against_keys(key, self._axis):
                return reason
        return None if self._pays(platform) else TOO_SMALL

    def _pays(self, platform: str) -> bool:
        x = self.avals[0]
        size, length = least_size(x.shape), x.shape[self._axis]
        if size == 0 or length < 2:
            return False
        if platform == "cpu":
            return size >= 256
        if self._num_keys > 1:  # XLA compares all keys in one launch, where we take up to three for each
            return length >= 1024 or (length > 2 and size >= 2**19)
        if length == 2 and not is_stored(Term(self.program, self.operands[0])):  # XLA fuses it into the sort
            return False
        # For one row of integer keys XLA calls CUB, which moves a payload along. Our gather leaves the cache.
        has_one_payload = len(self.avals) == 2 and 1 not in self._positions + self._unused
        return not (has_one_payload and x.dtype.kind in "biu" and size == length > 2**21)

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        """A stable sort by each key in turn, the last one first. The others follow in one gather each."""
        results = list(operands)
        order = None

        def in_order(i: int) -> Array:
            if order is None:
                return operands[i]
            if i in self._positions:
                return order.astype(operands[i].dtype)
            return _take(platform, operands[i], order, self._axis)

        followers = [i for i in range(1, len(operands)) if i not in self._unused]
        for key in reversed(range(self._num_keys)):
            if key == self._num_keys - 1 > 0 and key in self._positions:
                continue  # the sort is stable
            indices = key > 0 or bool(followers)
            values = key == 0 and (
                not (indices and 0 in self._unused) or _values_pay(platform, self.avals[0])
            )
            found = LAX_SORT.bind(
                in_order(key), axis=self._axis, descending=False, values=values, indices=indices
            )
            if values:
                results[0] = found[0]
            if indices:
                order = found[-1] if order is None else _take(platform, order, found[-1], self._axis)
        for i in followers:
            results[i] = in_order(i)
        return results


def _values_pay(platform: str, x: ShapedArray) -> bool:
    """Radix passes over more int32 keys than the cache holds are quicker if they have room for the keys."""
    return platform == "cuda" and x.dtype == np.int32 and least_size(x.shape) >= 3 << 20


def _take(platform: str, x: Array, order: Array, axis: int) -> Array:
    """As a rule XLA's own gather, which it can fuse with the ops on either side."""
    if _gather_pays(platform, jax.typeof(x), axis):
        return take_last(x, order, vmap_rank=0, unique=True)
    take = sharding.with_result_shardings(lambda x, order: [moves.take(x, order, axis)], [jax.typeof(x)])
    return take(x, order)[0]


def _gather_pays(platform: str, x: ShapedArray, axis: int) -> bool:
    """Whether a payload should follow its keys on our kernel, which holds each row in shared memory."""
    if platform != "cuda" or axis != x.ndim - 1 or is_symbolic(*x.shape):
        return False
    length, width = x.shape[axis], x.dtype.itemsize
    return width in (4, 8) and 4096 <= length <= (128 << 10) // width and x.size >= 128 * length
