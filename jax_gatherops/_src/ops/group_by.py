"""group_by."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.arguments import Checks, Data
from jax_gatherops._src.core.derivatives import define_constant
from jax_gatherops._src.core.integers import INT32_MAX, clamp, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, exportable, public
from jax_gatherops._src.core.signature import Scratch, Signature
from jax_gatherops._src.shared.order import stable_order


@exportable
class Groups(NamedTuple):
    order: Array
    inverse: Array
    sizes: Array


def _group_by(ids: Array, *, num_groups: int) -> Signature:
    rows = range(ids.ndim - 1)
    results = [((*rows, label), np.int32) for label in ("last", "last", "group")]
    scratch = Scratch("group_by", (ids.shape[-1], num_groups))
    return Signature([(*rows, "last")], results, {}, {"group": num_groups}, [scratch])


def _plain_group_by(ids: Array, *, num_groups: int) -> list[Array]:
    groups = jnp.where(in_range(ids, num_groups), clamp(ids, num_groups), num_groups)
    order = stable_order(ids.ndim - 1, groups)
    rows = groups.reshape(math.prod(ids.shape[:-1]), ids.shape[-1])
    sizes = jax.vmap(lambda row: jnp.zeros_like(row, shape=num_groups + 1).at[row].add(1)[:-1])(rows)
    return [order, stable_order(ids.ndim - 1, order), sizes.reshape(*ids.shape[:-1], num_groups)]


GROUP_BY = Op("gatherops_group_by_v1", "group_by", _group_by, _plain_group_by)
define_constant(GROUP_BY)


@functools.partial(jax.jit, static_argnums=(0, 2), inline=True)
def _compute(run: Run, ids: Array, num_groups: int) -> Groups:
    return Groups(*run(GROUP_BY, ids, num_groups=num_groups))


@public
def group_by(run: Run, ids: Data, num_groups: int) -> Groups:
    """Brings equal ids together along the last axis, as routing to experts needs.

    Args:
      ids: integers ``[..., N]``. Those outside ``[0, num_groups)`` are padding: they come last, in input
        order, and are not counted.
      num_groups: an integer that is not traced.

    Returns:
      ``(order, inverse, sizes)``, all int32: the stable argsort ``[..., N]``, its inverse permutation, and
      the count of each id ``[..., num_groups]``.

    >>> order, inverse, sizes = go.group_by([2, 0, -1, 2], 3)
    >>> print(order, inverse, sizes)
    [1 0 3 2] [1 0 3 2] [1 0 2]
    """
    check = Checks("group_by")
    ids = check.integers("ids", ids)
    check.shape(ids.ndim >= 1, "ids", ids, "[..., N]")
    check.indexable("ids", ids.shape[-1])
    return _compute(
        run, check.saturated("ids", ids), check.static_int("num_groups", num_groups, 0, INT32_MAX)
    )
