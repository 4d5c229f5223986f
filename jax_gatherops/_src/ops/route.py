"""route: the plan by which dispatch and combine move tokens."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import min_dim

from jax_gatherops._src.core import native
from jax_gatherops._src.core.arguments import Checks, Data, Integers, on_host
from jax_gatherops._src.core.derivatives import define_constant
from jax_gatherops._src.core.integers import INT32_MAX, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, exportable, public
from jax_gatherops._src.core.signature import Dim, Scratch, Signature
from jax_gatherops._src.ops.group_by import GROUP_BY


@exportable
class Routes(NamedTuple):
    slots: Array
    visits: Array
    sizes: Array
    counts: Array


def _rows(visits: Dim, num_experts: int, capacity: int, align: int) -> Dim:
    kept = visits if capacity == INT32_MAX and num_experts else min_dim(visits, num_experts * capacity)
    return (kept + num_experts * (align - 1)) // align * align


def _route(
    experts: Array, *, first_expert: Array | None, num_experts: int, capacity: int, align: int
) -> Signature:
    visits = experts.shape[0] * experts.shape[1]
    sizes = {"expert": num_experts, "row": _rows(visits, num_experts, capacity, align)}
    if jax.export.is_symbolic_dim(visits) and not native.scratch_size("route", INT32_MAX, num_experts).least:
        visits = 1  # scratch only adds speed, so any number of visits can run without it
    return Signature(
        [("token", "choice"), *[()] * (first_expert is not None)],
        [(labels, np.int32) for labels in (("token", "choice"), ("row",), ("expert",), ("expert",))],
        {"capacity": capacity, "align": align},
        sizes,
        [Scratch("route", (visits, num_experts))],
    )


def _local(ids: Array, first: Array | None, num_experts: int) -> Array:
    """``ids - first`` without overflow, as int32, and ``num_experts`` where that is out of range."""
    first = jnp.zeros((), np.int32) if first is None else first
    word = np.uint64 if 8 in (ids.dtype.itemsize, first.dtype.itemsize) else np.uint32
    a, b = ids.astype(word), first.astype(word)
    borrows = (a < b).astype(np.int8) + (ids < 0).astype(np.int8) - (first < 0).astype(np.int8)
    return jnp.where((borrows == 0) & in_range(a - b, num_experts), (a - b).astype(np.int32), num_experts)


def _plain_route(
    experts: Array, *, first_expert: Array | None, num_experts: int, capacity: int, align: int
) -> list[Array]:
    local = _local(experts.ravel(), first_expert, num_experts)
    _, places, counts = GROUP_BY.plain(local, num_groups=num_experts)
    sizes = -(-jnp.minimum(counts, capacity) // align) * align

    def sum_before(values: Array) -> Array:
        """For each visit, over the experts before its own."""
        return jnp.cumulative_sum(values, dtype=np.int32, include_initial=True)[local]

    ranks = places - sum_before(counts)
    slots = jnp.where((local < num_experts) & (ranks < capacity), sum_before(sizes) + ranks, -1)
    # The dropped visits all go to one more row.
    visits = jnp.full_like(slots, -1, shape=_rows(slots.size, num_experts, capacity, align) + 1)
    visits = visits.at[slots].set(jnp.arange(slots.size, dtype=np.int32))[:-1]
    return [slots.reshape(experts.shape), visits, sizes, counts]


ROUTE = Op("gatherops_route_v1", "route", _route, _plain_route, optional=["first_expert"])
define_constant(ROUTE)


def as_int32(experts: Array, first_expert: Array | None, num_experts: int) -> tuple[Array, Array | None]:
    """Ids and a first expert that a kernel takes, and that choose the same experts."""
    if all(x.dtype == np.int32 for x in (experts, first_expert) if x is not None):
        return experts, first_expert
    return _local(experts, first_expert, num_experts), None


@functools.partial(
    jax.jit, static_argnums=0, static_argnames=("num_experts", "capacity", "align"), inline=True
)
def plan(run: Run, experts: Array, *, first_expert: Array | None, **params: Any) -> Routes:
    experts, first_expert = as_int32(experts, first_expert, params["num_experts"])
    return Routes(*run(ROUTE, experts, first_expert=first_expert, **params))


def _first_expert(check: Checks, value: Data, num_experts: int) -> Array | np.ndarray | None:
    first = check.integers("first_expert", value)
    check.shape(first.ndim == 0, "first_expert", first, "one integer")
    if (host := on_host(first)) is None:
        return jnp.asarray(first)
    # Within these bounds, ids that were saturated to 32 bits stay out of range.
    number = check.static_int("first_expert", host.item(), -INT32_MAX, INT32_MAX - num_experts)
    return np.array(number, np.int32) if number else None


@public
def route(
    run: Run,
    experts: Data,
    num_experts: int,
    *,
    capacity: int | None = None,
    align: int = 1,
    first_expert: Data = 0,
) -> Routes:
    """Plans where tokens go in a buffer that holds each expert's visits together, in their order.

    Args:
      experts: integers ``[N, k]``. Visit ``n * k + j`` goes to expert ``experts[n, j] - first_expert``, and
        is dropped if that lies outside ``[0, num_experts)``.
      num_experts: an integer that is not traced.
      capacity: how many visits an expert keeps; it drops the later ones. ``None`` keeps all.
      align: each expert's rows are padded to a multiple of it.
      first_expert: the id of this device's first expert. It may be traced.

    Returns:
      ``(slots, visits, sizes, counts)``, all int32: each visit's row ``[N, k]`` and each row's visit ``[R]``,
      or -1; and for each expert its rows with their padding, which ``lax.ragged_dot`` takes, and its visits
      before the capacity. With ``kept = min(N * k, num_experts * capacity)``, R is
      ``(kept + num_experts * (align - 1)) // align * align``.

    >>> routes = go.route([[1, 0], [1, -1]], 2, align=2)
    >>> print(routes.slots.tolist(), routes.visits, routes.sizes, routes.counts)
    [[2, 0], [3, -1]] [ 1 -1  0  2 -1 -1] [2 2] [1 2]
    """
    experts, options = checked_routing(Checks("route"), experts, num_experts, capacity, align, first_expert)
    return plan(run, experts, **options)


def checked_routing(
    check: Checks, experts: Data, num_experts: int, capacity: int | None, align: int, first_expert: Data
) -> tuple[Integers, dict[str, Any]]:
    """The arguments of ``plan``."""
    experts = check.integers("experts", experts)
    check.shape(experts.ndim == 2, "experts", experts, "[N, k]")
    visits = experts.shape[0] * experts.shape[1]
    check.shape(
        not isinstance(visits, int) or visits <= INT32_MAX, "experts", experts, "at most 2^31 - 1 visits"
    )
    num_experts = check.static_int("num_experts", num_experts, 0, INT32_MAX)
    capacity = INT32_MAX if capacity is None else min(check.static_int("capacity", capacity, 0), INT32_MAX)
    align = check.static_int("align", align, 1, INT32_MAX)
    if isinstance(rows := _rows(visits, num_experts, capacity, align), int) and rows > INT32_MAX:
        raise ValueError(check.message("align", f"is {align}, which makes {rows} rows", "at most 2^31 - 1"))
    first = _first_expert(check, first_expert, num_experts)
    options = {"first_expert": first, "num_experts": num_experts, "capacity": capacity, "align": align}
    return check.saturated("experts", experts), options
