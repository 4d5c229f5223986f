"""JAX's searches and quantiles, as they stand, under ``accelerate`` and in PyTorch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from bench.work import Build, Shape, Ways, Work, nbytes, torch
from bench.work.data import below, random


def _accelerated(f: Callable[..., Any], args: tuple[Array, ...], in_torch: Ways, **options: Any) -> Work:
    return Work(
        args,
        lambda ops, *args: ops.accelerate(f)(*args),
        {"as_written": f},
        in_torch,
        moved_bytes=nbytes((args, jax.eval_shape(f, *args))),
        **options,
    )


def against_jax(build: Build) -> Build:
    """For sizes that ``accelerate`` may leave to XLA, where it promises only to be no slower than that."""
    return functools.wraps(build)(
        lambda *args, **options: dataclasses.replace(build(*args, **options), torch={})
    )


def searchsorted(rng: Generator, shape: Shape, dtype: str, kind: str = "random") -> Work:
    """``shape`` is ``([tables,] length, queries)``, and ``kind`` describes the queries."""
    *batch, length, queries = shape
    return _accelerated(
        jax.vmap(jnp.searchsorted) if batch else jnp.searchsorted,
        (random(rng, (*batch, length), dtype, "sorted"), random(rng, (*batch, queries), dtype, kind)),
        {"searchsorted": lambda table, x: torch.searchsorted(table, x, out_int32=True)},
    )


def isin(rng: Generator, shape: Shape) -> Work:
    """``shape`` is ``(members, queries)``. About one query in ten is a member."""
    members, queries = (below(rng, (size,), 10 * shape[0]) for size in shape)
    return _accelerated(jnp.isin, (queries, members), {"isin": lambda *args: torch.isin(*args)})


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
    return _accelerated(
        lambda x: jnp.quantile(x, q, axis, method="lower" if count > 1 else "midpoint"),
        (random(rng, shape, dtype, kind),),
        in_torch,
    )
