"""The scans and scatters that ``accelerate`` runs. They are bound when a program is lowered, so they need no
derivatives.
"""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.integers import INT32_MAX, in_range
from jax_gatherops._src.core.moves import widened
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Scratch, Signature, around


class Reduction(enum.IntEnum):
    """Numbered as in engines/reduce/reduction.h."""

    SUM = 0
    MIN = 1
    MAX = 2

    def neutral(self, dtype: np.dtype) -> np.ndarray:
        if self is Reduction.SUM:
            return np.zeros((), dtype)
        if dtype.kind in "iu":
            return np.array(np.iinfo(dtype).max if self is Reduction.MIN else np.iinfo(dtype).min, dtype)
        return np.array(np.inf if self is Reduction.MIN else -np.inf, dtype)

    def adds_floats(self, dtype: np.dtype) -> bool:
        return self is Reduction.SUM and jnp.issubdtype(dtype, jnp.inexact)


def _cumulative(x: Array, *, axis: int, reduction: Reduction, reverse: bool, dtype: np.dtype) -> Signature:
    labels = around(axis, x.ndim - 1, "scanned")
    attributes = {"axis": axis, "reduction": int(reduction), "reverse": reverse}
    scratch = Scratch("cumulative", (x.shape[axis], dtype.itemsize, axis < x.ndim - 1))
    return Signature([labels], [(labels, dtype)], dict(attributes), scratch=[scratch])


def _plain_cumulative(
    x: Array, *, axis: int, reduction: Reduction, reverse: bool, dtype: np.dtype
) -> list[Array]:
    return [(lax.cumsum, lax.cummin, lax.cummax)[reduction](x.astype(dtype), axis, reverse)]


#: Sums take integers or bools, and may have a wider ``dtype``.
CUMULATIVE = Op("gatherops_cumulative_v1", "accelerate", _cumulative, _plain_cumulative)


class IdRule(NamedTuple):
    """``wrap`` is added to a negative id, which is then clamped to ``[low, high]``."""

    wrap: int = 0
    low: int = -INT32_MAX - 1
    high: int = INT32_MAX

    def apply(self, ids: Array) -> Array:
        wrapped = jnp.where(ids < 0, ids + np.int32(self.wrap), ids) if self.wrap else ids
        if (self.low, self.high) == IdRule()[1:]:
            return wrapped
        return jnp.clip(wrapped, np.int32(self.low), np.int32(self.high))


def _scatter_reduce(
    ids: Array, *, updates: Array | None, reduction: Reduction, limit: int, id_rule: IdRule
) -> Signature:
    width, dtype = (1, ids.dtype) if updates is None else (updates.shape[1], updates.dtype)
    sizes = (ids.shape[0], limit, width, dtype.itemsize, reduction.adds_floats(dtype))
    attributes: dict[str, Any] = {"reduction": int(reduction), **id_rule._asdict()}
    return Signature(
        [("id",), *[("id", "slice")] * (updates is not None)],
        [(("indexed", "slice"), dtype)],
        attributes,
        {"indexed": limit, "slice": width},
        [Scratch("scatter_reduce", sizes)],
    )


def _plain_scatter_reduce(
    ids: Array, *, updates: Array | None, reduction: Reduction, limit: int, id_rule: IdRule
) -> list[Array]:
    updates = jnp.ones_like(ids)[:, None] if updates is None else updates
    ids, terms = id_rule.apply(ids), widened(updates) if reduction.adds_floats(updates.dtype) else updates
    start = jnp.full_like(terms, reduction.neutral(terms.dtype), shape=(limit, terms.shape[1]))
    at = start.at[jnp.where(in_range(ids, limit), ids, limit)]
    return [(at.add, at.min, at.max)[reduction](terms, mode="drop").astype(updates.dtype)]


#: From int32 ids ``[count]`` and updates ``[count, width]`` to ``[limit, width]``, starting from the neutral
#: element. Ids out of range are dropped. Without updates it counts the ids. Sums take no float64.
SCATTER_REDUCE = Op(
    "gatherops_scatter_reduce_v1", "accelerate", _scatter_reduce, _plain_scatter_reduce, optional=["updates"]
)
