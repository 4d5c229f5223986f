"""edit_logits, beside two ways to write it in JAX. The logits are donated, as a model's would be."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from bench.work import Shape, Work
from bench.work.data import ids, random


def _mask(rng: Generator, shape: Shape, kind: str) -> Array:
    """Of random bits, or like a grammar's: nearly all tokens in some rows, and a few in others."""
    words = rng.integers(-(2**31), 2**31, (shape[0], -(-shape[1] // 32)), np.int32)
    if kind == "grammar":
        words = np.where(rng.random(words.shape) < 0.02, words, -(np.arange(shape[0])[:, None] % 2))
    return jnp.asarray(words, np.int32)


def edit_logits(
    rng: Generator, shape: Shape, dtype: str, history: int, tokens: str = "skewed", mask: str = ""
) -> Work:
    """All three penalties, on a history whose first half is the prompt."""
    rows, size = shape
    x, row = random(rng, shape, dtype), jnp.arange(rows)[:, None]
    is_output = (jnp.arange(history) >= history // 2).astype(np.int32)

    def penalised(x: Array, counts: Array, strength: Array) -> Array:
        z, strength = x.astype(np.float32), strength[:, None]
        z = jnp.where(z > 0, z / (1 + strength), z * (1 + strength))
        return (z - strength * counts - strength * (counts > 0)).astype(x.dtype)

    def masked(x: Array, words: Array) -> Array:
        bits = (words[..., None] >> jnp.arange(32) & 1).reshape(rows, -1)[:, :size]
        return jnp.where(bits == 1, x, -jnp.inf) if mask else x

    def dense(x: Array, past: Array, words: Array, strength: Array) -> Array:
        zeros = jnp.zeros(shape, np.int32)
        seen, counts = zeros.astype(bool).at[row, past].set(True), zeros.at[row, past].add(is_output)
        return masked(jnp.where(seen, penalised(x, counts, strength), x), words)

    def sparse(x: Array, past: Array, words: Array, strength: Array) -> Array:
        counts = jnp.zeros(shape, np.int32).at[row, past].add(is_output)[row, past]
        return masked(x.at[row, past].set(penalised(x[row, past], counts, strength)), words)

    def ours(ops: Any, x: Array, past: Array, words: Array, strength: Array) -> Array:
        return ops.edit_logits(
            x,
            allowed=words if mask else None,
            history=past,
            prompt_length=history // 2,
            repetition_penalty=1 + strength,
            presence_penalty=strength,
            frequency_penalty=strength,
        )

    return Work(
        (x, ids(rng, (rows, history), size, tokens), _mask(rng, shape, mask), jnp.full(rows, 0.25)),
        ours,
        {"dense": dense, "sparse": sparse},
        moved_bytes=2 * x.nbytes if mask else 0,
        max_scratch_bytes=64 * rows + 4096,
        tolerance=1e-3,
        donates=True,
        compared=lambda edited: jnp.where(edited > -jnp.inf, edited, -99),
    )
