"""The sorts, top_k and group_by."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Ways, Work, nbytes
from bench.work.data import below, random


def _sorting(x: Array, axis: int, result_bytes: int, **ways: Any) -> Work:
    return Work(
        (x,),
        torch={"sort": lambda x: x.sort(dim=axis, stable=True)},
        moved_bytes=x.nbytes + result_bytes,
        max_scratch_bytes=1.1 * (x.nbytes + 4 * x.size),
        **ways,
    )


def sort_with_indices(rng: Generator, shape: Shape, dtype: str, axis: int = -1, data: str = "random") -> Work:
    def sort_pairs(x: Array) -> Any:
        return lax.sort_key_val(x, lax.broadcasted_iota(jnp.int32, shape, axis % x.ndim), axis)

    def argsort_take(x: Array) -> Any:
        order = jnp.argsort(x, axis).astype(jnp.int32)
        return jnp.take_along_axis(x, order, axis), order

    x = random(rng, shape, dtype, data)
    return _sorting(
        x,
        axis,
        x.nbytes + 4 * x.size,
        ours=lambda ops, x: ops.sort_with_indices(x, axis),
        jax={"sort_pairs": sort_pairs, "argsort_take": argsort_take},
    )


def argsort(rng: Generator, shape: Shape, dtype: str, axis: int = -1, data: str = "random") -> Work:
    x = random(rng, shape, dtype, data)
    return _sorting(
        x,
        axis,
        4 * x.size,
        ours=lambda ops, x: ops.argsort(x, axis),
        jax={"argsort": lambda x: jnp.argsort(x, axis).astype(jnp.int32)},
        numpy={"argsort": lambda x: np.argsort(x, axis, stable=True)},
    )


def sort(rng: Generator, shape: Shape, dtype: str) -> Work:
    x = random(rng, shape, dtype)
    return _sorting(x, -1, x.nbytes, ours=lambda ops, x: ops.sort(x), jax={"sort": jnp.sort})


PLAIN_TOP_K: Ways = {"top_k": lax.top_k}
if "is_stable" in inspect.signature(lax.top_k).parameters:
    PLAIN_TOP_K["unstable"] = functools.partial(lax.top_k, is_stable=False)


def top_k(rng: Generator, shape: Shape, dtype: str, k: int, data: str = "random") -> Work:
    x = random(rng, shape, dtype, data)
    ways: Ways = {name: functools.partial(way, k=k) for name, way in PLAIN_TOP_K.items()}
    return Work(
        (x,),
        lambda ops, x: ops.top_k(x, k),
        ways,
        torch={"topk": lambda x: x.topk(k)},
        moved_bytes=x.nbytes + nbytes(jax.eval_shape(ways["top_k"], x)),
        max_scratch_bytes=x.nbytes / 10 if 100 * k <= shape[-1] else None,
    )


def group_by(rng: Generator, shape: Shape, groups: int, data: str = "random") -> Work:
    def two_sorts(ids: Array) -> Any:
        order = jnp.argsort(ids)
        return order, jnp.argsort(order), jnp.bincount(ids, length=groups)

    def sort_scatter(ids: Array) -> Any:
        order = jnp.argsort(ids)
        inverse = jnp.zeros_like(order).at[order].set(jnp.arange(ids.size), unique_indices=True)
        return order, inverse, jnp.bincount(ids, length=groups)

    def on_host(ids: np.ndarray) -> Any:
        order = np.argsort(ids, stable=True)
        return order, np.argsort(order), np.bincount(ids, minlength=groups)

    ids = below(rng, shape, 1 if data == "constant" else groups)
    ids = jax.device_put(np.sort(np.asarray(ids))) if data == "sorted" else ids
    by_row = functools.partial(jnp.vectorize, signature="(n)->(n),(n),(g)")
    return Work(
        (ids,),
        lambda ops, ids: ops.group_by(ids, groups),
        {"two_sorts": by_row(two_sorts), "sort_scatter": by_row(sort_scatter)},
        numpy={"two_sorts": on_host} if len(shape) == 1 else {},
        moved_bytes=3 * ids.nbytes,
    )
