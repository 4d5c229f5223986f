"""The op that stands for a sort of which only a few places are read, as in ``jnp.median``."""

import jax.numpy as jnp
from jax import Array, lax

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Scratch, Signature, around, weak_like

#: The most ranks that one row can have.
MAX_RANKS = 32


def _signature(x: Array, ranks: Array, *, axis: int) -> Signature:
    labels = around(axis, x.ndim - 1, "ranks")
    shared = [d != axis and ranks.shape[d] == 1 != x.shape[d] for d in range(x.ndim)]
    return Signature(
        [around(axis, x.ndim - 1, "row"), tuple(None if s else label for s, label in zip(shared, labels))],
        [(labels, x.dtype)],
        {"axis": axis},
        scratch=[Scratch("select", (x.shape[axis], x.dtype.itemsize))],
        weak=weak_like(x),
    )


def _plain(x: Array, ranks: Array, *, axis: int) -> list[Array]:
    shape = (*x.shape[:axis], ranks.shape[axis], *x.shape[axis + 1 :])
    places = jnp.broadcast_to(jnp.clip(ranks, 0, x.shape[axis] - 1), shape)
    _, order = lax.sort((x, lax.broadcasted_iota(jnp.int32, x.shape, axis)), axis)
    return [moves.take(x, moves.take(order, places, axis), axis)]


#: The elements that a stable ``lax.sort`` along ``axis`` puts at the int32 ``ranks``, with their bits. The
#: ranks are clamped to the axis. In each other dimension they have the size of ``x``, or 1.
SELECT = Op("gatherops_select_v1", "accelerate", _signature, _plain)
