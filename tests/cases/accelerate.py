"""accelerate, at sizes at which a GPU runs each op on our kernels. Their paths are in the other tables."""

import jax
import jax.numpy as jnp
from calls import Work, logits, some_ids, summands
from jax import lax

import jax_gatherops as go


def _accelerated(f):
    """Plain JAX stands for the reference."""
    return lambda ops, *args: (go.accelerate(f) if ops is go else f)(*args)


def _ragged_dot(x, matrices, sizes):
    halves = x.astype(jnp.bfloat16), matrices.astype(jnp.bfloat16)
    product = lax.ragged_dot(*halves, sizes % 128).astype(x.dtype)
    return lax.reduce_precision(product, 8, 7) + 1  # XLA may skip its own product's rounding to bfloat16


CALLS = {}
PATHS = []
WORK = {
    "accelerated_sort": Work(_accelerated(jnp.argsort), logits(3, 40_000)),
    "accelerated_top_k": Work(_accelerated(lambda x: lax.top_k(x, 50)), logits(3, 40_000)),
    "accelerated_median": Work(_accelerated(lambda x: jnp.median(x, 1)), logits(30, 40_000)),
    "accelerated_search": Work(_accelerated(jnp.searchsorted), logits(3000), logits(70_000)),
    "accelerated_isin": Work(_accelerated(jnp.isin), some_ids(9000, 20_000), some_ids(9000, 1000)),
    "accelerated_nonzero": Work(_accelerated(lambda x: jnp.nonzero(x > 1, size=40_000)), logits(200_000)),
    "accelerated_sum": Work(
        _accelerated(lambda x, ids: jax.ops.segment_sum(x, ids, 64)), summands(140_000), some_ids(64, 140_000)
    ),
    "accelerated_ragged_dot": Work(
        _accelerated(_ragged_dot), summands(2048, 128), summands(16, 128, 64), some_ids(128, 16)
    ),
}
ERRORS = []
