"""The ops behind dispatch and combine, which are each other's transposes, and their derivatives.

All three take their data, then the plan's slots and visits. They move only *linked* visits, whose row names
them in turn. In a plan from ``route`` that is every visit with a row.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.derivatives import bind_sum, define_linear, is_zero, no_tangents, sum_shared
from jax_gatherops._src.core.integers import in_range
from jax_gatherops._src.core.primitive import Composite, Op
from jax_gatherops._src.core.signature import Labels, Signature
from jax_gatherops._src.shared.gather import scatter_add, take_last

_VISITS: Labels = ("token", "choice")
_PLAN: list[Labels] = [_VISITS, ("row",)]


def sum_dtype(x: Array) -> np.dtype:
    return np.dtype(np.float64 if x.dtype.itemsize == 8 else np.float32)


def _dispatch(x: Array, slots: Array, visits: Array) -> Signature:
    columns = range(x.ndim - 1)
    return Signature([("token", *columns), *_PLAN], [(("row", *columns), x.dtype)])


def _combine(y: Array, slots: Array, visits: Array, *, weights: Array | None) -> Signature:
    columns = range(y.ndim - 1)
    operands = [("row", *columns), *_PLAN, *[_VISITS] * (weights is not None)]
    return Signature(operands, [(("token", *columns), y.dtype)])


def _gradients(
    cotangent: Array, slots: Array, visits: Array, *, weights: Array | None, y: Array | None
) -> Signature:
    """y's gradient needs the weights. Theirs needs y, and sums over the columns."""
    columns = [d if y is None else f"column {d}" for d in range(cotangent.ndim - 1)]
    operands = [("token", *columns), *_PLAN]
    results: list[tuple[Labels, np.dtype]] = []
    if weights is not None:
        operands.append(_VISITS)
        results.append((("row", *columns), cotangent.dtype))
    if y is not None:
        operands.append(("row", *columns))
        results.append((_VISITS, sum_dtype(y)))
    return Signature(operands, results)


def _links(names: Array, names_back: Array) -> tuple[Array, Array]:
    """What each of ``names`` names, clamped into range, and whether that names it back."""
    positions, _ = moves.picks(names.ravel(), names_back.size, clip=True)
    named = moves.take(names_back.ravel(), positions, 0)
    return positions, in_range(names.ravel(), names_back.size) & (
        named == jnp.arange(names.size, dtype=np.int32)
    )


def _plain_dispatch(x: Array, slots: Array, visits: Array) -> list[Array]:
    positions, linked = _links(visits, slots)
    return [moves.take(x, positions // max(slots.shape[1], 1), 0, linked)]


@jax.custom_jvp
def _flushed(x: Array) -> Array:
    """Makes subnormals and -0 into +0 on every platform. A product that passes it cannot fuse with a sum."""
    return jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).tiny, 0, x)


_flushed.defjvp(lambda primals, tangents: (_flushed(primals[0]), tangents[0]))


def _plain_combine(y: Array, slots: Array, visits: Array, *, weights: Array | None) -> list[Array]:
    if y.dtype.kind == "c":
        return [
            lax.complex(*(_plain_combine(part, slots, visits, weights=None)[0] for part in (y.real, y.imag)))
        ]
    rows, linked = (a.reshape(slots.shape) for a in _links(slots, visits))
    wide = moves.widened(y)
    total = jnp.zeros_like(wide, shape=moves.resized(y, 0, 1, slots.shape[0]))

    def add(total: Array, visit: tuple[Array, Array, Array | None]) -> tuple[Array, None]:
        row, is_linked, weight = visit
        term = _flushed(moves.take(wide, row, 0, is_linked))
        if weight is not None:
            term = _flushed(term * moves.trailing(_flushed(jnp.where(is_linked, weight, 0)), y.ndim))
        return _flushed(total + term), None

    by_choice = jax.tree.map(jnp.transpose, (rows, linked, weights))
    return [lax.scan(add, total, by_choice, unroll=16)[0].astype(y.dtype)]


def _plain_gradients(
    cotangent: Array, slots: Array, visits: Array, *, weights: Array | None, y: Array | None
) -> list[Array]:
    def of(y: Array, weights: Array) -> list[Array]:
        return _plain_combine(y, slots, visits, weights=weights)

    no_rows = jnp.zeros_like(cotangent, shape=moves.resized(cotangent, 0, 1, visits.size))
    no_weights = jnp.zeros_like(slots, sum_dtype(cotangent))
    pullback = jax.vjp(of, no_rows if y is None else y, no_weights if weights is None else weights)[1]
    return [gradient for gradient, needs in zip(pullback([cotangent]), (weights, y)) if needs is not None]


