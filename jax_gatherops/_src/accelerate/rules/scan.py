"""``lax.cumsum`` of integers, and ``lax.cummax`` and ``lax.cummin``."""

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray

from jax_gatherops._src.accelerate.kernels.reductions import CUMULATIVE, Reduction
from jax_gatherops._src.accelerate.rules.fusion import is_stored
from jax_gatherops._src.accelerate.rules.rule import TOO_SMALL, Rule, least_size, reason_against_keys
from jax_gatherops._src.accelerate.terms import Term

_REDUCTIONS = {"cumsum": Reduction.SUM, "cummin": Reduction.MIN, "cummax": Reduction.MAX}


class Scan(Rule):
    primitives = tuple(_REDUCTIONS)

    def matches(self) -> bool:
        self._reduction, self._axis = _REDUCTIONS[self.name], self.params["axis"]
        self._result = self.eqn.outvars[0].aval
        # The kernel widens the terms of a sum itself, such as the mask of nonzero.
        terms = Term(self.program, self.operands[0])
        if self._reduction is Reduction.SUM and terms.op == "convert_element_type":
            narrow = terms.operands()[0].outermost
            if narrow and narrow.labels == terms.labels and _can_widen(narrow.aval, self._result):
                self.operands = [narrow.atom]
        return True

    def reason_to_leave(self, platform: str) -> str | None:
        x = self._result
        if self._reduction.adds_floats(x.dtype):
            return "a sum of floats would be rounded differently"
        if reason := reason_against_keys(x, self._axis):
            return reason
        if platform == "cpu" and jnp.issubdtype(x.dtype, jnp.floating):
            return "XLA has its own rules for NaNs and subnormals there"
        return None if self._pays(platform) else TOO_SMALL

    def _pays(self, platform: str) -> bool:
        shape = self._result.shape
        size, length, inner = least_size(shape), shape[self._axis], least_size(shape[self._axis + 1 :])
        if size == 0 or length < 64:  # XLA scans short rows in one fused pass
            return False
        if platform == "cpu":
            return size >= 1024 and (inner == 1 or inner >= 64)
        if inner == 1:
            return length >= 2**15 or size >= 2**21
        if size // length >= 2**15:  # a thread for each row fills the GPU, and reads it once
            return inner >= 8 and size >= 2**22
        return (
            inner >= 32
            and length >= 2048
            and size >= 2**23
            and is_stored(Term(self.program, self.operands[0]))
        )

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        params = {"axis": self._axis, "reverse": self.params["reverse"], "dtype": self._result.dtype}
        return CUMULATIVE.bind(*operands, reduction=self._reduction, **params)


def _can_widen(x: ShapedArray, result: ShapedArray) -> bool:
    return (
        x.dtype.kind in "biu" and x.dtype.itemsize < result.dtype.itemsize and x.sharding == result.sharding
    )
