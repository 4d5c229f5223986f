"""Rows whose own axis may be sharded, as a vocabulary is under tensor parallelism.

``[..., V]`` is cut into ``[..., parts, V / parts]``, which makes the sharded axis a batch axis. An op runs on
each part, and devices exchange only what it found there. That is right however the rows are sharded.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core import sharding
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Dim, Signature, Split
from jax_gatherops._src.shared.gather import take_last
from jax_gatherops._src.shared.weights import log_weights, row_maxima

# Cutting rows that turn out not to be sharded costs top_k a second selection. Where it is not known whether
# they are, rows as short as a router's, and parts of which much is selected, are not worth that.
_LONGEST_UNCUT = 512
_LEAST_RATIO = 4


def cut(x: Array, parts: int) -> Array:
    return x.reshape(*x.shape[:-1], parts, x.shape[-1] // parts)


def rejoin(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _starts(parts: Array) -> Array:
    *rows, count, length = parts.shape
    return length * lax.broadcasted_iota(np.int32, (*(1 for _ in rows), count, 1), len(rows))


def within(parts: Array, positions: Array) -> Array:
    """Positions ``[..., k]`` in rows as ``[..., parts, k]``, counted from each part's start."""
    return positions[..., None, :] - _starts(parts)


def take(x: Array, positions: Array) -> Array:
    """``take_along_axis`` for distinct positions, with zero for one out of range. Rows may be shared."""
    return take_last(x, positions, vmap_rank=x.ndim - 1, unique=True)


def best_of_parts(
    top_k: Op, parts: Array, values: Array, indices: Array, *others: Array, **params: Any
) -> list[Array]:
    """Merges the best k of each part. Ties go to the earlier part, so the order is that of the whole row."""
    best, places = top_k.bind(rejoin(values), **params)
    return [best, *(take(rejoin(x), places) for x in (indices + _starts(parts), *others))]


def top_k_in_parts(top_k: Op, count: int, x: Array, **params: Any) -> list[Array]:
    parts = cut(x, count)
    return best_of_parts(top_k, parts, *top_k.bind(parts, **params), **params)


def top_k_split(label: str, in_parts: Callable[..., Sequence[Array]], n: Dim, k: Dim) -> Split:
    is_short = isinstance(n, int) and n <= _LONGEST_UNCUT
    return Split(label, in_parts, k, n if is_short else _LEAST_RATIO * k)


def take_best(x: Array, indices: Array, vmap_rank: int) -> Array:
    """What top_k's indices pick from a tangent. It is cut as top_k is, as far as its type tells the mesh."""

    def in_parts(count: int, x: Array, indices: Array) -> list[Array]:
        parts = cut(x, count)
        return [take(parts, within(parts, indices)).sum(-2)]

    rows, avals = range(x.ndim - 1 - vmap_rank), [jax.typeof(x), jax.typeof(indices)]
    split = top_k_split("sorted", in_parts, x.shape[-1], indices.shape[-1])
    signature = Signature([(*rows, "sorted"), (*rows, "k")], [((*rows, "k"), x.dtype)], split=split)
    placement = sharding.Placement(signature.under_vmap("top_k", avals, vmap_rank), avals)
    mesh = avals[0].sharding.mesh
    count = placement.parts(math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes))
    if count > 1 and indices.shape[-1] > 0:
        return sharding.with_result_shardings(lambda *a: in_parts(count, *a), placement.results())(
            x, indices
        )[0]
    if avals[0].sharding.spec[-1]:
        x = jax.sharding.reshard(x, placement.results()[0].sharding)
    return take_last(x, indices, vmap_rank=vmap_rank, unique=True)


class MergedSoftmax(NamedTuple):
    """The softmax of rows, from those of their parts. Where one part has all the weight, it has its bits."""

    max: Array
    log_sum: Array
    log_shares: Array  # [..., parts]: of the row's probability in each part

    @classmethod
    def of(cls, maxima: Array, log_sums: Array, temperature: Array) -> "MergedSoftmax":
        scaled = log_weights(maxima, temperature) + jnp.where(maxima > -jnp.inf, log_sums, 0)
        largest = scaled.max(-1, keepdims=True)
        log_sum = largest + jnp.log(jnp.exp(scaled - largest).sum(-1, keepdims=True))
        row_max = row_maxima(maxima)
        return cls(row_max, jnp.where(row_max > -jnp.inf, log_sum[..., 0], jnp.nan), scaled - log_sum)

    def unless_void(self, x: Array) -> Array:
        return jnp.where(lax.expand_dims(self.max, range(self.max.ndim, x.ndim)) > -jnp.inf, x, jnp.nan)

    def log_probs(self, in_part: Array) -> Array:
        """``[..., parts, k]``, from the log-probabilities within each part."""
        log_shares = self.log_shares[..., None]
        return self.unless_void(jnp.where(log_shares > -jnp.inf, in_part + log_shares, -jnp.inf))

    def entropy(self, of_part: Array) -> Array:
        terms = jnp.exp(self.log_shares) * (of_part - self.log_shares)
        return self.unless_void(jnp.where(self.log_shares > -jnp.inf, terms, 0).sum(-1))
