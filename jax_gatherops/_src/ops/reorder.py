"""reorder. Inside this module the rows are split into sources at ``axis`` and beams after them."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data, is_key
from jax_gatherops._src.core.derivatives import is_zero, no_tangents, sum_shared
from jax_gatherops._src.core.integers import INT32_MAX, clamp, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.sharding import check_whole
from jax_gatherops._src.core.signature import Dim, Labels, Signature, weak_like
from jax_gatherops._src.shared.gather import GATHER, plain_gather

_MAX_BEAMS_IN_PLACE = 1024  # Reorder::kMaxBeams

#: A leaf's axis of rows, and its time axis if it has one.
Axes = tuple[int, int | None]


def _reorder(
    *operands: Array, start: Array | None, stop: Array | None, axis: int, time_axis: int | None
) -> Signature:
    """The operands are leaves of one type, which share a launch, and then the parents."""
    *leaves, parents = operands
    rank = leaves[0].ndim
    labels: Labels = tuple({axis + 1: "beam", time_axis: "time"}.get(d, d) for d in range(rank))
    per_beam = [labels[axis : axis + a.ndim] for a in (parents, start, stop) if a is not None]
    return Signature(
        [labels] * len(leaves) + per_beam,
        [(labels, x.dtype) for x in leaves],
        {"rank": rank, "axis": axis, "time_axis": -1 if time_axis is None else time_axis},
        in_place=True,
        weak=weak_like(*leaves),
        split_off="beam",
    )


def _as_gather(
    gather: Callable[..., list[Array]],
    *operands: Array,
    start: Array | None,
    stop: Array | None,
    axis: int,
    time_axis: int | None,
    vmap_rank: int = 0,
) -> list[Array]:
    """Into a second buffer: at each position of each source, every beam picks its parent or itself."""
    *leaves, parents = operands
    beams = lax.broadcasted_iota(np.int32, (1,) * (parents.ndim - 1) + parents.shape[-1:], parents.ndim - 1)
    picks = jnp.where(in_range(parents, parents.shape[-1]), parents, beams)
    order = [vmap_rank + axis, vmap_rank + axis + 1]
    if time_axis is not None:
        order.insert(1, vmap_rank + time_axis)
        picks, beams = picks[..., None, :], beams[..., None, :]
        position = lax.broadcasted_iota(
            np.int32, (1,) * (picks.ndim - 2) + (leaves[0].shape[order[1]], 1), picks.ndim - 2
        )
        inside = position >= 0
        for bound, compare in (start, jnp.greater_equal), (stop, jnp.less):
            if bound is not None:
                inside &= compare(position, moves.trailing(bound, parents.ndim)[..., None, :])
        picks = jnp.where(inside, picks, beams)
    front = range(vmap_rank, vmap_rank + len(order))
    params = {"axis": len(order) - 1, "clip": True, "fill": b"", "unique": False}
    return [
        jnp.moveaxis(gather(jnp.moveaxis(x, order, front), picks, **params)[0], front, order) for x in leaves
    ]


REORDER = Op(
    "gatherops_reorder_v1",
    "reorder",
    _reorder,
    functools.partial(_as_gather, plain_gather),
    ("start", "stop"),
)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[list[Array], list[Any]]:
    results = REORDER.bind(*primals, **params)
    return results, [
        zero if is_zero(tangent) else REORDER.bind(tangent, *primals[len(results) :], **params)[0]
        for tangent, zero in zip(tangents, no_tangents(results))
    ]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, start: bool, stop: bool, **params: Any
) -> list[Any]:
    """A parent gets the sum over its children, so this is no reorder."""
    parents, *bounds = operands[len(cotangents) :]
    params |= {"start": bounds[0] if start else None, "stop": bounds[-1] if stop else None}

    def forward(x: Array) -> Array:
        gather = functools.partial(GATHER.bind, vmap_rank=params["vmap_rank"])
        return _as_gather(gather, x, parents, **params)[0]

    gradients: list[Any] = [None] * len(operands)
    for i, (x, cotangent) in enumerate(zip(operands, cotangents)):
        if ad.is_undefined_primal(x) and not is_zero(cotangent):
            gradients[i] = sum_shared(jax.linear_transpose(forward, cotangent)(cotangent)[0], x.aval)
    return gradients


ad.primitive_jvps[REORDER.primitive] = _jvp
ad.primitive_transposes[REORDER.primitive] = _transpose
REORDER.is_linear_in = lambda positions, count: positions[0] == 0  # the leaves have the same marks


def _bound(values: Array | None) -> Array | None:
    return values if values is None or values.dtype == np.int32 else clamp(values, INT32_MAX)


@functools.partial(jax.jit, static_argnums=(0, 5, 6), inline=True)
def _compute(
    run: Run,
    leaves: list[Array],
    parents: Array,
    start: Array | None,
    stop: Array | None,
    axis: int,
    time_axis: int | None,
) -> list[Array]:
    beams = parents.shape[1]
    if parents.dtype != np.int32:
        parents = jnp.where(in_range(parents, beams), clamp(parents, beams), np.int32(-1))
    if time_axis is not None:
        check_whole("reorder", jax.typeof(leaves[0]), {time_axis: "time"})
        time_axis += time_axis > axis
    in_place = jax.export.is_symbolic_dim(beams) or beams <= _MAX_BEAMS_IN_PLACE
    op = (
        functools.partial(run, REORDER)
        if in_place
        else functools.partial(_as_gather, functools.partial(run, GATHER))
    )
    words = [jax.random.key_data(x) if is_key(x) else x for x in leaves]
    split = [x.reshape(moves.resized(x, axis, 1, *parents.shape)) for x in words]
    results = op(*split, parents, start=_bound(start), stop=_bound(stop), axis=axis, time_axis=time_axis)
    return [
        jax.random.wrap_key_data(y, impl=jax.random.key_impl(x)) if is_key(x) else y
        for x, y in zip(leaves, (y.reshape(words[0].shape) for y in results))
    ]


def reorder_leaves(
    run: Run, leaves: Sequence[Any], axes: Sequence[Axes | None], parents: Any, start: Any, stop: Any
) -> list[Any]:
    """Leaves of one type and the same axes go in one call. Those without axes stay as they are."""
    results, groups = list(leaves), collections.defaultdict(list)
    for i, own in enumerate(axes):
        if own is not None:
            groups[jax.typeof(leaves[i]), own].append(i)
    for (_, (axis, time_axis)), members in groups.items():
        bounds = (None, None) if time_axis is None else (start, stop)
        moved = _compute(run, [leaves[i] for i in members], parents, *bounds, axis, time_axis)
        for i, x in zip(members, moved):
            results[i] = x
    return results


def leaf_axes(
    check: Checks, name: str, x: Array, rows: Dim, axis: tuple[str, Any], time_axis: tuple[str, Any]
) -> Axes:
    """Counts a leaf's axes from the front. Each comes with its option's name."""

    def from_front(option: str, value: Any) -> int:
        number = check.static_int(option, value)
        check.shape(-x.ndim <= number < x.ndim, name, x, f"an axis {number}, which {option} names")
        return number % x.ndim

    row_axis = from_front(*axis)
    check.shape(x.shape[row_axis] == rows, name, x, f"{rows} rows along axis {row_axis}")
    if time_axis[1] is None:
        return row_axis, None
    time = from_front(*time_axis)
    if time == row_axis:
        both = f"has {axis[0]} and {time_axis[0]} at axis {time}"
        raise ValueError(check.message(name, both, "two different axes"))
    check.indexable(name, x.shape[time])
    return row_axis, time


def _is_nested_list(node: Any) -> bool:
    leaves = jax.tree.leaves(node) if isinstance(node, list) else []
    return bool(leaves) and all(isinstance(leaf, int | float | complex) for leaf in leaves)


@public
def reorder(
    run: Run,
    x: Any,
    parents: Data,
    *,
    axis: int = 0,
    time_axis: int | None = None,
    start: Data = 0,
    stop: Data | None = None,
) -> Any:
    """Gives each beam the state of its parent: row ``b*K + k`` becomes the old row ``b*K + parents[b, k]``.

    It is a pure function. But where ``x`` is donated or carried by a loop, it runs in place for up to 1,024
    beams, and touches only what changes.

    Args:
      x: an array or a pytree of arrays, each with B * K rows along ``axis``.
      parents: integers ``[B, K]``. One outside ``[0, K)`` leaves its row as it is.
      time_axis: if given, only its positions from ``start`` up to ``stop`` change.
      start, stop: each a scalar, ``[B]`` or ``[B, K]``. They may be traced, and are clamped to the axis.

    Returns:
      Arrays like those of ``x``, in the same pytree.

    >>> go.reorder([[1, 2, 3], [4, 5, 6]], [[1, 0]], time_axis=1, start=1)
    Array([[1, 5, 6],
           [4, 2, 3]], dtype=int32)
    """
    check = Checks("reorder")
    parents = check.saturated("parents", check.integers("parents", parents))
    check.shape(parents.ndim == 2, "parents", parents, "[B, K]")
    check.indexable("parents", parents.shape[1])
    shapes = [parents.shape[:rank] for rank in range(3)]

    def bound(name: str, value: Data | None) -> Any:
        if value is None:
            return None
        values = check.saturated(name, check.integers(name, value))
        check.shape(values.shape in shapes, name, values, "one of " + ", ".join(map(str, shapes)))
        if name == "start" and not isinstance(values, Array) and not values.any():
            return None
        if time_axis is None:
            raise ValueError(
                check.message(name, "is given, but time_axis is None", "the axis that it limits")
            )
        return values

    bounds = bound("start", start), bound("stop", stop)
    named, structure = jax.tree.flatten_with_path(x, is_leaf=_is_nested_list)
    leaves, axes = [], []
    for path, leaf in named:
        name = "x" + jax.tree_util.keystr(path)
        leaves.append(check.copyable(name, leaf))
        axes.append(
            leaf_axes(check, name, leaves[-1], parents.size, ("axis", axis), ("time_axis", time_axis))
        )
    return jax.tree.unflatten(structure, reorder_leaves(run, leaves, axes, parents, *bounds))
