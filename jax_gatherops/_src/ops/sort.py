"""argsort, sort and sort_with_indices."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import max_dim
from jax.interpreters import ad
from jax.typing import DTypeLike

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data
from jax_gatherops._src.core.derivatives import is_zero, no_tangents
from jax_gatherops._src.core.integers import INT32_MAX
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.signature import Dim, Scratch, Signature, around, weak_like
from jax_gatherops._src.shared.gather import take_last
from jax_gatherops._src.shared.order import Sorted, sort_keys, stable_order


def sort_signature(x: Array, *, axis: int, descending: bool, values: bool, indices: bool) -> Signature:
    labels = around(axis, x.ndim - 1, "sorted")
    return Signature(
        [labels],
        [(labels, x.dtype)] * values + [(labels, np.dtype(np.int32))] * indices,
        {"axis": axis, "descending": descending, "values": values, "indices": indices},
        scratch=[Scratch("sort", (x.shape[axis], x.dtype.itemsize, values, indices))],
        weak=weak_like(x) * values,
    )


def _plain_sort(x: Array, *, axis: int, descending: bool, values: bool, indices: bool) -> list[Array]:
    order = stable_order(axis, sort_keys(x, descending))
    return ([moves.take(x, order, axis)] if values else []) + ([order] if indices else [])


SORT = Op("gatherops_sort_v1", "sort", sort_signature, _plain_sort)


def _sort_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    if is_zero(tangents[0]) or not params["values"]:
        results = SORT.bind(*primals, **params)
        return results, no_tangents(results)
    values, indices = SORT.bind(*primals, **{**params, "indices": True})
    axis = params["vmap_rank"] + params["axis"]
    tangent, order = (jnp.moveaxis(a, axis, -1) for a in (tangents[0], indices))
    moved = jnp.moveaxis(take_last(tangent, order, vmap_rank=params["vmap_rank"], unique=True), -1, axis)
    rest = [indices] * params["indices"]
    return [values, *rest], [moved, *no_tangents(rest)]


ad.primitive_jvps[SORT.primitive] = _sort_jvp


@functools.partial(jax.jit, static_argnums=(0, 2, 3, 4, 5), inline=True)
def _compute_sort(
    run: Run, x: Array, axis: int | None, descending: bool, values: bool, index_dtype: np.dtype | None
) -> list[Array]:
    """The values if ``values``, then the indices if they have a dtype."""
    x = x.ravel() if axis is None else x
    indices = index_dtype is not None
    if x.ndim == 0:
        return [x] * values + [jnp.zeros_like(x, index_dtype)] * indices
    results = run(SORT, x, axis=axis or 0, descending=descending, values=values, indices=indices)
    return [*results[:-1], results[-1].astype(index_dtype)] if indices else results


def _checked(
    run: Run, name: str, x: Data, axis: int | None, descending: bool, dtype: DTypeLike | None = None
) -> list[Array]:
    """``name`` is one of the three sorts, and decides which of values and indices are returned."""
    check = Checks(name)
    if isinstance(x, tuple) and any(isinstance(item, Array | np.ndarray) and item.ndim for item in x):
        check.warn(
            "x is a tuple of arrays, which is stacked into one array. To sort values by keys as lax.sort "
            "does, index them with argsort(keys). To stack without this warning, pass a list."
        )
    x = check.sortable("x", x)
    check.option("descending", descending, (False, True))
    if axis is not None:
        axis = check.axis(axis, x) if x.ndim else check.static_int("axis", axis, -1, 0)
    size = x.size if axis is None or x.ndim == 0 else x.shape[axis]
    check.indexable("x", size)
    index_dtype = None if name == "sort" else _index_dtype(check, np.int32 if dtype is None else dtype, size)
    return _compute_sort(run, x, axis, bool(descending), name != "argsort", index_dtype)


def _index_dtype(check: Checks, dtype: DTypeLike, size: Dim) -> np.dtype:
    try:
        top = jnp.iinfo(dtype).max
    except (TypeError, ValueError):
        raise TypeError(check.message("dtype", f"is {dtype!r}", "an integer type")) from None
    # On a symbolic axis, a narrow dtype needs a constraint that bounds the length.
    if top < INT32_MAX and max_dim(size - 1, top) != top:
        raise ValueError(
            check.message("dtype", f"is {np.dtype(dtype)}", f"one that holds the index {size - 1}")
        )
    return jax.dtypes.canonicalize_dtype(dtype)


@public
def argsort(
    run: Run,
    x: Data,
    axis: int | None = -1,
    *,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The indices that sort ``x`` along ``axis``, in the order of :func:`sort_with_indices`.

    The result has the shape of ``x``. ``stable`` changes nothing, as the sort is always stable.

    >>> go.argsort([3.0, 1.0, 3.0, 2.0], descending=True)
    Array([0, 2, 3, 1], dtype=int32)
    """
    return _checked(run, "argsort", x, axis, descending, dtype)[0]


@public
def sort(run: Run, x: Data, axis: int | None = -1, *, stable: bool = True, descending: bool = False) -> Array:
    """``x`` sorted along ``axis``, in the order of :func:`sort_with_indices`.

    The result has the shape of ``x``. ``stable`` changes nothing, as the sort is always stable.

    >>> go.sort([3.0, jnp.nan, -1.0])
    Array([-1.,  3., nan], dtype=float32)
    """
    return _checked(run, "sort", x, axis, descending)[0]


@public
def sort_with_indices(
    run: Run, x: Data, axis: int | None = -1, *, descending: bool = False, dtype: DTypeLike | None = None
) -> Sorted:
    """Sorts ``x`` along ``axis``, and tells where each value came from.

    Equal keys keep their input order in both directions. NaNs are equal and larger than everything, -0.0
    equals +0.0, and subnormals are ordered. Values keep their bits.

    Args:
      x: bools, integers or floats of 16 to 64 bits, of any shape. A tuple of arrays is stacked, with a
        warning, since ``lax.sort`` means keys and values by it.
      axis: ``None`` flattens first.
      descending: largest first.
      dtype: of the indices; int32 by default. It must hold every index.

    Returns:
      ``(values, indices)``, each shaped like ``x``.

    >>> values, indices = go.sort_with_indices([30, 10, 20])
    >>> print(values, indices)
    [10 20 30] [1 2 0]
    """
    return Sorted(*_checked(run, "sort_with_indices", x, axis, descending, dtype))
