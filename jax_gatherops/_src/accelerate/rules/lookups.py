"""``searchsorted`` and ``isin``, which look each query up in a table.

Neither is a primitive. Their rules recognise what JAX's functions compute, under any ``vmap`` and any name.
"""

import abc
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.accelerate.kernels.membership import IS_MEMBER
from jax_gatherops._src.accelerate.kernels.search import SEARCH
from jax_gatherops._src.accelerate.picks import ALONG, as_pick, lined_up, unconverted
from jax_gatherops._src.accelerate.rules.rule import TOO_SMALL, Rule, Step, is_symbolic, reason_against_keys
from jax_gatherops._src.accelerate.terms import Scope, Term
from jax_gatherops._src.core import sharding


class _Lookup(Rule):
    """The labels of the table and the queries are the dimensions of the result, and the table's ``ALONG``."""

    def _take(self, table: Term | None, queries: Term | None, result: Any) -> bool:
        if table is None or queries is None or ALONG not in table.labels or ALONG in queries.labels:
            return False
        self._table, self._queries, self._result = table, queries, result
        self.operands = [table.atom, queries.atom]
        dims = [d for d in range(result.aval.ndim) if d in (*table.labels, *queries.labels)]
        # The queries of one table become one dimension, unless XLA would have to gather shards for that.
        self._merged = [d for d in dims if d not in table.labels][-1 if self.program.devices > 1 else 0 :]
        self._batch = [d for d in dims if d not in self._merged]
        return True

    def reason_to_leave(self, platform: str) -> str | None:
        table, shape = self._table.aval, self._result.aval.shape
        axis = self._table.labels.index(ALONG)
        if reason := reason_against_keys(table, axis):
            return reason
        if is_symbolic(*table.shape, *shape):
            return "a size is symbolic"
        tables, queries = (math.prod(shape[d] for d in dims) for dims in (self._batch, self._merged))
        is_empty = 0 in (tables, queries, table.size)
        return TOO_SMALL if is_empty or not self._pays(platform, tables, table.shape[axis], queries) else None

    @abc.abstractmethod
    def _pays(self, platform: str, tables: int, length: int, queries: int) -> bool:
        """For so many tables of that length, with so many queries for each."""

    @abc.abstractmethod
    def _look_up(self, tables: Array, queries: Array, rank: int) -> Array:
        """For ``[*batch, length]`` and ``[*batch, count]``, with ``rank`` batch dimensions."""

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        return sharding.with_result_shardings(self._compute, [self._result.aval])(*operands)

    def _compute(self, table: Array, queries: Array) -> list[Array]:
        rank, labels, result = len(self._batch), (*self._batch, *self._merged), self._result.aval
        table = lined_up(table, self._table.labels, [*self._batch, ALONG])
        queries = lined_up(queries, self._queries.labels, labels)
        found = self._look_up(table, queries.reshape(*queries.shape[:rank], -1), rank)
        found = found.reshape(*found.shape[:rank], *queries.shape[rank:]).astype(result.dtype)
        return [jnp.broadcast_to(lined_up(found, labels, range(result.ndim)), result.shape)]


_MIDDLE = ("add", "low", ("div", ("sub", "high", "low"), 2))


def _as_key(name: str) -> Any:
    """How JAX's sorts and searches make all zeros equal, and all NaNs."""
    return ("select_n", ("ne", name, name), ("select_n", ("eq", name, 0), name, 0), np.nan)


