"""A sort of which only a few elements are read, as in ``median`` and the quantiles, is a selection."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_gatherops._src.accelerate.kernels.selection import MAX_RANKS, SELECT
from jax_gatherops._src.accelerate.picks import ALONG, as_pick, lined_up
from jax_gatherops._src.accelerate.program import Atom
from jax_gatherops._src.accelerate.rules.rule import TOO_SMALL, Rule, Step, is_symbolic, reason_against_keys
from jax_gatherops._src.accelerate.terms import Labels, Term
from jax_gatherops._src.core import sharding

#: The GPU's kernels for longer rows read adjacent elements, so XLA moves a strided axis last for them.
_LONGEST_STRIDED_ROW = 512


class _Read(NamedTuple):
    """A gather from the sorted rows. Its labels are the dimensions of its result."""

    eqns: list[JaxprEqn]  # with a squeeze that follows it
    rows: Labels  # for each dimension of the sorted array
    ranks: Term

    @property
    def result(self) -> Atom:
        return self.eqns[-1].outvars[0]

    @property
    def extra(self) -> list[int]:
        """The dimensions along which one row gives several elements."""
        return [d for d in self.ranks.labels if isinstance(d, int) and d not in self.rows]

    @property
    def extra_shape(self) -> list[int]:
        return [self.result.aval.shape[d] for d in self.extra]

    def labels(self, axis: int) -> Labels:
        """The rows' labels, with the extra ones in the place of the sorted axis."""
        return (*self.rows[:axis], *self.extra, *self.rows[axis + 1 :])


