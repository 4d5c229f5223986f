"""``lax.ragged_dot`` and its gradients, which XLA turns into one dense product over all groups."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.accelerate.picks import lined_up
from jax_gatherops._src.accelerate.rules.rule import TOO_SMALL, Rule, is_symbolic
from jax_gatherops._src.core.arguments import is_sortable
from jax_gatherops._src.core.integers import INT32_MAX, clamp
from jax_gatherops._src.core.sharding import with_result_shardings
from jax_gatherops._src.shared.grouped import DOT, OUTER, has_kernel
from jax_gatherops._src.shared.grouped_batches import suits_a_batch


class RaggedDot(Rule):
    """A batch dimension has its number as its label. The rows are the ragged dimension."""

    primitives = ("ragged_dot_general",)

    def matches(self) -> bool:
        self.name = "ragged_dot"
        numbers = self.params["ragged_dot_dimension_numbers"]
        (a_terms, b_terms), (a_batch, b_batch) = numbers.dot_dimension_numbers
        self._batch = list(range(len(a_batch)))
        self._is_outer = list(numbers.lhs_ragged_dimensions) == list(a_terms)
        shared, a_own = ("row", "term") if self._is_outer else ("term", "row")
        of_a = dict(zip(a_batch, self._batch)) | dict.fromkeys(a_terms, shared)
        of_b = dict(zip(b_batch, self._batch)) | dict.fromkeys(b_terms, shared)
        of_b |= dict.fromkeys(numbers.rhs_group_dimensions, "group")
        a, b, _ = self.avals
        self._a = tuple(of_a.get(d, a_own) for d in range(a.ndim))
        self._b = tuple(of_b.get(d, "column") for d in range(b.ndim))
        self._is_plain = (
            len(a_terms) == 1
            and len(self._a) == len(self._batch) + 2
            and len(self._b) == len(self._batch) + (2 if self._is_outer else 3)
            and ("group" in self._b) != self._is_outer
            and [self._a[d] for d in numbers.lhs_ragged_dimensions] == ["row"]
            and self.params.get("group_offset") is None
        )
        return True

    def reason_to_leave(self, platform: str) -> str | None:
        (a, b, sizes), result = self.avals, self.eqn.outvars[0].aval
        if not self._is_plain or sizes.ndim not in (1, len(self._batch) + 1):
            return "it is no product of a matrix with one matrix for each group"
        if not all(is_sortable(x) and jnp.issubdtype(x.dtype, jnp.floating) for x in (a, b, result)):
            return "only floats of 16 to 64 bits are supported"
        if self.program.devices > 1:
            return "XLA may split it over devices; use shard_map"
        if is_symbolic(*a.shape, *b.shape, *sizes.shape) or max(*a.shape, *b.shape) > INT32_MAX:
            return "a size is symbolic or too large"
        size = dict(zip((*self._a, *self._b), (*a.shape, *b.shape)))
        groups, rows = sizes.shape[-1], size["row"]
        work = math.prod(a.shape) * size["column"]  # in products; XLA does that once for each group
        if has_kernel(platform, self._dtype):
            is_aligned = size["term"] % 8 == size["column"] % 8 == 0
            pays = groups >= (2 if is_aligned else 16) and groups * work >= 2**28
        elif platform == "cpu":
            pays = groups >= 4 and rows >= 32 and work >= 2**18
        elif suits_a_batch(rows, groups, work // max(rows, 1)):
            pays = groups >= 16 and rows >= 4096 and groups * work >= 2**34
        else:  # the loop takes about two steps for each group, and each waits for the host
            pays = groups >= 32 and work >= 2**34
        return None if pays else TOO_SMALL

    @property
    def _dtype(self) -> np.dtype:
        """In which it is computed. It holds both operands and the result."""
        dtypes = {x.aval.dtype for x in (*self.eqn.invars[:2], *self.eqn.outvars)}
        return dtypes.pop() if len(dtypes) == 1 else np.dtype(f"f{max(4, *(d.itemsize for d in dtypes))}")

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        return with_result_shardings(self._compute, [self.eqn.outvars[0].aval])(*operands)

    def _compute(self, a: Array, b: Array, sizes: Array) -> list[Array]:
        batch, result = self._batch, self.eqn.outvars[0].aval
        a, b = lined_up(a.astype(self._dtype), self._a, [*batch, "row", "term"]), b.astype(self._dtype)
        sizes = clamp(sizes, a.shape[-2]).reshape((1,) * (a.ndim - 1 - sizes.ndim) + sizes.shape)
        params: dict[str, Any] = {
            "vmap_rank": len(batch),
            "precision": self.params["precision"] or "default",
            "loops": False,
        }
        if self._is_outer:
            (out,) = OUTER.bind(a, lined_up(b, self._b, [*batch, "row", "column"]), sizes, **params)
            out = jnp.moveaxis(out, len(batch), 0)
        else:
            b, transposed = self._as_stored(b)
            (out,) = DOT.bind(a, b, sizes, transposed=transposed, **params)
        return [out.astype(result.dtype)]

    def _as_stored(self, matrices: Array) -> tuple[Array, bool]:
        """The rows' gradient transposes the matrices first. XLA drops that if they are turned back."""
        labels, producer = self._b, self.program.producer(self.eqn.invars[1])
        if producer and producer.primitive.name == "transpose":
            labels = tuple(labels[d] for d in np.argsort(producer.params["permutation"]))
        transposed = labels.index("column") < labels.index("term")
        of_matrix = ["column", "term"] if transposed else ["term", "column"]
        return lined_up(matrices, self._b, [*self._batch, "group", *of_matrix]), transposed
