"""Scatters that add, subtract, or take a minimum or maximum.

The kernels reduce the updates alone. XLA then combines that with the start value, and can fuse this step with
whatever reads the result.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.accelerate.kernels.reductions import SCATTER_REDUCE, IdRule, Reduction
from jax_gatherops._src.accelerate.rules.rule import TOO_SMALL, Rule, is_symbolic
from jax_gatherops._src.accelerate.rules.scatter_borders import ScatterBorders, adds_in_limbs
from jax_gatherops._src.accelerate.rules.scatter_layout import ScatterLayout
from jax_gatherops._src.accelerate.terms import Term
from jax_gatherops._src.core.arguments import is_sortable
from jax_gatherops._src.core.integers import INT32_MAX
from jax_gatherops._src.core.moves import widened
from jax_gatherops._src.core.sharding import with_result_shardings
from jax_gatherops._src.shared.gather import scatter_add

_REDUCTIONS = {
    "scatter-add": Reduction.SUM,
    "scatter-sub": Reduction.SUM,
    "scatter-min": Reduction.MIN,
    "scatter-max": Reduction.MAX,
}

#: How ``x.at[ids]`` counts negative ids from the end.
_WRAPPED = ("select_n", ("lt", "id", 0), "id", ("add", "id", "size"))


def unwrapped(ids: Term) -> tuple[Term, IdRule] | None:
    """The ids before JAX wrapped the negative ones, and the rule that does so."""
    found: dict[str, Term] = {}
    if not ids.fits(_WRAPPED, found) or (size := found["size"].constant()) is None or size < 0:
        return None
    return found["id"], IdRule(wrap=int(size))


class Scatter(Rule):
    primitives = tuple(_REDUCTIONS)

    def matches(self) -> bool:
        start, ids, updates = (Term(self.program, x) for x in self.operands)
        self._dtype, self._id_shape = start.aval.dtype, ids.aval.shape
        self._reduction = _REDUCTIONS[self.name]
        self._clips = self.params["mode"] == lax.GatherScatterMode.CLIP
        self._layout = ScatterLayout(start.aval, ids.aval, updates.aval, self.params["dimension_numbers"])
        #: Whether every id has the same update, so that counting the ids is enough.
        self._is_uniform = set(updates.source.labels).isdisjoint(self._layout.counted)
        self._start, self._ids, self._updates, self._id_rule = start.constant(), ids, updates, IdRule()
        if self._layout.has_plain_ids:
            self._take_earlier_ids(ids)
        return True

    def _take_earlier_ids(self, ids: Term) -> None:
        """XLA fuses the wrapping of ids into its scatter. The kernel does it too, which spares a pass."""

        def dimensions(term: Term) -> list[tuple[Any, Any]]:
            return [
                pair for pair in zip(term.labels, term.aval.sharding.spec.partitions) if pair[0] is not None
            ]

        def take(term: Term, rule: IdRule) -> None:
            if (own := term.outermost) and dimensions(own) == dimensions(ids):
                self.operands = [self.operands[0], own.atom, self.operands[2]]
                self._ids, self._id_rule = term, rule

        found: dict[str, Term] = {}
        if earlier := unwrapped(ids):
            take(*earlier)
            if earlier[0].fits(("max", 0, "unclipped"), found):  # as in bincount
                take(found["unclipped"], IdRule(low=0))

    def reason_to_leave(self, platform: str) -> str | None:
        layout, mesh = self._layout, self.avals[0].sharding.mesh
        if platform == "cpu":
            return "XLA is as fast there"
        if not (is_sortable(self.avals[0]) or (self._dtype.kind == "c" and self._reduction is Reduction.SUM)):
            return f"the kernels take no {self._dtype}"
        if any(is_symbolic(*x.shape) for x in self.avals):
            return "a size is symbolic"
        if self.params["unique_indices"] or layout.count < 2 or any(x.size == 0 for x in self.avals):
            return "no two updates go to the same place"
        if max(layout.count, layout.limit, layout.width) > INT32_MAX:
            return "it is too large for int32 ids"
        shape, indexed = self.avals[0].shape, self.params["dimension_numbers"].scatter_dims_to_operand_dims
        if any(shape[d] > np.iinfo(self.avals[1].dtype).max for d in indexed):
            return "its ids are too narrow for the table, and XLA's bounds then wrap around"
        if self.program.devices > 1 and (layout.is_sharded or mesh.empty or mesh.auto_axes):
            return "its ids or its table may be sharded"
        return None if self._pays() else TOO_SMALL

    def _pays(self) -> bool:
        updates = None if self._is_uniform else self._updates
        return ScatterBorders(self._layout, self._reduction, self._dtype, self._ids, updates).pay(
            self._is_fresh
        )

    @property
    def _is_fresh(self) -> bool:
        """Whether it starts from the neutral element, so that the totals are the result."""
        neutral = self._reduction.neutral(np.dtype(np.uint8) if self._dtype.kind == "b" else self._dtype)
        return self._start is not None and self._start.tobytes() == neutral.tobytes()

    @property
    def _target_rule(self) -> IdRule:
        """What turns plain ids into rows of the table."""
        return self._id_rule._replace(low=0, high=self._layout.limit - 1) if self._clips else self._id_rule

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        return with_result_shardings(self._compute, [self.eqn.outvars[0].aval])(*operands)

    def _compute(self, *operands: Array) -> list[Array]:
        start, ids, updates = operands
        layout, reduction, id_rule = self._layout, self._reduction, self._id_rule
        ids = layout.ids(ids.reshape(self._id_shape))
        if not layout.has_plain_ids:
            ids = layout.flat_ids(ids, self._clips)
        else:
            ids, id_rule = ids[..., 0], self._target_rule
        if self._dtype.kind == "b":  # whose sum is its maximum
            start, updates = start.astype(np.uint8), updates.astype(np.uint8)
            reduction = reduction or Reduction.MAX
        if self.name == "scatter-sub":
            updates = lax.neg(updates)
        if reduction.adds_floats(self._dtype) and not self._is_fresh:
            updates = widened(updates)  # so that the result is rounded only once
            if layout.limit > 4 * layout.count:
                table = _add_to_few_rows(layout.table(start), id_rule.apply(ids), layout.updates(updates))
                return [layout.restore(table)]
        totals = layout.restore(self._totals(ids, layout.updates(updates), reduction, id_rule))
        return [(totals if self._is_fresh else _combine(reduction, start, totals)).astype(self._dtype)]

    def _totals(self, ids: Array, updates: Array, reduction: Reduction, id_rule: IdRule) -> Array:
        layout, rank = self._layout, len(self._layout.batch)
        params: dict[str, Any] = {"vmap_rank": rank, "limit": layout.limit, "id_rule": id_rule}
        if self._is_uniform:
            (counts,) = SCATTER_REDUCE.bind(ids, updates=None, reduction=Reduction.SUM, **params)
            total = lax.slice_in_dim(updates, 0, 1, axis=rank)
            if reduction.adds_floats(total.dtype):
                total = _times(total, counts)
            elif reduction is Reduction.SUM:
                return total * counts.astype(total.dtype)
            return jnp.where(counts > 0, total, reduction.neutral(total.dtype))
        if reduction.adds_floats(updates.dtype) and not adds_in_limbs(layout, updates.dtype):
            shape = (*layout.batch, layout.limit, layout.width)
            return scatter_add(updates, id_rule.apply(ids), shape, vmap_rank=rank, axis=0, clip=False)
        return SCATTER_REDUCE.bind(ids, updates=updates, reduction=reduction, **params)[0]


def _times(x: Array, counts: Array) -> Array:
    """A complex product would make a NaN beside an infinite part."""
    if x.dtype.kind == "c":
        return lax.complex(_times(x.real, counts), _times(x.imag, counts))
    return (widened(x) * counts.astype(widened(x).dtype)).astype(x.dtype)


def _add_to_few_rows(table: Array, ids: Array, updates: Array) -> Array:
    """Changes only the rows that the ids pick, so that XLA can do it in place. The updates may be wider."""
    if table.ndim > 2:
        return jax.vmap(_add_to_few_rows)(table, jnp.broadcast_to(ids, updates.shape[:-1]), updates)
    limit, places = table.shape[0], lax.iota(np.int32, ids.size)
    rows, order = lax.sort_key_val(jnp.where(ids < 0, limit, ids), places)
    is_first = (places == 0) | (rows != jnp.roll(rows, 1))
    first_places = lax.cummax(jnp.where(is_first, places, 0))
    totals = scatter_add(updates[order], first_places, updates.shape, vmap_rank=0, axis=0, clip=False)
    sums = _combine(Reduction.SUM, table.at[rows].get(mode="clip"), totals)
    return table.at[jnp.where(is_first, rows, limit)].set(sums, mode="drop")


def _combine(reduction: Reduction, start: Array, totals: Array) -> Array:
    """A float that no update reaches keeps its bits, be it -0 or a NaN."""
    if reduction is Reduction.MAX and start.dtype == np.float32:  # here XLA's scatter keeps every NaN's bits
        return jnp.where((start >= totals) | jnp.isnan(start), start, totals)
    combined = (lax.add, lax.min, lax.max)[reduction](start.astype(totals.dtype), totals).astype(start.dtype)
    if not jnp.issubdtype(start.dtype, jnp.inexact):
        return combined
    return jnp.where(totals == reduction.neutral(totals.dtype), start, combined)
