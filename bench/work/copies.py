"""gather_idx, multiplex and repeat_interleave."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Ways, Work, data, torch

# A chain of selects reads every input, and takes long to compile for many.
_MAX_SELECTED_INPUTS = 32


@functools.cache
def _arange(n: int, device: Any) -> Any:
    """Cached, so that PyTorch is not charged for it."""
    return torch.arange(n, device=device)


def gather_idx(
    rng: Generator, shape: Shape, dtype: str, picks: int | None = None, spread: str = "even"
) -> Work:
    """One row from each entry of ``[batch, rows, width]``, or ``picks`` of them. See `data.ids`."""
    batch, rows, width = shape
    x = data.random(rng, shape, dtype)
    ids = data.ids(rng, (batch,) if picks is None else (batch, picks), rows, spread)
    column = (batch,) if picks is None else (batch, 1)

    def take_along_axis(x: Array, ids: Array) -> Array:
        return jnp.take_along_axis(x, ids.reshape(batch, -1, 1), 1).reshape(*ids.shape, width)

    return Work(
        (x, ids),
        lambda ops, x, ids: ops.gather_idx(x, ids),
        {"index": lambda x, ids: x[jnp.arange(batch).reshape(column), ids], "take": take_along_axis},
        torch={"index": lambda x, ids: x[_arange(batch, x.device).view(column), ids]},
        moved_bytes=2 * ids.size * width * x.itemsize,
        max_scratch_bytes=0,
    )


def multiplex(rng: Generator, shape: Shape, dtype: str, inputs: int) -> Work:
    rows = shape[0]
    xs = [data.random(rng, shape, dtype) for _ in range(inputs)]
    ids = data.below(rng, (rows,), inputs)

    def where(ids: Any, out: Any, *others: Any) -> Any:
        for i, x in enumerate(others, 1):
            out = x.where(ids[:, None] == i, out)
        return out

    in_jax: Ways = {"stack": lambda ids, *xs: jnp.stack(xs)[ids, jnp.arange(rows)]}
    in_torch: Ways = {"stack": lambda ids, *xs: torch.stack(xs)[ids, _arange(rows, ids.device)]}
    if inputs <= _MAX_SELECTED_INPUTS:
        in_jax = {
            "select_n": lambda ids, *xs: lax.select_n(jnp.broadcast_to(ids[:, None], shape), *xs)
        } | in_jax
        in_torch["where"] = where
    return Work(
        (ids, *xs),
        lambda ops, ids, *xs: ops.multiplex(xs, ids),
        in_jax,
        torch=in_torch,
        moved_bytes=2 * xs[0].nbytes + ids.nbytes,
        max_scratch_bytes=0,
    )


def repeat(rng: Generator, shape: Shape, dtype: str, times: int, axis: int = 0) -> Work:
    x = data.random(rng, shape, dtype)
    return Work(
        (x,),
        lambda ops, x: ops.repeat_interleave(x, times, axis),
        {"repeat": lambda x: jnp.repeat(x, times, axis)},
        torch={"repeat_interleave": lambda x: x.repeat_interleave(times, axis)},
        torch_gradient={"sum": lambda g, x: g.unflatten(axis, (-1, times)).sum(axis + 1)},
        moved_bytes=(1 + times) * x.nbytes,
        max_scratch_bytes=0,
    )


def ragged(
    rng: Generator, shape: Shape, dtype: str, mean: int, counts: str = "even", x: str = "mapped"
) -> Work:
    """A count for each slice of ``[slices]``, ``[slices, width]`` or, under vmap, ``[batch, slices, width]``.

    With ``x="shared"`` only the counts are mapped.
    """
    batch = shape[:-2]
    shared = x == "shared"
    slices = data.random(rng, shape[1:] if shared else shape, dtype)
    repeats = data.counts(rng, shape[: len(batch) + 1], mean, counts)
    total, overall = mean * repeats.shape[-1], mean * repeats.size
    width = shape[repeats.ndim :]
    read = len(slices) if shared else int(np.count_nonzero(repeats))

    def over_batch(f: Callable[..., Array]) -> Callable[..., Array]:
        return jax.vmap(f, (None if shared else 0, 0)) if batch else f

    def search(x: Array, counts: Array) -> Array:
        # Unrolled, the search takes many minutes to compile for a CPU.
        method = "scan" if jax.default_backend() == "cpu" else "scan_unrolled"
        return x[jnp.searchsorted(jnp.cumsum(counts), jnp.arange(total), "right", method=method)]

    def in_torch(x: Any, counts: Any) -> Any:
        return x.view(-1, *width).repeat_interleave(counts.view(-1), 0, output_size=overall)

    def segment_reduce(g: Any, x: Any, counts: Any) -> Any:
        return torch.segment_reduce(g.view(-1, *width), "sum", lengths=counts.view(-1), unsafe=True)

    return Work(
        (slices, jax.device_put(repeats)),
        lambda ops, *args: over_batch(lambda x, r: ops.repeat_interleave(x, r, 0, output_size=total))(*args),
        {
            "repeat": over_batch(lambda x, r: jnp.repeat(x, r, 0, total_repeat_length=total)),
            "searchsorted": over_batch(search),
        },
        torch={} if shared else {"repeat_interleave": in_torch},
        numpy={} if batch else {"repeat": lambda x, r: np.repeat(x, r, 0)},
        torch_gradient={"segment_reduce": segment_reduce},
        moved_bytes=(overall + read) * math.prod(width) * slices.itemsize + repeats.nbytes,
        max_scratch_bytes=8 * repeats.size,
    )
