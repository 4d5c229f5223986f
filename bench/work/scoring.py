"""score_tokens, its gradient, and top_log_probs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Work, torch
from bench.work.data import below, random
from bench.work.sorts import PLAIN_TOP_K

Scores = Callable[[Array, Array], tuple[Array, Array]]


def _scratch_limit(x: Array) -> float:
    return max(x.nbytes / 10, len(x) * 2**16)


def _pick(x: Array, tokens: Array) -> Array:
    return jnp.take_along_axis(x, tokens[:, None], 1)[:, 0]


def _by_log_softmax(x: Array, tokens: Array) -> tuple[Array, Array]:
    log_p = jax.nn.log_softmax(x.astype(jnp.float32))
    return _pick(log_p, tokens), -(jnp.exp(log_p) * jnp.maximum(log_p, -1e3)).sum(1)


def _by_sums(x: Array, tokens: Array) -> tuple[Array, Array]:
    """No array of log-probabilities is kept for the pick."""
    best = lax.stop_gradient(x.max(1)).astype(jnp.float32)
    z = jnp.maximum(x - best[:, None], -1e3)
    total = jnp.exp(z).sum(1)
    return _pick(x, tokens) - best - jnp.log(total), jnp.log(total) - (jnp.exp(z) * z).sum(1) / total


def _scoring(
    rng: Generator, shape: Shape, dtype: str, data: str, way: Callable[[Scores], Any], **rest: Any
) -> Work:
    x = random(rng, shape, dtype, data)
    # A masked token has a log-probability of -inf, which cannot be compared.
    tokens = x.argmax(1) if data == "masked" else below(rng, shape[:1], shape[1])
    return Work(
        (x, tokens),
        lambda ops, *args: way(lambda x, tokens: ops.score_tokens(x, tokens)[:2])(*args),
        {"sums": way(_by_sums), "log_softmax": way(_by_log_softmax)},
        max_scratch_bytes=_scratch_limit(x),
        **rest,
    )


def score_tokens(rng: Generator, shape: Shape, dtype: str, data: str = "random") -> Work:
    """The peers leave out the ranks."""
    work = _scoring(rng, shape, dtype, data, lambda scores: scores, tolerance=1e-5)
    work.moved_bytes = work.args[0].nbytes
    return work


def score_tokens_grad(rng: Generator, shape: Shape, dtype: str, data: str = "random") -> Work:
    """A loss whose backward pass needs the forward one's results, as a policy gradient does."""

    def loss(scores: Scores, x: Array, tokens: Array) -> Array:
        log_probs, entropy = scores(x, tokens)
        return (jnp.exp(log_probs / 100) + entropy / 100).sum()

    work = _scoring(
        rng, shape, dtype, data, lambda scores: jax.grad(functools.partial(loss, scores)), tolerance=2e-2
    )
    work.moved_bytes = 3 * work.args[0].nbytes
    return work


def score_shared_rows(rng: Generator, shape: Shape, dtype: str, tokens: int, ranks: bool = False) -> Work:
    """vmap scores so many tokens against each row. The peer leaves out the ranks in any case."""
    x = random(rng, shape, dtype, "random")

    def way(scores: Scores, x: Array, tokens: Array) -> tuple[Array, Array]:
        return jax.vmap(scores, (None, 0))(x, tokens)

    return Work(
        (x, below(rng, (tokens, shape[0]), shape[1])),
        lambda ops, *args: way(lambda x, tokens: ops.score_tokens(x, tokens)[: 2 + ranks], *args),
        {"sums": functools.partial(way, _by_sums)},
        compared=lambda scores: scores[:2],
        moved_bytes=x.nbytes,
        tolerance=1e-5,
    )


def top_log_probs(rng: Generator, shape: Shape, dtype: str, k: int, data: str = "random") -> Work:
    x = random(rng, shape, dtype, data)

    def plain(top_k: Callable[..., Any], x: Array) -> tuple[Array, Array]:
        best, tokens = top_k(x, k)
        return best - jax.nn.logsumexp(x.astype(jnp.float32), 1, keepdims=True), tokens

    return Work(
        (x,),
        lambda ops, x: ops.top_log_probs(x, k),
        {name: functools.partial(plain, top_k) for name, top_k in PLAIN_TOP_K.items()},
        {"topk": lambda x: x.log_softmax(1, torch.float32).topk(k)},
        moved_bytes=x.nbytes,
        max_scratch_bytes=_scratch_limit(x) if 100 * k <= shape[1] else None,
        tolerance=1e-5,
    )