def _tangent(
    y: Array, slots: Array, visits: Array, weights: Array, d_y: Array, d_weights: Array
) -> Signature:
    of_combine = _combine(y, slots, visits, weights=weights)
    return Signature([*of_combine.operands, of_combine.operands[0], _VISITS], of_combine.results)


def _two_combines(
    y: Array, slots: Array, visits: Array, weights: Array, d_y: Array, d_weights: Array
) -> list[Array]:
    first, second = (
        COMBINE.bind(a, slots, visits, weights=b)[0] for a, b in ((d_y, weights), (y, d_weights))
    )
    return [first + second]


DISPATCH = Op("gatherops_dispatch_v1", "dispatch", _dispatch, _plain_dispatch)
COMBINE = Op("gatherops_combine_v1", "combine", _combine, _plain_combine, optional=["weights"])
GRADIENTS = Op(
    "gatherops_combine_gradients_v1", "combine", _gradients, _plain_gradients, optional=["weights", "y"]
)
# combine's tangent is one op that is linear in both tangents together, so that its transpose is one kernel.
TANGENT = Composite("gatherops_combine_tangent_v1", "combine", _tangent, _two_combines)

# y and the weights, or their tangents or gradients. In the rules below, None stands for an array of zeros, or
# for a gradient that is not needed.
Pair = tuple[Any, Any]


