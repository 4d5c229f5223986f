"""Primitives with the operands, parameters and result types of ``lax.sort`` and ``lax.top_k``.

They choose between the kernels and XLA when they are lowered, since only then are the platform and the sizes
that ``vmap`` adds known.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, primitives
from jax.interpreters import mlir, xla

from jax_gatherops._src.accelerate.border import gather_pays, reason_to_leave
from jax_gatherops._src.core import moves, sharding
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.ops.sort import sort_signature
from jax_gatherops._src.ops.top_k import top_k_signature
from jax_gatherops._src.shared.gather import take_last


class Hints(NamedTuple):
    """What the code around a sort tells about its operands, by their numbers."""

    positions: tuple[int, ...] = ()  # hold 0, 1, 2, ... along the sorted axis
    unused: tuple[int, ...] = ()  # their results are never read


def _plain_sort(x: Array, *, axis: int, descending: bool, values: bool, indices: bool) -> list[Array]:
    results = lax.sort((x, lax.broadcasted_iota(jnp.int32, x.shape, axis)), axis)
    return [result for result, wanted in zip(results, (values, indices)) if wanted]


def _plain_top_k(x: Array, *, k: int, largest: bool) -> Sequence[Array]:
    return lax.top_k(x, k)


# The same kernels as `sort` and `top_k`, with JAX's order of floats.
LAX_SORT = Op("gatherops_lax_sort_v1", "accelerate", sort_signature, _plain_sort)
LAX_TOP_K = Op("gatherops_lax_top_k_v1", "accelerate", top_k_signature, _plain_top_k)


def _sort(
    platform: str, *operands: Array, dimension: int, num_keys: int, is_stable: bool, hints: Hints
) -> list[Array]:
    """A stable sort by each key in turn, the last one first. The other operands follow in one gather each."""
    results = list(operands)
    order = None

    def in_order(i: int) -> Array:
        if order is None:
            return operands[i]
        if i in hints.positions:
            return order.astype(operands[i].dtype)
        return _take(platform, operands[i], order, dimension)

    followers = [i for i in range(1, len(operands)) if i not in hints.unused]
    for key in reversed(range(num_keys)):
        if key == num_keys - 1 > 0 and key in hints.positions:
            continue  # the sort is stable
        indices = key > 0 or bool(followers)
        values = key == 0 and not (indices and 0 in hints.unused)
        found = LAX_SORT.bind(in_order(key), axis=dimension, descending=False, values=values, indices=indices)
        if values:
            results[0] = found[0]
        if indices:
            order = found[-1] if order is None else _take(platform, order, found[-1], dimension)
    for i in followers:
        results[i] = in_order(i)
    return results


def _take(platform: str, x: Array, order: Array, axis: int) -> Array:
    """As a rule XLA's own gather, which it can fuse with the ops on either side."""
    if gather_pays(platform, jax.typeof(x), axis):
        return take_last(x, order, vmap_rank=0, unique=True)
    return sharding.with_result_shardings(lambda x, order: [moves.take(x, order, axis)], [jax.typeof(x)])(
        x, order
    )[0]


def _top_k(_platform: str, x: Array, *, k: int, axis: int, **_: Any) -> list[Array]:
    return [jnp.moveaxis(a, -1, axis) for a in LAX_TOP_K.bind(jnp.moveaxis(x, axis, -1), k=k, largest=True)]


def _stand_in(original: Primitive, on_kernels: Callable[..., list[Array]]) -> Primitive:
    def on_xla(*operands: Array, hints: Hints, **params: Any) -> Any:
        return original.bind(*operands, **params)

    def lower(platform: str, ctx: Any, *values: Any, **params: Any) -> Any:
        way = (
            on_xla
            if reason_to_leave(platform, ctx.avals_in, params)
            else functools.partial(on_kernels, platform)
        )
        return mlir.lower_fun(way)(ctx, *values, **params)

    p = Primitive(f"gatherops_accelerated_{original.name}")
    p.multiple_results = True
    p.def_impl(functools.partial(xla.apply_primitive, p))
    p.def_effectful_abstract_eval(lambda *avals, hints, **params: original.abstract_eval(*avals, **params))
    mlir.register_lowering(p, mlir.lower_fun(on_xla))
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(p, functools.partial(lower, platform), platform=platform)
    return p


STAND_INS = {
    primitives.sort_p: _stand_in(primitives.sort_p, _sort),
    primitives.top_k_p: _stand_in(primitives.top_k_p, _top_k),
}
