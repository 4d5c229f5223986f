"""top_k."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data
from jax_gatherops._src.core.derivatives import is_zero, no_tangents
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.signature import Dim, Scratch, Signature, weak_like
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.order import Sorted


def top_k_signature(x: Array, *, k: Dim, largest: bool) -> Signature:
    rows = range(x.ndim - 1)
    results = [((*rows, "k"), dtype) for dtype in (x.dtype, np.int32)]
    scratch = Scratch("top_k", (x.shape[-1], k, x.dtype.itemsize))
    in_parts = functools.partial(vocabulary.top_k_in_parts, WHOLE_TOP_K, k=k, largest=largest)
    split = vocabulary.top_k_split("sorted", in_parts, x.shape[-1], k)
    return Signature(
        [(*rows, "sorted")], results, {"largest": largest}, {"k": k}, [scratch], split, weak=weak_like(x)
    )


def _selection_keys(x: Array, largest: bool) -> Array:
    """Keys of which ``lax.top_k`` takes the elements that we want. It orders floats by their bits."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x if largest else ~x
    signed = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), signed)
    infinity, nan = np.array([np.inf, np.nan], x.dtype).view(signed)
    magnitude = bits & np.iinfo(signed).max
    bits = jnp.where(magnitude > infinity, nan, jnp.where(magnitude == 0, 0, bits))
    return lax.bitcast_convert_type(bits if largest else bits ^ np.iinfo(signed).min, x.dtype)


def _plain_top_k(x: Array, *, k: Dim, largest: bool) -> list[Array]:
    order = lax.top_k(_selection_keys(x, largest), k)[1]
    return [moves.take(x, order, x.ndim - 1), order]


TOP_K = Op("gatherops_top_k_v1", "top_k", top_k_signature, _plain_top_k)
WHOLE_TOP_K = TOP_K.unsplit()


def _top_k_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    results = TOP_K.bind(*primals, **params)
    moved = no_tangents(results)
    if not is_zero(tangents[0]):
        moved[0] = vocabulary.take_best(tangents[0], results[1], params["vmap_rank"])
    return results, moved


ad.primitive_jvps[TOP_K.primitive] = _top_k_jvp


@functools.partial(jax.jit, static_argnums=(0, 2, 3, 4), inline=True)
def _compute_top_k(run: Run, x: Array, k: Dim, axis: int, largest: bool) -> Sorted:
    results = run(TOP_K, jnp.moveaxis(x, axis, -1), k=k, largest=largest)
    return Sorted(*(jnp.moveaxis(a, -1, axis) for a in results))


@public
def top_k(run: Run, x: Data, k: int, *, axis: int = -1, largest: bool = True) -> Sorted:
    """The first ``k`` of ``sort_with_indices(x, axis, descending=largest)``, without the sort.

    Args:
      x: ``[..., n, ...]``.
      k: from 0 to n, not traced.

    Returns:
      ``(values, indices)``, each ``[..., k, ...]``; the indices are int32.

    >>> values, indices = go.top_k([3, 9, 1, 9], 3)
    >>> print(values, indices)
    [9 9 3] [1 3 0]
    """
    check = Checks("top_k")
    x = check.sortable("x", x)
    check.option("largest", largest, (False, True))
    if axis is None:
        x, axis = x.ravel(), 0
    axis = check.axis(axis, x)
    check.indexable("x", x.shape[axis])
    return _compute_top_k(run, x, check.static_int("k", k, 0, x.shape[axis]), axis, bool(largest))
