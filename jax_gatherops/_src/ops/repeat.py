"""repeat_interleave, and the sums that are its transposes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray, min_dim
from jax.experimental import checkify

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data, is_zero_number, on_host, through_keys
from jax_gatherops._src.core.derivatives import bind_sum, define_linear
from jax_gatherops._src.core.integers import clamp, is_wide, saturating_cumsum
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.sharding import if_explicit
from jax_gatherops._src.core.signature import Dim, Scratch, Signature, around, fill_attributes, weak_like
from jax_gatherops._src.shared.gather import SCATTER_SUM, partial_sums, scatter_add


def _repeat(x: Array, *, axis: int, times: Dim) -> Signature:
    results = [(around(axis, x.ndim, "copy"), x.dtype)]
    is_unit = [n == 1 and d != axis - 1 for d, n in enumerate(x.shape)]  # once the copies are merged
    flat = is_unit != sorted(is_unit, reverse=True)
    return Signature(
        [around(axis, x.ndim)], results, {"axis": axis}, {"copy": times}, weak=weak_like(x), flat=flat
    )


def _repeat_sum(x: Array, *, axis: int) -> Signature:
    results = [(around(axis, x.ndim - 1), x.dtype)]
    return Signature([around(axis, x.ndim - 1, "copy")], results, {"axis": axis}, {}, [partial_sums(x, axis)])


def _ragged_repeat(x: Array, counts: Array, *, axis: int, total: Dim, fill: bytes) -> Signature:
    return Signature(
        [around(axis, x.ndim - 1, "repeated"), ("repeated",)],
        [(around(axis, x.ndim - 1, "output"), x.dtype)],
        {"axis": axis, **fill_attributes(fill)},
        {"output": total},
        [Scratch("counts", (counts.size, total), operand=1)],
        weak=weak_like(x),
    )


def _segment_sum(x: Array, counts: Array, *, axis: int) -> Signature:
    return Signature(
        [around(axis, x.ndim - 1, "output"), ("repeated",)],
        [(around(axis, x.ndim - 1, "repeated"), x.dtype)],
        {"axis": axis},
        {},
        [
            Scratch("counts", (counts.size, x.shape[axis]), operand=1),
            partial_sums(x, axis),
        ],
    )


def _plain_repeat(x: Array, *, axis: int, times: Dim) -> list[Array]:
    def pick(data: Sequence[Array], where: None, filler: np.ndarray) -> Array:
        return jnp.broadcast_to(lax.expand_dims(data[0], [axis]), moves.resized(x, axis, 0, times))

    return [moves.move(pick, b"", [x], None)]


def _plain_repeat_sum(x: Array, *, axis: int) -> list[Array]:
    return [moves.widened(x).sum(axis).astype(x.dtype)]


def _plain_ragged_repeat(x: Array, counts: Array, *, axis: int, total: Dim, fill: bytes = b"") -> list[Array]:
    ends = saturating_cumsum(counts, total)
    segments = jnp.zeros_like(ends, shape=total + 1).at[ends].add(1)[:-1].cumsum(dtype=ends.dtype)
    positions, valid = moves.picks(lax.expand_dims(segments, range(axis)), counts.size, clip=False)
    return [moves.take(x, positions, axis, valid, fill)]


def _plain_segment_sum(x: Array, counts: Array, *, axis: int) -> list[Array]:
    shape = moves.resized(x, axis, 1, counts.size)
    return moves.transposed(
        lambda data: _plain_ragged_repeat(data, counts, axis=axis, total=x.shape[axis]), x, shape
    )


# REPEAT inserts the copies as a new axis. Merging it into the repeated one is a reshape, which stays sharded.
REPEAT = Op("gatherops_repeat_v1", "repeat_interleave", _repeat, _plain_repeat)
REPEAT_SUM = Op("gatherops_repeat_sum_v1", "repeat_interleave", _repeat_sum, _plain_repeat_sum)
RAGGED_REPEAT = Op("gatherops_ragged_repeat_v1", "repeat_interleave", _ragged_repeat, _plain_ragged_repeat)
SEGMENT_SUM = Op("gatherops_segment_sum_v1", "segment_sum", _segment_sum, _plain_segment_sum)


def _length(x: ShapedArray, vmap_rank: int, axis: int) -> Dim:
    return x.shape[vmap_rank + axis]


def _transpose_repeat(cotangent: Array, x: ShapedArray, *, times: Dim, vmap_rank: int, axis: int) -> Array:
    if not jax.export.is_symbolic_dim(times):
        return bind_sum(REPEAT_SUM, cotangent, vmap_rank=vmap_rank, axis=axis)
    # The scratch of that sum depends on the count. Adding all copies into a table of one row needs none.
    rank = vmap_rank + axis
    if min_dim(times, 1) != 1:  # a handler takes no empty operand
        cotangent = jnp.pad(cotangent, [(0, int(d == rank)) for d in range(cotangent.ndim)])
    ids = jnp.zeros((*[1] * rank, cotangent.shape[rank]), np.int32)
    return lax.squeeze(
        bind_sum(SCATTER_SUM, cotangent, ids, vmap_rank=rank, axis=0, clip=True, limit=1), [rank]
    )


def _transpose_ragged_repeat(
    cotangent: Array, x: ShapedArray, counts: Array, *, total: Dim, fill: bytes, vmap_rank: int, axis: int
) -> Array:
    if x.shape[:vmap_rank] == cotangent.shape[:vmap_rank] or is_wide(counts.shape[-1]):
        return bind_sum(SEGMENT_SUM, cotangent, counts, vmap_rank=vmap_rank, axis=axis)
    # Examples that share x have different segments, so their slices are added by the index of their source.
    slices = lax.broadcasted_iota(np.int32, (*[1] * vmap_rank, counts.shape[-1]), vmap_rank)
    absent = np.int32(-1).tobytes()
    (sources,) = RAGGED_REPEAT.bind(slices, counts, vmap_rank=vmap_rank, axis=0, total=total, fill=absent)
    rank = vmap_rank + axis
    ids = lax.expand_dims(sources, range(vmap_rank, rank))
    return scatter_add(cotangent, ids, x.shape, vmap_rank=rank, axis=0, clip=False)


define_linear(REPEAT, _transpose_repeat)
define_linear(REPEAT_SUM, lambda ct, x, **params: REPEAT.bind(ct, times=_length(x, **params), **params)[0])
define_linear(RAGGED_REPEAT, _transpose_ragged_repeat)
define_linear(
    SEGMENT_SUM,
    lambda ct, x, counts, **params: RAGGED_REPEAT.bind(
        ct, counts, total=_length(x, **params), fill=b"", **params
    )[0],
)


@functools.partial(jax.jit, static_argnums=(0, 2, 3), inline=True)
def _compute_even(run: Run, x: Array, times: Dim, axis: int | None) -> Array:
    x, along = (x.ravel(), 0) if axis is None else (x, axis)
    shape = (*x.shape[:along], x.shape[along] * times, *x.shape[along + 1 :])
    sharding = if_explicit(jax.typeof(x).sharding)
    if times == 1:
        return x
    if x.size == 0:  # XLA takes minutes to fold an empty array of copies whose other axes are long
        return jnp.zeros_like(x, shape=shape, out_sharding=sharding)
    copies = through_keys(lambda x: run(REPEAT, x, axis=along + 1, times=times)[0], x)
    return copies.reshape(shape, out_sharding=sharding)


@functools.partial(jax.jit, static_argnums=(0, 3, 4, 5, 6), inline=True)
def _compute_ragged(
    run: Run, x: Array, counts: Array, axis: int | None, total: Dim, fill: bytes, edge: bool
) -> Array:
    x, along = (x.ravel(), 0) if axis is None else (x, axis)
    counts = jnp.broadcast_to(counts, x.shape[along : along + 1])
    if edge:  # the last segment reaches the end
        dtype = jax.dtypes.canonicalize_dtype(np.uint64) if is_wide(total) else np.int32
        counts = clamp(counts, total).astype(dtype)
        counts = jnp.concatenate([counts[:-1], jnp.maximum(counts[-1:], jnp.asarray(total, dtype))])
    return through_keys(lambda x: run(RAGGED_REPEAT, x, counts, axis=along, total=total, fill=fill)[0], x)


def _concrete_total(check: Checks, counts: np.ndarray, slices: Dim) -> Dim:
    check.counts("repeats", counts)
    if counts.size == 1:
        return counts.item() * slices
    may_wrap = int(counts.max(initial=0)) * counts.size >= 2**63
    return sum(counts.tolist()) if may_wrap else int(counts.sum(dtype=np.int64))


def _check_edge(check: Checks, slices: Dim, size: Dim) -> None:
    if slices == 0:
        raise ValueError(check.message("x", "has no last slice to pad with", 'one, or mode="fill"'))
    if is_wide(size) and size > jnp.iinfo(jax.dtypes.canonicalize_dtype(np.uint64)).max:
        raise ValueError(check.message("output_size", f"is {size}", "32 bits, or jax_enable_x64"))


def _check_traced_total(check: Checks, counts: Array, slices: Dim, output_size: Dim) -> None:
    checkify.check(
        (counts >= 0).all(), check.message("repeats", "holds {}", "no negative count"), counts.min(initial=0)
    )
    totals = saturating_cumsum(jnp.broadcast_to(counts, (slices,)), output_size + 1)
    message = check.message("repeats", "has another total", f"output_size, {output_size}")
    checkify.check(totals.max(initial=0) == jnp.asarray(output_size, totals.dtype), message)


@public
def repeat_interleave(
    run: Run,
    x: Data,
    repeats: Data,
    axis: int | None = None,
    *,
    output_size: int | None = None,
    mode: str = "fill",
    fill_value: Any = 0,
) -> Array:
    """Repeats each slice of ``x`` along ``axis``.

    Args:
      x: ``[..., N, ...]``. A scalar counts as ``[1]``.
      repeats: one count, which may be a symbolic size, or integers ``[N]``. For counts that differ by
        example, use ``vmap``. A negative count is a ``ValueError`` when concrete, and zero when traced.
      axis: ``None`` flattens first.
      output_size: the result's length along ``axis``, which traced counts need.
      mode: for a total other than ``output_size``. ``"fill"`` pads or cuts off. So does ``"edge"``, which
        pads with the last slice of ``x`` as ``jnp.repeat`` does. ``"raise"`` is an error, through checkify
        for traced counts, and also refuses negative ones.
      fill_value: the padding of ``mode="fill"``, a number that is not traced.

    Returns:
      ``[..., output_size, ...]``.

    >>> go.repeat_interleave([7, 8, 9], [2, 0, 1], output_size=5, fill_value=-1)
    Array([ 7,  7,  9, -1, -1], dtype=int32)
    """
    check = Checks("repeat_interleave")
    x = check.copyable("x", x)
    x = x[None] if x.ndim == 0 else x
    axis = None if axis is None else check.axis(axis, x)
    slices = x.size if axis is None else x.shape[axis]
    check.option("mode", mode, ("fill", "edge", "raise"))
    counts = check.integers("repeats", repeats)
    check.shape(
        counts.shape in ((), (1,), (slices,)), "repeats", counts, f"one count, or {slices} in one axis"
    )

    host = on_host(counts)
    is_symbolic = jax.export.is_symbolic_dim(repeats)  # type: ignore[arg-type]
    times: Dim = repeats if is_symbolic else host.item() if host is not None and host.size == 1 else None
    total = times * slices if is_symbolic else None if host is None else _concrete_total(check, host, slices)
    if output_size is None and total is None:
        raise ValueError(check.message("repeats", "is traced", "output_size with it, as the result's length"))
    if output_size is None:
        size = check.static_int("the total of repeats", total, 0, 2**62)
    else:
        size = check.static_int("output_size", output_size, 0, 2**62)
    pads = total != size and size != 0
    # Without padding the default is fine even for float8_e8m0fnu, which has no zero.
    fill = check.fill(fill_value, x, mode) if pads or not is_zero_number(fill_value) else b""
    if mode == "edge" and pads:
        _check_edge(check, slices, size)
    if mode == "raise" and total != size:
        if total is not None and not any(map(jax.export.is_symbolic_dim, (total, size))):
            raise ValueError(check.message("repeats", f"adds up to {total}", f"output_size, {size}"))
        _check_traced_total(check, jnp.asarray(check.saturated("repeats", counts, size)), slices, size)

    if times is not None and total == size:
        return _compute_even(run, x, times, axis)
    counts = check.saturated("repeats", counts, size)
    return _compute_ragged(run, x, counts, axis, size, fill, mode == "edge" and pads)
