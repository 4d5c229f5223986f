"""Work made from other work: its gradient, and a loop around it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.random import Generator

from bench.work import Build, Shape, Ways, Work, data, nbytes
from jax_gatherops import reference

_ITERATIONS = 4
_ROUNDING = 2e-2  # XLA sums bfloat16 in bfloat16


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _floats(arrays: Any) -> list[Array]:
    return [x for x in jax.tree.leaves(arrays) if _is_float(x)]


def _pullback(f: Callable[..., Any], cotangent: Array, *args: Array) -> Sequence[Array]:
    def of_floats(*floats: Array) -> Array:
        remaining = iter(floats)
        return _floats(f(*(next(remaining) if _is_float(x) else x for x in args)))[0]

    return jax.vjp(of_floats, *_floats(args))[1](cotangent)


def gradient(forward: Build) -> Build:
    """The backward pass, with as much of the forward pass as it needs."""

    def build(rng: Generator, shape: Shape, **options: Any) -> Work:
        work = forward(rng, shape, **options)
        name, plain = next(iter(work.jax.items()))
        (result,) = _floats(jax.eval_shape(plain, *work.args))
        moved_bytes = nbytes([result, _floats(work.args)])
        scratch = work.max_scratch_bytes
        return Work(
            (data.random(rng, result.shape, result.dtype), *work.args),
            lambda ops, *args: _pullback(functools.partial(work.ours, ops), *args),
            {name: functools.partial(_pullback, plain)},
            torch=work.torch_gradient,
            moved_bytes=moved_bytes,
            max_scratch_bytes=None if scratch is None else scratch + moved_bytes / 10,  # partial sums
            tolerance=_ROUNDING,
        )

    build.__name__ = f"{forward.__name__}_grad"
    return build


def _loop(f: Callable[..., Array], *args: Array) -> Array:
    def step(i: Array, total: Array) -> Array:
        return total + f(*(x * (i + 1).astype(x.dtype) if _is_float(x) else x for x in args))

    return lax.fori_loop(0, _ITERATIONS, step, jnp.zeros_like(jax.eval_shape(f, *args)))


def in_loop(alone: Build) -> Build:
    """The op between a multiplication and an addition, which XLA can fuse with `reference` only."""

    def build(rng: Generator, shape: Shape, **options: Any) -> Work:
        work = alone(rng, shape, **options)

        def looped(ops: Any, *args: Array) -> Array:
            return _loop(functools.partial(work.ours, ops), *args)

        ways: Ways = {"reference": functools.partial(looped, reference)}
        return Work(work.args, looped, ways, tolerance=_ROUNDING, iterations=_ITERATIONS)

    build.__name__ = f"{alone.__name__}_in_loop"
    return build
