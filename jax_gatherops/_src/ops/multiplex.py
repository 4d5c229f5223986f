"""multiplex, and demultiplex as its transpose."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data, through_keys
from jax_gatherops._src.core.derivatives import define_linear, is_zero, no_tangents, sum_shared
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.signature import Dim, Labels, Signature, fill_attributes
from jax_gatherops._src.shared.gather import GATHER, plain_gather, scatter_add


def _labels(ids: Array, rows: Dim, rank: int, stacked: bool) -> tuple[Labels, Labels, Labels]:
    """Of an input, the ids and the result. With fewer ids than rows, their shards would not line up."""
    row, picked_row = (0, 0) if ids.shape[0] == rows else ("row", "id")
    return ("input",) * stacked + (row, *range(1, rank)), (picked_row,), (picked_row, *range(1, rank))


def _multiplex(*operands: Array, stacked: bool, clip: bool, fill: bytes) -> Signature:
    x, ids = operands[0], operands[-1]
    inputs, id_labels, picked = _labels(ids, x.shape[stacked], x.ndim - stacked, stacked)
    attributes = {"stacked": stacked, "clip": clip, **fill_attributes(fill)}
    weak = [0] * all(x.weak_type for x in operands[:-1])
    return Signature([inputs] * (len(operands) - 1) + [id_labels], [(picked, x.dtype)], attributes, weak=weak)


def _demultiplex(
    updates: Array, ids: Array, *, stacked: bool, clip: bool, count: Dim, rows: Dim
) -> Signature:
    inputs, id_labels, picked = _labels(ids, rows, updates.ndim, stacked)
    results = [(inputs, updates.dtype)] * (1 if stacked else count)
    return Signature(
        [picked, id_labels], results, {"stacked": stacked, "clip": clip}, {"input": count, "row": rows}
    )


def _plain_multiplex(*operands: Array, stacked: bool, clip: bool, fill: bytes = b"") -> list[Array]:
    *inputs, ids = operands
    rows = ids.shape[0]
    if stacked:
        return plain_gather(jnp.moveaxis(inputs[0][:, :rows], 0, 1), ids, axis=1, clip=clip, fill=fill)

    def pick(data: Sequence[Array], where: tuple[Array, Array | None], filler: np.ndarray) -> Array:
        positions, valid = where
        cases = [x[:rows] for x in data]
        picked = lax.select_n(lax.broadcast_in_dim(positions, cases[0].shape, [0]), *cases)
        return moves.filled(picked, valid, filler)

    return [moves.move(pick, fill, inputs, moves.picks(ids, len(inputs), clip))]


def _plain_demultiplex(
    updates: Array, ids: Array, *, stacked: bool, clip: bool, count: Dim, rows: Dim
) -> list[Array]:
    shape = moves.resized(updates, 0, 1, rows)
    shapes = [(count, *shape)] if stacked else [shape] * count
    return moves.transposed(
        lambda *inputs: _plain_multiplex(*inputs, ids, stacked=stacked, clip=clip), updates, *shapes
    )


MULTIPLEX = Op("gatherops_multiplex_v1", "multiplex", _multiplex, _plain_multiplex)
DEMULTIPLEX = Op("gatherops_demultiplex_v1", "multiplex", _demultiplex, _plain_demultiplex)


def _among(ids: Array, present: Sequence[bool], clip: bool) -> tuple[Array, bool]:
    """Ids and ``clip`` for only the inputs that are present, so that zeros need not stand in for the rest."""
    if all(present):
        return ids, clip
    renumbered = np.where(present, np.cumsum(present) - 1, -1).astype(np.int32)
    table, absent = jnp.asarray(renumbered.reshape(*[1] * ids.ndim, -1)), np.int32(-1).tobytes()
    return GATHER.bind(table, ids, vmap_rank=ids.ndim, axis=0, clip=clip, fill=absent, unique=False)[0], False


def _pick_tangents(tangents: Sequence[Any], ids: Array, clip: bool, **params: Any) -> list[Array]:
    ids, clip = _among(ids, [not is_zero(t) for t in tangents], clip)
    return MULTIPLEX.bind(*(t for t in tangents if not is_zero(t)), ids, clip=clip, fill=b"", **params)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, fill: bytes, **params: Any) -> tuple[Any, Any]:
    results = MULTIPLEX.bind(*primals, fill=fill, **params)
    if all(map(is_zero, tangents)):
        return results, no_tangents(results)
    return results, _pick_tangents(tangents[:-1], primals[-1], **params)


def _gradients(
    cotangent: Array,
    ids: Array,
    shape: tuple[Dim, ...],
    buffers: int,
    *,
    vmap_rank: int,
    stacked: bool,
    clip: bool,
) -> Sequence[Array]:
    """Of so many operands of one shape."""
    mapped, rows = shape[:vmap_rank], shape[vmap_rank + stacked]
    count = shape[vmap_rank] if stacked else buffers
    params: dict[str, Any] = {"vmap_rank": vmap_rank, "clip": clip}
    if mapped == cotangent.shape[:vmap_rank]:
        return DEMULTIPLEX.bind(cotangent, ids, stacked=stacked, count=count, rows=rows, **params)
    # Several examples may pick the same row of what vmap shares. Each row is then a table of the inputs.
    tables = (*mapped, ids.shape[-1], count, *cotangent.shape[vmap_rank + 1 :])
    sums = jnp.moveaxis(scatter_add(cotangent, ids, tables, axis=1, **params), vmap_rank, vmap_rank + 1)
    if rows != ids.shape[-1]:
        sums = jnp.pad(
            sums, [(0, rows - ids.shape[-1] if d == vmap_rank + 1 else 0) for d in range(sums.ndim)]
        )
    return [sums] if stacked else jnp.unstack(sums, axis=vmap_rank)


def _transpose(
    cotangents: Sequence[Any], *operands: Any, clip: bool, fill: bytes, **params: Any
) -> list[Any]:
    gradients: list[Any] = [None] * len(operands)
    if is_zero(cotangents[0]):
        return gradients
    shapes = [x.aval.shape if ad.is_undefined_primal(x) else None for x in operands[:-1]]
    for shape in dict.fromkeys(filter(None, shapes)):  # they differ in what vmap shares
        alike = [own == shape for own in shapes]
        ids, clipped = _among(operands[-1], alike, clip)
        parts = _gradients(cotangents[0], ids, shape, sum(alike), clip=clipped, **params)
        for i, part in zip(np.flatnonzero(alike), parts):
            gradients[i] = sum_shared(part, operands[i].aval)
    return gradients


def _transpose_demultiplex(
    cotangents: Sequence[Any], updates: ShapedArray, ids: Array, count: Dim, rows: Dim, **params: Any
) -> Array:
    return _pick_tangents(cotangents, ids, **params)[0]


ad.primitive_jvps[MULTIPLEX.primitive] = _jvp
ad.primitive_transposes[MULTIPLEX.primitive] = _transpose
MULTIPLEX.is_linear_in = lambda positions, count: positions == list(range(count - 1))
define_linear(DEMULTIPLEX, _transpose_demultiplex, many_results=True)


@functools.partial(jax.jit, static_argnums=(0, 3, 4, 5), inline=True)
def _compute(run: Run, inputs: list[Array], ids: Array, stacked: bool, clip: bool, fill: bytes) -> Array:
    flat = ids if ids.ndim == 1 else ids[:, 0]
    return through_keys(
        lambda *xs: run(MULTIPLEX, *xs, flat, stacked=stacked, clip=clip, fill=fill)[0], *inputs
    )


@public
def multiplex(run: Run, inputs: Data, ids: Data, *, mode: str | None = None, fill_value: Any = 0) -> Array:
    """Takes each row from the input that its id names: ``out[i] = inputs[ids[i]][i]``.

    Only the picked rows are read.

    Args:
      inputs: a sequence of M >= 1 arrays ``[N, ...]`` of one shape and dtype, or one array ``[M, N, ...]``.
      ids: integers ``[R]`` or ``[R, 1]``, with R <= N.
      mode: for ids out of range, as in :func:`gather_idx`; -1 is out of range.
      fill_value: for ``mode="fill"``, a number that is not traced.

    Returns:
      ``[R, ...]``.

    >>> go.multiplex([jnp.array([1, 2, 3]), jnp.array([10, 20, 30])], [1, 0, 1])
    Array([10,  2, 30], dtype=int32)
    """
    check = Checks("multiplex")
    if isinstance(inputs, Sequence) and not isinstance(inputs, str):
        stacked, arrays = False, [check.copyable(f"inputs[{i}]", x) for i, x in enumerate(inputs)]
        if not arrays:
            raise ValueError(check.message("inputs", "is empty", "at least one array"))
        first, count = arrays[0], len(arrays)
        check.shape(first.ndim >= 1, "inputs[0]", first, "[N, ...]")
        for i, x in enumerate(arrays):
            check.shape(x.shape == first.shape, f"inputs[{i}]", x, f"that of inputs[0], {first.shape}")
            if x.dtype != first.dtype:
                raise TypeError(
                    check.message(f"inputs[{i}]", f"has dtype {x.dtype}", f"{first.dtype} as inputs[0]")
                )
    else:
        first = check.copyable("inputs", inputs)
        check.shape(first.ndim >= 2 and first.shape[0] != 0, "inputs", first, "[M, N, ...] with M >= 1")
        stacked, arrays, count = True, [first], first.shape[0]

    ids, rows = check.integers("ids", ids), first.shape[stacked]
    fits = ids.ndim >= 1 and ids.shape[1:] in ((), (1,)) and ids.shape[0] <= rows
    check.shape(fits, "ids", ids, f"[R] or [R, 1], with R <= {rows}")
    ids = check.picks(ids, count, mode)
    fill = check.fill(fill_value, first, mode)
    return _compute(run, arrays, ids, stacked, mode != "fill", fill)