def _sum(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return functools.reduce(jnp.add, present) if present else None


def _nonzero(tangents: Sequence[Any]) -> list[Any]:
    return [None if is_zero(t) else t for t in tangents]


def _or_zeros(tangents: Sequence[Any], results: Sequence[Array]) -> list[Any]:
    return [zero if t is None else t for t, zero in zip(tangents, no_tangents(results), strict=True)]


def _bind_tangent(at: Pair, along: Pair, plan: Sequence[Array], vmap_rank: int) -> Any:
    """``combine(along's y, at's weights) + combine(at's y, along's weights)``."""
    terms = [(y, w) for y, w in ((along[0], at[1]), (at[0], along[1])) if y is not None and w is not None]
    if len(terms) == 2:
        return TANGENT.bind(at[0], *plan, at[1], *along, vmap_rank=vmap_rank)[0]
    return _sum(*(COMBINE.bind(y, *plan, weights=w, vmap_rank=vmap_rank)[0] for y, w in terms))


def _bind_gradients(cotangent: Any, at: Pair, plan: Sequence[Array], vmap_rank: int) -> Pair:
    """The transpose of ``_bind_tangent``."""
    y, weights = at
    if cotangent is None or (y is None and weights is None):
        return None, None
    specs = [] if y is None else [jax.typeof(x).sharding.spec for x in (cotangent, y)]
    if any(any(spec[vmap_rank + 1 :]) for spec in specs):  # the dot products need whole rows
        whole = [
            jax.sharding.reshard(x, PartitionSpec(*spec[:vmap_rank]))
            for x, spec in zip((cotangent, y), specs)
        ]
        return (
            _bind_gradients(cotangent, (None, weights), plan, vmap_rank)[0],
            _bind_gradients(whole[0], (whole[1], None), plan, vmap_rank)[1],
        )
    results = GRADIENTS.bind(cotangent, *plan, weights=weights, y=y, vmap_rank=vmap_rank)
    return None if weights is None else results[0], None if y is None else results[-1]


def _transpose_pair(
    cotangent: Any, at: Pair, along: Pair, plan: Sequence[Array], vmap_rank: int
) -> list[Any]:
    """The gradients of ``_bind_tangent`` in those of ``along`` that are being transposed."""
    y, weights = (x if ad.is_undefined_primal(other) else None for x, other in zip(at, along[::-1]))
    gradients = _bind_gradients(_nonzero([cotangent])[0], (y, weights), plan, vmap_rank)
    return [None if g is None else sum_shared(g, x.aval) for g, x in zip(gradients, along)]


def _transpose_dispatch(
    cotangent: Array, x: ShapedArray, slots: Array, visits: Array, *, vmap_rank: int
) -> Array:
    if x.shape[:vmap_rank] == cotangent.shape[:vmap_rank]:
        return bind_sum(COMBINE, cotangent, slots, visits, weights=None, vmap_rank=vmap_rank)
    # Where vmap shares the tokens, the rows of all examples add into one table, as a gather's do.
    all_slots = lax.collapse(slots, vmap_rank)
    named = take_last(all_slots, visits, vmap_rank=vmap_rank, unique=False)
    rows = lax.broadcasted_iota(np.int32, named.shape, vmap_rank)
    is_linked = in_range(visits, all_slots.shape[-1]) & (named == rows)
    tokens = jnp.where(is_linked, visits // max(slots.shape[-1], 1), -1)
    return scatter_add(cotangent, tokens, x.shape, vmap_rank=vmap_rank, axis=0, clip=False)


def _combine_jvp(
    primals: Any, tangents: Any, *, weights: bool, vmap_rank: int
) -> tuple[list[Array], list[Any]]:
    bind = functools.partial(COMBINE.bind, weights=weights, vmap_rank=vmap_rank)
    results, (d_y, _, _, *d_weights) = bind(*primals), _nonzero(tangents)
    if weights:
        tangent = _bind_tangent((primals[0], primals[3]), (d_y, d_weights[0]), primals[1:3], vmap_rank)
    else:
        tangent = None if d_y is None else bind(d_y, *primals[1:])[0]
    return results, _or_zeros([tangent], results)


def _transpose_combine(cotangents: Any, y: Any, *rest: Any, weights: bool, vmap_rank: int) -> list[Any]:
    if weights:
        d_y, d_weights = _transpose_pair(cotangents[0], (y, rest[2]), (y, rest[2]), rest[:2], vmap_rank)
        return [d_y, None, None, d_weights]
    if is_zero(cotangents[0]):
        return [None] * 3
    return [sum_shared(DISPATCH.bind(*cotangents, *rest, vmap_rank=vmap_rank)[0], y.aval), None, None]


def _tangent_jvp(primals: Any, tangents: Any, *, vmap_rank: int) -> tuple[list[Array], list[Any]]:
    results, (y, *plan, weights, d_y, d_weights) = TANGENT.bind(*primals, vmap_rank=vmap_rank), primals
    of_y, _, _, of_weights, of_d_y, of_d_weights = _nonzero(tangents)
    tangent = _sum(
        _bind_tangent((y, weights), (of_d_y, of_d_weights), plan, vmap_rank),
        _bind_tangent((d_y, d_weights), (of_y, of_weights), plan, vmap_rank),
    )
    return results, _or_zeros([tangent], results)


def _transpose_tangent(cotangents: Any, *operands: Any, vmap_rank: int) -> list[Any]:
    y, *plan, weights, d_y, d_weights = operands
    return [None] * 4 + _transpose_pair(cotangents[0], (y, weights), (d_y, d_weights), plan, vmap_rank)


def _spread(values: Sequence[Any], *present: bool) -> tuple[Any, ...]:
    """Puts None in the places of the values that are not present."""
    remaining = iter(values)
    return tuple(next(remaining) if is_present else None for is_present in present)


def _gradients_jvp(
    primals: Any, tangents: Any, *, weights: bool, y: bool, vmap_rank: int
) -> tuple[list[Array], list[Any]]:
    results, plan = GRADIENTS.bind(*primals, weights=weights, y=y, vmap_rank=vmap_rank), primals[1:3]
    tangents = _nonzero(tangents)
    at, along = (_spread(operands[3:], weights, y)[::-1] for operands in (primals, tangents))
    sums = map(
        _sum,
        _bind_gradients(tangents[0], at, plan, vmap_rank),
        _bind_gradients(primals[0], along, plan, vmap_rank),
    )
    return results, _or_zeros(list(itertools.compress(sums, (weights, y))), results)


def _transpose_gradients(
    cotangents: Any, x: Any, *rest: Any, weights: bool, y: bool, vmap_rank: int
) -> list[Any]:
    plan, pair, others = (
        rest[:2],
        _spread(rest[2:], weights, y)[::-1],
        _spread(_nonzero(cotangents), weights, y),
    )
    if ad.is_undefined_primal(x):
        gradient = _bind_tangent(pair, others, plan, vmap_rank)
        return [None if gradient is None else sum_shared(gradient, x.aval), *[None] * len(rest)]
    return [None] * 3 + list(
        itertools.compress(_transpose_pair(x, others, pair, plan, vmap_rank)[::-1], (weights, y))
    )


define_linear(DISPATCH, _transpose_dispatch)
for _op, _jvp, _transpose in (
    (COMBINE, _combine_jvp, _transpose_combine),
    (TANGENT, _tangent_jvp, _transpose_tangent),
    (GRADIENTS, _gradients_jvp, _transpose_gradients),
):
    ad.primitive_jvps[_op.primitive], ad.primitive_transposes[_op.primitive] = _jvp, _transpose
