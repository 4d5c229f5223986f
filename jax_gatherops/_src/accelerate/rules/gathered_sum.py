"""``segment_sum(factors[:, None] * table[sources], targets)``, with or without the factors.

That is how a graph network passes messages, and its gradient in the table has the same form. XLA fuses the
gather into its scatter. So does this rule, where the rule for scatters would have to store the picked rows.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.accelerate.kernels.gathered_sum import GATHERED_SUM, HEAD_COLUMNS
from jax_gatherops._src.accelerate.kernels.reductions import IdRule
from jax_gatherops._src.accelerate.picks import lined_up
from jax_gatherops._src.accelerate.rules.scatter import Scatter, unwrapped
from jax_gatherops._src.accelerate.terms import Term
from jax_gatherops._src.core.integers import is_wide

_Mode = lax.GatherScatterMode


class GatheredSum(Scatter):
    primitives = ("scatter-add",)
    is_shortcut = True

    def matches(self) -> bool:
        super().matches()
        start, updates, layout = self.avals[0], self._updates, self._layout
        is_of_rows = layout.has_plain_ids and not layout.batch and layout.counted == [0]
        if not (is_of_rows and start.shape[1:] == updates.aval.shape[1:] and self._is_fresh):
            return False
        if self._dtype not in (np.float32, np.float16, jnp.bfloat16) or self.program.devices > 1:
            return False
        self._factors: Term | None = None
        if updates.op != "mul":
            return self._take_gather(updates)
        a, b = updates.operands()
        return any(self._take_factors(x) and self._take_gather(y) for x, y in ((a, b), (b, a)))

    def _take_factors(self, factors: Term) -> bool:
        """There may be one for each row, or for each of its heads, which are its leading dimensions."""
        shape, self._factors = self._updates.aval.shape, factors.outermost
        if self._factors is None or self._factors.aval.dtype != self._dtype:
            return False
        self._head_rank = 1 + max((d for d in range(len(shape)) if d in self._factors.labels), default=0)
        return self._head_rank == 1 or math.prod(shape[self._head_rank :]) % HEAD_COLUMNS == 0

    def _take_gather(self, picked: Term) -> bool:
        """It must pick whole rows, in the order in which the scatter takes them."""
        source, shape = picked.source, self._updates.aval.shape
        eqn = source.eqn
        if (
            not eqn
            or picked.op != "gather"
            or (source.aval.shape, source.labels) != (shape, self._updates.labels)
        ):
            return False
        (table, indices), params = eqn.invars, eqn.params
        whole_rows = lax.GatherDimensionNumbers(tuple(range(1, len(shape))), (0,), (0,))
        if params["dimension_numbers"] != whole_rows or table.aval.shape[1:] != shape[1:]:
            return False
        if params["mode"] not in (_Mode.CLIP, _Mode.PROMISE_IN_BOUNDS, _Mode.FILL_OR_DROP):
            return False
        sources, self._source_rule = Term(source.scope, indices), IdRule()
        if sources.outermost is None and (earlier := unwrapped(sources)):  # as inside jnp.take
            sources, self._source_rule = earlier
        self._table_shape, self._gather = table.aval.shape, params
        own_table, own_sources = Term(source.scope, table).outermost, sources.outermost
        if not (
            own_table
            and own_sources
            and own_sources.aval.dtype == np.int32
            and table.aval.dtype == self._dtype
        ):
            return False
        self._inputs = [own_sources, own_table, *filter(None, [self._factors])]
        self.operands = [*self.operands[:2], *(x.atom for x in self._inputs)]
        return True

    def _pays(self) -> bool:
        """The sort costs as much as XLA's atomics on about 32 columns."""
        width = self._layout.width
        return (
            width >= 48 and self._layout.count * (width - 32) >= 2**26 and not is_wide(self._table_shape[0])
        )

    def _compute(self, *operands: Array) -> list[Array]:
        (start, targets, *inputs), shape = operands, self._updates.aval.shape

        def as_matrix(i: int, whole: tuple[int, ...]) -> Array:
            x = lined_up(inputs[i], self._inputs[i].labels, range(len(whole)))
            return jnp.broadcast_to(x, whole).reshape(whole[0], -1)

        fill = self._gather["fill_value"]
        (totals,) = GATHERED_SUM.bind(
            self._target_rule.apply(targets.ravel()),
            self._source_rule.apply(as_matrix(0, shape[:1]).ravel()),
            as_matrix(1, self._table_shape),
            factors=as_matrix(2, shape[: self._head_rank]) if self._factors else None,
            limit=len(start),
            clip=self._gather["mode"] != _Mode.FILL_OR_DROP,
            fill=float(np.array(np.nan if fill is None else fill, self._dtype)),
        )
        return [totals.reshape(start.shape)]
