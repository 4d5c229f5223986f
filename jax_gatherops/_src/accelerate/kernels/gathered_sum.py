"""The sum of gathered rows by target, which ``accelerate`` runs for the messages of a graph network."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.integers import in_range
from jax_gatherops._src.core.primitive import Composite, Op
from jax_gatherops._src.core.signature import Labels, Scratch, Signature

#: Where each head has a factor of its own, its columns must be a multiple of this.
HEAD_COLUMNS = 4


def _gathered_sum(
    targets: Array,
    sources: Array,
    table: Array,
    *,
    factors: Array | None,
    limit: int,
    clip: bool,
    fill: float,
) -> Signature:
    operands: list[Labels] = [("id",), ("id",), ("row", "column"), *[("id", "head")] * (factors is not None)]
    return Signature(
        operands,
        [(("target", "column"), table.dtype)],
        {"clip": clip, "fill": fill},
        {"target": limit},
        [Scratch("gathered_sum", (targets.shape[0], table.shape[1]))],
    )


def _plain_gathered_sum(
    targets: Array,
    sources: Array,
    table: Array,
    *,
    factors: Array | None,
    limit: int,
    clip: bool,
    fill: float,
) -> list[Array]:
    terms = table[jnp.clip(sources, 0, len(table) - 1)].astype(np.float32)
    if not clip:
        terms = jnp.where(in_range(sources, len(table))[:, None], terms, fill)
    if factors is not None:
        terms *= jnp.repeat(factors.astype(np.float32), table.shape[1] // factors.shape[1], 1)
    at = jnp.zeros_like(terms, shape=(limit, table.shape[1])).at[jnp.where(targets < 0, limit, targets)]
    return [at.add(terms, mode="drop").astype(table.dtype)]


class _OnCuda(Op):
    def _lower(self, platform: str, *args: Any, **params: Any) -> Any:
        return (Op if platform == "cuda" else Composite)._lower(self, platform, *args, **params)


#: Adds ``factors[m] * table[sources[m]]`` to row ``targets[m]`` of ``limit`` rows of zeros. A source out of
#: range is clamped if ``clip``, and otherwise picks a row of ``fill``. The factors are ``[count, heads]``.
GATHERED_SUM = _OnCuda(
    "gatherops_gathered_sum_v1", "accelerate", _gathered_sum, _plain_gathered_sum, optional=["factors"]
)