class Selection(Rule):
    primitives = ("sort",)
    is_shortcut = True

    def matches(self) -> bool:
        self.name, self._axis = "selection", self.params["dimension"]
        result, *payloads = self.eqn.outvars
        if payloads or self.program.is_result(result):
            return False
        self._nan_tests, self._reads = [], []
        for eqn in self.program.readers(result):
            if eqn.primitive.name == "ne" and all(x is result for x in eqn.invars):
                self._nan_tests.append(eqn)
            elif read := self._as_read(eqn):
                self._reads.append(read)
            else:
                return False
        if not self._reads:
            return False
        self._look_behind_masks()
        # One kernel serves all gathers, in the place of the last. So nothing before that may need one.
        last = max(self.program.position(read.eqns[-1]) for read in self._reads)
        readers = [eqn for read in self._reads for eqn in self.program.readers(read.result)]
        return all(self.program.position(eqn) > last for eqn in readers)

    def _look_behind_masks(self) -> None:
        """The quantiles first put a NaN into whole rows, or in the place of every NaN.

        Doing that to the selected elements instead gives the same, and XLA need not store the masked rows.
        """
        self._keys = operand = Term(self.program, self.eqn.invars[0])
        self._mask: Term | None = None
        self._fill: np.ndarray | None = None
        found: dict[str, Term] = {}
        if not operand.fits(("select_n", "mask", "keys", "fill"), found) or not found["fill"].fits(
            np.nan, {}
        ):
            return
        keys, mask = found["keys"].outermost, found["mask"].outermost
        if keys is None or set(keys.labels) - {None} != set(operand.labels) - {None}:
            return
        if found["mask"].fits(("ne", "keys", "keys"), found):
            self._keys, self._fill = keys, found["fill"].constant()
        elif mask and mask.aval.dtype == bool and self._axis not in mask.labels:
            self._keys, self._fill, self._mask = keys, found["fill"].constant(), mask

    def _as_read(self, eqn: JaxprEqn) -> _Read | None:
        if eqn.primitive.name not in ("gather", "dynamic_slice"):
            return None
        eqns, readers = [eqn], self.program.readers(eqn.outvars[0])
        if [e.primitive.name for e in readers] == ["squeeze"] and not self.program.is_result(eqn.outvars[0]):
            eqns += readers
        pick, (rows,) = as_pick(Term(self.program, eqns[-1].outvars[0])), self.eqn.outvars
        if pick is None or pick.array.atom is not rows or pick.array.labels[self._axis] != ALONG:
            return None
        ranks = pick.place.outermost
        return _Read(eqns, pick.array.labels, ranks) if ranks and ranks.atom is not rows else None

    def reason_to_leave(self, platform: str) -> str | None:
        (x,) = self.avals
        if reason := reason_against_keys(x, self._axis):
            return reason
        if is_symbolic(*x.shape, *(n for read in self._reads for n in read.extra_shape)):
            return "a size is symbolic"
        count = sum(math.prod(read.extra_shape) for read in self._reads)
        length = x.shape[self._axis]
        pays = 0 < count <= MAX_RANKS and x.size > 0 and self._pays(platform, x.size // length, length, count)
        return None if pays else TOO_SMALL

    def _pays(self, platform: str, rows: int, length: int, count: int) -> bool:
        """Whether selecting so many elements of each row beats the best sort."""
        if platform == "cpu":
            return count <= 8 and length >= 256 * count
        # A sort must transpose short strided rows, which a selection reads where they are.
        is_cheap = self._is_strided and length <= _LONGEST_STRIDED_ROW
        return length >= (2 if is_cheap else 16) * max(count, 2) ** 2 and rows * length >= 2**18 * max(
            count, 4
        )

    @property
    def _is_strided(self) -> bool:
        return math.prod(self.avals[0].shape[self._axis + 1 :]) > 1

    def steps(self) -> list[Step]:
        gathers = sorted((eqn for read in self._reads for eqn in read.eqns), key=self.program.position)
        operands = [
            term.atom for term in (self._keys, self._mask, *(read.ranks for read in self._reads)) if term
        ]
        return [
            *(Step([eqn], self.eqn.invars, eqn.outvars, self._find_nans) for eqn in self._nan_tests),
            Step(gathers, operands, [read.result for read in self._reads], self.lower),
        ]

    def _find_nans(self, platform: str, x: Array) -> list[Array]:
        """Which elements of the sorted rows are NaN, which ``nanquantile`` asks. They come last."""
        numbers = jnp.sum(x == x, self._axis, np.int32, keepdims=True)
        return [lax.broadcasted_iota(np.int32, x.shape, self._axis) >= numbers]

    def lower(self, platform: str, *operands: Array) -> list[Array]:
        results = [read.result.aval for read in self._reads]
        return sharding.with_result_shardings(functools.partial(self._select, platform), results)(*operands)

    def _select(self, platform: str, keys: Array, *operands: Array) -> list[Array]:
        axis, dims = self._axis, range(self.avals[0].ndim)
        wanted = [self._ranks(read, x) for read, x in zip(self._reads, operands[bool(self._mask) :])]
        rows = np.max([x.shape for x in wanted], 0).tolist()
        wanted = [jnp.broadcast_to(x, (*rows[:axis], x.shape[axis], *rows[axis + 1 :])) for x in wanted]
        keys, ranks = lined_up(keys, self._keys.labels, dims), lax.concatenate(wanted, axis)
        moves_last = platform == "cuda" and self._is_strided and keys.shape[axis] > _LONGEST_STRIDED_ROW
        place = dims[-1] if moves_last else axis
        (found,) = SELECT.bind(jnp.moveaxis(keys, axis, place), jnp.moveaxis(ranks, axis, place), axis=place)
        found = jnp.moveaxis(found, place, axis)
        if self._fill is not None:
            mask = lined_up(operands[0], self._mask.labels, dims) if self._mask else found != found
            # Given a constant, a GPU's compiler folds the arithmetic that follows into a NaN with other bits.
            found = jnp.where(mask, lax.optimization_barrier(self._fill), found)

        results = []
        for read, part in zip(self._reads, lax.split(found, [x.shape[axis] for x in wanted], axis)):
            shape = read.result.aval.shape
            part = part.reshape(*part.shape[:axis], *read.extra_shape, *part.shape[axis + 1 :])
            results.append(jnp.broadcast_to(lined_up(part, read.labels(axis), range(len(shape))), shape))
        return results

    def _ranks(self, read: _Read, indices: Array) -> Array:
        """With the dimensions of the sorted array."""
        axis, last = self._axis, self.avals[0].shape[self._axis] - 1
        x = lined_up(indices, read.ranks.labels, read.labels(axis))
        x = x.reshape(*x.shape[:axis], -1, *x.shape[axis + len(read.extra) :])
        return jnp.clip(x, 0, min(last, np.iinfo(x.dtype).max)).astype(np.int32)
