"""JAX's searches and selections, as they stand, under ``accelerate`` and in PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.random import Generator

from bench.work import Shape, Ways, Work, torch
from bench.work.data import below, random
from bench.work.unchanged import as_written


def searchsorted(rng: Generator, shape: Shape, dtype: str, kind: str = "random") -> Work:
    """``shape`` is ``([tables,] length, queries)``, and ``kind`` describes the queries."""
    *batch, length, queries = shape
    return as_written(
        jax.vmap(jnp.searchsorted) if batch else jnp.searchsorted,
        random(rng, (*batch, length), dtype, "sorted"),
        random(rng, (*batch, queries), dtype, kind),
        torch={"searchsorted": lambda table, x: torch.searchsorted(table, x, out_int32=True)},
    )


def isin(rng: Generator, shape: Shape) -> Work:
    """``shape`` is ``(members, queries)``. About one query in ten is a member."""
    members, queries = (below(rng, (size,), 10 * shape[0]) for size in shape)
    return as_written(jnp.isin, queries, members, torch={"isin": lambda *args: torch.isin(*args)})


def quantiles(
    rng: Generator, shape: Shape, dtype: str, count: int = 1, axis: int = -1, kind: str = "random"
) -> Work:
    """Evenly spaced ones, so one is the median. ``torch.median`` selects, and ``torch.quantile`` sorts."""
    q = np.arange(1, count + 1, dtype=np.float32) / (count + 1)
    if count == 1:
        in_torch: Ways = {"median": lambda x: x.median() if x.ndim == 1 else x.median(axis)}
    else:
        on_device = torch and torch.from_dlpack(jnp.asarray(q))
        in_torch = {"quantile": lambda x: torch.quantile(x, on_device, axis, interpolation="lower")}
    return as_written(
        lambda x: jnp.quantile(x, q, axis, method="lower" if count > 1 else "midpoint"),
        random(rng, shape, dtype, kind),
        torch=in_torch,
    )


def best(rng: Generator, shape: Shape, dtype: str, f: str, k: int) -> Work:
    """``f`` is "top_k" or "approx_max_k". The latter gives only values, as its ties have no order."""
    k = min(k, shape[-1])
    return as_written(
        lambda x: lax.top_k(x, k) if f == "top_k" else lax.approx_max_k(x, k)[0],
        random(rng, shape, dtype),
        torch={"topk": lambda x: x.topk(k)},
    )
