"""Moving tokens to their experts and back. Every contender starts from the chosen experts, so plans count."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from bench.work import Shape, Work, data, nbytes

_TOLERANCE = 2e-2


class _Way(NamedTuple):
    route: Callable[..., Any]
    dispatch: Callable[..., Array]
    combine: Callable[..., Array]


class _Plan(NamedTuple):
    slots: Array
    visits: Array
    sizes: Array


def plain_route(chosen: Array, num_experts: int) -> _Plan:
    ids = chosen.ravel()
    visits = jnp.argsort(ids)
    slots = jnp.zeros_like(visits).at[visits].set(jnp.arange(ids.size), unique_indices=True)
    return _Plan(slots.reshape(chosen.shape), visits, jnp.bincount(ids, length=num_experts))


def _index(x: Array, plan: _Plan) -> Array:
    return x[plan.visits // plan.slots.shape[1]]


def _index_and_sum(y: Array, plan: _Plan, weights: Array) -> Array:
    return (weights[..., None] * y[plan.slots]).sum(1).astype(y.dtype)


def _gather_for_combine(saved: Any, cotangent: Array) -> Any:
    y, plan, weights = saved
    rows = _index(cotangent, plan).astype(jnp.float32)
    d_y = weights.ravel().at[plan.visits].get(mode="fill", fill_value=0)[:, None] * rows
    return d_y.astype(y.dtype), None, (rows * y).sum(1)[plan.slots]


# The same with gradients that gather, where JAX's own would scatter.
_gather, _gather_and_sum = jax.custom_vjp(_index), jax.custom_vjp(_index_and_sum)
_gather.defvjp(
    lambda x, plan: (_index(x, plan), plan),
    lambda plan, ct: (ct[plan.slots].sum(1, jnp.float32).astype(ct.dtype), None),
)
_gather_and_sum.defvjp(lambda *args: (_index_and_sum(*args), args), _gather_for_combine)

PLAIN_WAYS = {
    "custom_vjp": _Way(plain_route, _gather, _gather_and_sum),
    "index": _Way(plain_route, _index, _index_and_sum),
}


def _work(step: Callable[..., Any], args: tuple[Any, ...], peers: int, **fields: Any) -> Work:
    """``step`` takes a way before its arguments. Without gradients the plain ways are one."""
    return Work(
        args,
        lambda ops, *args: step(_Way(ops.route, ops.dispatch, ops.combine), *args),
        {name: functools.partial(step, way) for name, way in list(PLAIN_WAYS.items())[:peers]},
        **fields,
    )


def chosen_experts(rng: Generator, tokens: int, k: int, experts: int, load: str) -> Array:
    """Some experts are more popular than others. A ``"hot"`` one is every token's first choice."""
    scores = rng.gumbel(size=(tokens, experts)) + rng.normal(size=experts)
    scores[:, 0] += {"uneven": 0, "hot": np.inf}[load]
    return jax.device_put(np.argsort(-scores)[:, :k].astype(np.int32))


def gate_weights(rng: Generator, tokens: int, k: int) -> Array:
    return jax.device_put(rng.dirichlet(np.ones(k), tokens).astype(np.float32))


def dispatch(rng: Generator, shape: Shape, dtype: str, k: int, experts: int, load: str = "uneven") -> Work:
    x = data.random(rng, shape, dtype)
    return _work(
        lambda way, chosen, x: way.dispatch(x, way.route(chosen, experts)),
        (chosen_experts(rng, len(x), k, experts, load), x),
        peers=1,
        moved_bytes=(1 + k) * x.nbytes,
    )


def combine(rng: Generator, shape: Shape, dtype: str, k: int, experts: int, load: str = "uneven") -> Work:
    tokens, width = shape
    y = data.random(rng, (tokens * k, width), dtype)
    return _work(
        lambda way, chosen, y, weights: way.combine(y, way.route(chosen, experts), weights),
        (chosen_experts(rng, tokens, k, experts, load), y, gate_weights(rng, tokens, k)),
        peers=1,
        moved_bytes=y.nbytes + y.nbytes // k,
        tolerance=_TOLERANCE,
    )


def experts_train(
    rng: Generator, shape: Shape, dtype: str, k: int, experts: int, load: str = "uneven"
) -> Work:
    """dispatch and combine with all their gradients, and nothing between them."""

    def step(way: _Way, chosen: Array, primals: Any, cotangents: Any) -> Any:
        plan = way.route(chosen, experts)
        results, pullback = jax.vjp(
            lambda x, y, w: (way.dispatch(x, plan), way.combine(y, plan, w)), *primals
        )
        return results, pullback(cotangents)

    tokens, width = shape
    x, y = data.random(rng, shape, dtype), data.random(rng, (tokens * k, width), dtype)
    args = chosen_experts(rng, tokens, k, experts, load), (x, y, gate_weights(rng, tokens, k)), (-y, -x)
    return _work(step, args, peers=2, moved_bytes=nbytes([x] * 4 + [y] * 5), tolerance=_TOLERANCE)
