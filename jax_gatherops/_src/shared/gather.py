"""The primitives of gather_idx and its gradient, from which other ops build their derivatives too."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jax_gatherops._src.core import moves, native
from jax_gatherops._src.core.derivatives import bind_sum, define_linear, fold_shared
from jax_gatherops._src.core.integers import INT32_MAX
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import (
    Dim,
    Labels,
    Scratch,
    Signature,
    around,
    fill_attributes,
    weak_like,
)

_ANY_WIDTH = INT32_MAX  # bytes of a slice that count as wide


def partial_sums(x: Array, axis: int) -> Scratch:
    floats = 2 if x.dtype.kind == "c" else 1
    return Scratch("partial_sum", (x.shape[axis], x.dtype.itemsize // floats), copies=floats)


def _labels(ids: Array, axis: int, rank: int) -> tuple[Labels, Labels, Labels]:
    """Of the table, the ids ``[*batch]`` or ``[*batch, count]``, and what they pick."""
    count = ("id",) * (ids.ndim - axis)
    return around(axis, rank, "indexed"), around(axis, axis, *count), around(axis, rank, *count)


def _gather(
    x: Array, ids: Array, *, axis: int, clip: bool, fill: bytes = b"", unique: bool = False
) -> Signature:
    table, id_labels, picked = _labels(ids, axis, x.ndim - 1)
    attributes = {"axis": axis, "clip": clip, **fill_attributes(fill)}
    return Signature([table, id_labels], [(picked, x.dtype)], attributes, weak=weak_like(x))


def _scatter(updates: Array, ids: Array, *, axis: int, clip: bool, limit: Dim) -> Signature:
    table, id_labels, picked = _labels(ids, axis, updates.ndim - (ids.ndim - axis))
    return Signature(
        [picked, id_labels], [(table, updates.dtype)], {"axis": axis, "clip": clip}, {"indexed": limit}
    )


def _scatter_many(updates: Array, ids: Array, *, axis: int, clip: bool, limit: Dim) -> Signature:
    grouping = Scratch("grouping", (ids.shape[-1], limit, _ANY_WIDTH, ids.dtype.itemsize), operand=1)
    return dataclasses.replace(
        _scatter(updates, ids, axis=axis, clip=clip, limit=limit),
        scratch=[grouping, partial_sums(updates, axis)],
    )


def plain_gather(
    x: Array, ids: Array, *, axis: int, clip: bool, fill: bytes = b"", unique: bool = False
) -> list[Array]:
    positions, valid = moves.picks(moves.trailing(ids, axis + 1), x.shape[axis], clip)
    picked = moves.take(x, positions, axis, valid, fill)
    return [picked if ids.ndim > axis else lax.squeeze(picked, [axis])]


def _plain_scatter(updates: Array, ids: Array, *, axis: int, clip: bool, limit: Dim) -> list[Array]:
    shape = moves.resized(updates, axis, ids.ndim - axis, limit)
    return moves.transposed(lambda x: plain_gather(x, ids, axis=axis, clip=clip), updates, shape)


# `unique` is the promise that no row is picked twice, and SCATTER relies on it.
GATHER = Op("gatherops_gather_v1", "gather_idx", _gather, plain_gather)
SCATTER = Op("gatherops_scatter_v1", "gather_idx", _scatter, _plain_scatter)
SCATTER_SUM = Op("gatherops_scatter_sum_v1", "gather_idx", _scatter, _plain_scatter)


def _may_group(count: Dim, limit: Dim, width: Dim, dtype: np.dtype) -> bool:
    """Whether the sum gets scratch memory in which to group its ids. Symbolic slices count as wide."""
    if any(jax.export.is_symbolic_dim(size) or size > INT32_MAX for size in (count, limit)):
        return False
    sum_bytes = _ANY_WIDTH if jax.export.is_symbolic_dim(width) else width * max(dtype.itemsize, 4)
    return native.scratch_size("grouping", count, limit, sum_bytes, 4).preferred > 0


class _GroupingSum(Op):
    """A sum with scratch memory for grouping its ids. Wherever that would not be used, it is SCATTER_SUM."""

    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        (updates, ids), rank = ctx.avals_in, vmap_rank + params["axis"]
        sizes = ids.shape[rank], params["limit"], math.prod(updates.shape[rank + 1 :])
        lower = (
            super()._lower if platform == "cuda" and _may_group(*sizes, updates.dtype) else SCATTER_SUM._lower
        )
        return lower(platform, ctx, *values, vmap_rank=vmap_rank, **params)


SCATTER_SUM_MANY = _GroupingSum("gatherops_scatter_sum_many_v1", "gather_idx", _scatter_many, _plain_scatter)


def scatter_add(
    updates: Array,
    ids: Array,
    shape: tuple[Dim, ...],
    *,
    vmap_rank: int,
    axis: int,
    clip: bool,
    unique: bool = False,
) -> Array:
    """The transpose of a gather from a table of this shape. ``sum_shared`` adds up what is left of vmap."""
    rank = vmap_rank + axis
    if shared := [d for d in range(vmap_rank) if shape[d] != updates.shape[d]]:
        if ids.ndim == rank:
            updates, ids = lax.expand_dims(updates, [rank]), lax.expand_dims(ids, [rank])
        updates, ids = fold_shared(updates, ids, shared, rank)
    limit, count = shape[rank], ids.shape[rank] if ids.ndim > rank else 1
    params: dict[str, Any] = {"vmap_rank": vmap_rank, "axis": axis, "clip": clip}
    if (unique and not shared) or count == 1:
        return SCATTER.bind(updates, ids, limit=limit, **params)[0]
    return bind_sum(SCATTER_SUM_MANY, updates, ids, limit=limit, **params)


def _transpose_scatter(
    unique: bool, cotangent: Array, x: ShapedArray, ids: Array, limit: Dim, **params: Any
) -> Array:
    return GATHER.bind(cotangent, ids, unique=unique, fill=b"", **params)[0]


define_linear(GATHER, lambda ct, x, ids, fill, **params: scatter_add(ct, ids, x.shape, **params))
define_linear(SCATTER, functools.partial(_transpose_scatter, True))
define_linear(SCATTER_SUM, functools.partial(_transpose_scatter, False))
define_linear(SCATTER_SUM_MANY, functools.partial(_transpose_scatter, False))


def take_last(x: Array, positions: Array, *, vmap_rank: int, unique: bool) -> Array:
    """``take_along_axis`` on the last axis, with zero for a position out of range."""
    axis = x.ndim - 1 - vmap_rank
    return GATHER.bind(x, positions, vmap_rank=vmap_rank, axis=axis, clip=False, fill=b"", unique=unique)[0]
