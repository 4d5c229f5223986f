"""Code that was written without this package, as it stands and under ``accelerate``."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.random import Generator

from bench.work import Build, Shape, Work, nbytes
from bench.work.data import random


def as_written(f: Callable[..., Any], *args: Array, **options: Any) -> Work:
    moved = nbytes((args, jax.eval_shape(f, *args)))
    return Work(args, lambda ops, *a: ops.accelerate(f)(*a), {"as_written": f}, moved_bytes=moved, **options)


def against_jax(build: Build) -> Build:
    """For sizes that ``accelerate`` may leave to XLA, where it promises only to be no slower than that."""
    return functools.wraps(build)(
        lambda *args, **options: dataclasses.replace(build(*args, **options), torch={})
    )


def _distance_to_uniform(x: Array) -> Array:
    return jnp.square(jnp.sort(x) - jnp.linspace(-1, 1, x.shape[-1])).sum()


_PROGRAMS: dict[str, Callable[[Array], Any]] = {
    "sort": jnp.sort,
    "argsort": jnp.argsort,
    "argsort_descending": lambda x: jnp.argsort(x, descending=True),
    "sort_pairs": lambda x: lax.sort((x, x[..., ::-1]), num_keys=1),
    "lexsort": lambda x: jnp.lexsort((x, x.astype(jnp.int32))),
    "top_8": lambda x: lax.top_k(x, min(8, x.shape[-1])),
    "top_100": lambda x: lax.top_k(x, min(100, x.shape[-1])),
    "median": lambda x: jnp.median(x, -1),
    "quantile": lambda x: jnp.quantile(x, jnp.array([0.05, 0.95]), -1),
    "partition": lambda x: jnp.partition(x, min(100, x.shape[-1] - 1)),
    "rankdata": lambda x: jax.scipy.stats.rankdata(x, axis=-1),
    "unique": lambda x: jnp.unique((1000 * x).astype(jnp.int32), size=40_000, return_counts=True),
    "permutation": lambda x: jax.random.permutation(jax.random.key(0), x, -1, independent=True),
    "wasserstein_grad": jax.grad(_distance_to_uniform),
}


def unchanged(rng: Generator, shape: Shape, dtype: str, f: str) -> Work:
    return as_written(_PROGRAMS[f], random(rng, shape, dtype))
