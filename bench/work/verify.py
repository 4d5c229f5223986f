"""verify, for ``(requests, drafts, vocabulary)``. ``filters`` is as for the sampler.

The drafter is a "model", whose logits are the target's with noise, or "lookup", which drafts the best token.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

import jax_gatherops as go
from bench.work import Shape, Ways, Work, nbytes
from bench.work.sampling import OPTIONS, logits_like, options_for, plain_draw, plain_weights


def _by_hand(weigh: Callable[..., Array], x: Array, q: Array | None, drafts: Array, *options: Array) -> Any:
    """``weigh`` takes rows with their options, and gives weights that are zero where a token is dropped."""

    def probabilities(x: Array) -> Array:
        weights = weigh(x.reshape(-1, x.shape[2]), *(o.repeat(x.shape[1]) for o in options)).reshape(x.shape)
        return weights / weights.sum(2, keepdims=True)

    requests, length = jnp.arange(len(x)), drafts.shape[1]
    p, q = probabilities(x), jax.nn.one_hot(drafts, x.shape[2]) if q is None else probabilities(q)
    p_draft, q_draft = (jnp.take_along_axis(y[:, :length], drafts[..., None], 2)[..., 0] for y in (p, q))
    stops = (jax.random.uniform(jax.random.key(1), drafts.shape) * q_draft < p_draft).cumprod(1).sum(1)
    rest = p[requests, stops] - jnp.where(stops[:, None] < length, q[requests, stops], 0)
    return stops, plain_draw(x, jnp.maximum(rest, 0))


def _filtered_weights(x: Array, *options: Array) -> Array:
    return jax.nn.softmax(
        go.filter_logits(x, **dict(zip(OPTIONS, options))) / jnp.maximum(options[0], 1e-20)[:, None]
    )


def verify(rng: Generator, shape: Shape, dtype: str, filters: str, drafter: str) -> Work:
    """One peer is plain JAX, and the other gets its probabilities from ``filter_logits``."""
    requests, length, size = shape
    x = logits_like(rng, (requests * (length + 1), size), dtype, "model").reshape(requests, length + 1, size)
    options, used, _ = options_for(rng, (requests, size), filters)
    for_rows = {name: option[:, None] for name, option in zip(OPTIONS, options)}
    q, drafts = None, x[:, :length].argmax(2)
    if drafter == "model":
        q = x[:, :length] + jax.random.normal(jax.random.key(2), (requests, length, size), x.dtype) / 3
        drafts = go.sample(jax.random.key(0), q, **for_rows).tokens

    def ours(ops: Any, x: Array, q: Array | None, drafts: Array, *options: Array) -> Any:
        return ops.verify(jax.random.key(0), x, drafts, q, **dict(zip(OPTIONS, options)))

    def is_right(results: list[Array]) -> bool:
        """The tokens are drafts and then one more, and the target's filters keep them all."""
        tokens, counts = map(np.asarray, results)
        steps, kept = np.arange(length + 1), go.filter_logits(x, **for_rows) > -jnp.inf
        is_kept = np.asarray(jnp.take_along_axis(kept, tokens[..., None], 2))[..., 0]
        are_drafts = (tokens[:, :-1] == np.asarray(drafts)) | (steps[1:] >= counts[:, None])
        return bool(
            counts.all()
            and are_drafts.all()
            and np.where(steps < counts[:, None], is_kept, tokens == -1).all()
        )

    ways: Ways = {
        "bisection": functools.partial(_by_hand, plain_weights(used)["bisection"]),
        "filter_logits": functools.partial(_by_hand, _filtered_weights),
    }
    return Work(
        (x, q, drafts, *options),
        ours,
        ways,
        check=is_right,
        moved_bytes=nbytes((x, q)),
        max_scratch_bytes=max(nbytes((x, q)) / 10, requests * (length + 1) * 2**16),
    )