class Search(_Lookup):
    """The loop of ``jnp.searchsorted``, a bisection between ``low`` and ``high`` that returns ``high``."""

    primitives = ("scan",)

    def matches(self) -> bool:
        self.name, eqn = "searchsorted", self.eqn
        if len(eqn.outvars) != 2 or len(eqn.invars) < 3 or self.program.is_used(eqn.outvars[0]):
            return False
        body = Scope(self.program).enter(self.params["jaxpr"], [*eqn.invars[:-2], None, None])
        inner = body.program.jaxpr
        # With the same shapes inside and outside, the loop neither slices an operand nor stacks a result.
        inside, outside = [*inner.invars, *inner.outvars], [*eqn.invars, *eqn.outvars]
        if eqn.effects or [x.aval.shape for x in inside] != [x.aval.shape for x in outside]:
            return False
        if any(x.aval.dtype not in (np.uint32, np.uint64) for x in eqn.outvars):
            return False

        found = {name: Term(body, x) for name, x in zip(("low", "high"), inner.invars[-2:])}
        low, high = (Term(body, x) for x in inner.outvars)
        if not (
            low.fits(("select_n", "goes_left", _MIDDLE, "low"), found)
            and high.fits(("select_n", "goes_left", "high", _MIDDLE), found)
            and self._compares(found["goes_left"], found)
        ):
            return False
        pick = as_pick(found["probe"])
        if pick is None or not unconverted(pick.place).fits(_MIDDLE, found):
            return False
        length = pick.array.aval.shape[pick.array.labels.index(ALONG)]
        first, last = (Term(self.program, x) for x in eqn.invars[-2:])
        if is_symbolic(length) or not (first.fits(0, {}) and last.fits(length, {})):
            return False
        return self.params["length"] == int(length).bit_length() and self._take(
            pick.array.outermost, found["query"].outermost, eqn.outvars[1]
        )

    def _compares(self, goes_left: Term, found: dict[str, Term]) -> bool:
        """Whether it is JAX's comparison of a query with a probe. Floats are compared in the sorts' order."""
        op = goes_left.op
        if op not in ("lt", "le", "lt_to", "le_to"):
            return False
        self._right = op.startswith("lt")
        if not jnp.issubdtype(goes_left.operands()[0].aval.dtype, jnp.floating):
            return goes_left.fits((op, "query", "probe"), found)
        return op.endswith("_to") and goes_left.fits((op, _as_key("query"), _as_key("probe")), found)

    def _pays(self, platform: str, tables: int, length: int, queries: int) -> bool:
        if platform == "cpu" or length < 2:
            return False
        # XLA launches several kernels for each turn of a loop, but fuses the steps of an unrolled one.
        is_loop, total = self.params["unroll"] == 1, tables * queries
        return is_loop or (length >= 256 and total >= 2**16) or (length >= 8 and total >= 2**22)

    def _look_up(self, tables: Array, queries: Array, rank: int) -> Array:
        return SEARCH.bind(tables, queries, right=self._right, vmap_rank=rank)[0]

    def steps(self) -> list[Step]:
        """The loop is unsigned, and JAX converts its result. Replacing that too spares a pass over it."""
        (result,) = self.eqn.outvars[1:]
        eqns, readers = [self.eqn], self.program.readers(result)
        is_converted = [eqn.primitive.name for eqn in readers] == ["convert_element_type"]
        if (
            is_converted
            and not self.program.is_result(result)
            and readers[0].outvars[0].aval.dtype.kind == "i"
        ):
            eqns, self._result = [self.eqn, *readers], readers[0].outvars[0]
        return [Step(eqns, self.operands, [self._result], self.lower)]


class Membership(_Lookup):
    """``jnp.isin``, which is ``any(query == table)`` along an axis, or ``all(query != table)``."""

    primitives = ("reduce_or", "reduce_and")

    def matches(self) -> bool:
        self.name, self._inverts = "isin", self.eqn.primitive.name == "reduce_and"
        (compared,), (result,), axes = self.eqn.invars, self.eqn.outvars, self.params["axes"]
        if len(axes) != 1:
            return False
        labels: list[Any] = list(range(result.aval.ndim))
        labels.insert(axes[0], ALONG)
        comparison = Term(self.program, compared, labels)
        if comparison.op != ("ne" if self._inverts else "eq"):
            return False
        a, b = comparison.operands()
        # A comparison with one number or with an iota is a mask, which XLA computes without reading it.
        if any(x.constant() is not None or x.op == "iota" for x in (a, b)):
            return False
        return self._take(a.outermost, b.outermost, result) or self._take(b.outermost, a.outermost, result)

    def _pays(self, platform: str, tables: int, length: int, queries: int) -> bool:
        """XLA compares all pairs. Putting a member into a hash set costs as much as about a hundred."""
        total, pairs = tables * queries, tables * queries * length
        if queries < 256:
            return False
        if platform == "cpu":
            return length >= 64 and pairs >= 2**16
        # With few queries, most of the GPU waits while a set is built.
        return length >= 16 and pairs >= (2**24 if total >= 2**14 else 2**27)

    def _look_up(self, tables: Array, queries: Array, rank: int) -> Array:
        (found,) = IS_MEMBER.bind(tables, queries, vmap_rank=rank)
        return ~found if self._inverts else found
