"""JAX's scatters and scans, as they stand, under ``accelerate`` and in PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Work
from bench.work.data import below, ids, random
from bench.work.unchanged import as_written


def bincount(rng: Generator, shape: Shape, bins: int, data: str = "even") -> Work:
    return as_written(
        lambda ids: jnp.bincount(ids, length=bins),
        ids(rng, shape, bins, data),
        torch={"bincount": lambda ids: ids.bincount(minlength=bins)},
    )


def segments(rng: Generator, shape: Shape, dtype: str, f: str, into: int, data: str = "even") -> Work:
    """``f`` is "sum", "min" or "max"."""
    reduce = getattr(jax.ops, f"segment_{f}")
    x, targets = random(rng, shape, dtype), ids(rng, shape[:1], into, data)

    def in_torch(x: Any, ids: Any) -> Any:
        out = x.new_zeros(into, *x.shape[1:])
        if f == "sum":
            return out.index_add_(0, ids, x)
        return out.index_reduce_(0, ids, x, f"a{f}", include_self=False)

    def is_right(got: list[Array]) -> bool:
        """XLA's own sum is no oracle: in 16 bits it stops growing."""
        want = reduce(x.astype(np.float32) if x.dtype.itemsize == 2 else x, targets, into)
        return np.allclose(np.asarray(got[0], np.float64), want, rtol=2**-7, atol=0.5)

    return as_written(
        lambda x, ids: reduce(x, ids, into), x, targets, torch={"index_reduce": in_torch}, check=is_right
    )


def cumulative(rng: Generator, shape: Shape, dtype: str, f: str, axis: int = -1) -> Work:
    """``f`` is "cumsum", "cummin" or "cummax"."""

    def in_torch(x: Any) -> Any:
        return x.cumsum(axis, dtype=x.dtype) if f == "cumsum" else getattr(x, f)(axis)

    return as_written(
        lambda x: getattr(lax, f)(x, axis % x.ndim), random(rng, shape, dtype), torch={f: in_torch}
    )


def nonzero(rng: Generator, shape: Shape, percent: int) -> Work:
    return as_written(
        lambda mask: jnp.nonzero(mask, size=1 + mask.size * percent * 3 // 200),
        below(rng, shape, 100) < percent,
        torch={"nonzero": lambda mask: mask.nonzero()},
    )


def jnp_repeat(rng: Generator, shape: Shape, mean: int) -> Work:
    return as_written(
        lambda x, counts: jnp.repeat(x, counts, total_repeat_length=mean * x.size),
        random(rng, shape, "f32"),
        below(rng, shape, 2 * mean),
        torch={"repeat_interleave": lambda x, counts: x.repeat_interleave(counts)},
    )


def histogram(rng: Generator, shape: Shape, bins: int) -> Work:
    return as_written(
        lambda x: jnp.histogram(x, bins, (-9, 9))[0],
        random(rng, shape, "f32"),
        torch={"histc": lambda x: x.histc(bins, -9, 9)},
    )
