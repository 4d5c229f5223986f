"""The grouped matmuls as loops over blocks of rows, on XLA's own matmul. Their work follows the rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim

from jax_gatherops._src.core.integers import saturating_cumsum
from jax_gatherops._src.core.moves import widened
from jax_gatherops._src.core.signature import Dim


def group_ends(sizes: Array, rows: Dim) -> Array:
    """The row behind each group. No sum overflows, since each stops at the last row."""
    return saturating_cumsum(sizes, rows).astype(np.int32)


def block_rows(rows: Dim, groups: Dim) -> Dim:
    """About a mean group. Smaller blocks read its matrix more often, and larger ones are mostly padding."""
    is_known = not any(map(jax.export.is_symbolic_dim, (rows, groups)))
    mean = rows // groups if is_known else 128
    return min_dim(rows, min(max(8, 1 << max(mean.bit_length() - 1, 0)), 1024))


class Blocks:
    """Cuts each group into blocks of ``height`` rows, and numbers those in order."""

    def __init__(self, sizes: Array, rows: Dim):
        self.height, self.ends = block_rows(rows, sizes.shape[0]), group_ends(sizes, rows)
        self.begins = jnp.concatenate([jnp.zeros_like(self.ends[:1]), self.ends[:-1]])
        counts = -((self.begins - self.ends) // self.height)
        self._through = jnp.cumsum(counts, dtype=np.int32)
        #: The number of each group's first block, and how many blocks there are.
        self.firsts, self.count = self._through - counts, self._through[-1]

    def find(self, number: Array) -> tuple[Array, Array]:
        """A block's group, and its first row."""
        group = jnp.sum(self._through <= number, dtype=np.int32)
        return group, self.begins[group] + (number - self.firsts[group]) * self.height


def _over_blocks(sizes: Array, rows: Dim, step: Callable[..., Any], state: Any) -> Any:
    """Runs ``state = step(state, group, is_first, take, put)`` on each block of each group.

    ``take(array)`` gives the block's rows, with zeros for those of other groups. ``put(array, block)``
    replaces the group's rows alone.
    """
    blocks = Blocks(sizes, rows)
    height, count = blocks.height, blocks.count

    def body(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        number, state = carry
        group, begin = blocks.find(number)
        start = jnp.minimum(begin, rows - height)
        positions = start + lax.broadcasted_iota(np.int32, (height, 1), 0)
        is_own = (positions >= begin) & (positions < blocks.ends[group])

        def take(array: Array) -> Array:
            return jnp.where(is_own, lax.dynamic_slice_in_dim(array, start, height), 0)

        def put(array: Array, block: Array) -> Array:
            block = jnp.where(is_own, block, lax.dynamic_slice_in_dim(array, start, height))
            return lax.dynamic_update_slice_in_dim(array, block, start, 0)

        return number + 1, step(state, group, number == blocks.firsts[group], take, put)

    return lax.while_loop(lambda carry: carry[0] < count, body, (jnp.zeros_like(count), state))[1]


def product(a: Array, b: Array, axes: tuple[int, int], precision: Any) -> Array:
    def dot(a: Array, b: Array) -> Array:
        sums = np.float64 if a.dtype.itemsize == 8 else np.float32
        return lax.dot_general(a, b, ((axes[:1], axes[1:]), ((), ())), precision, sums)

    # XLA's CPU backend lacks some products of 16-bit floats with float32 sums.
    return lax.platform_dependent(a, b, cpu=lambda a, b: dot(widened(a), widened(b)), default=dot)


def dot_in_blocks(x: Array, matrices: Array, sizes: Array, transposed: bool, precision: Any) -> Array:
    out = jnp.zeros_like(x, shape=(x.shape[0], matrices.shape[1 if transposed else 2]))
    if 0 in (*x.shape, *matrices.shape):
        return out

    def step(out: Array, group: Array, is_first: Array, take: Any, put: Any) -> Array:
        return put(out, product(take(x), matrices[group], (1, int(transposed)), precision).astype(x.dtype))

    return _over_blocks(sizes, x.shape[0], step, out)


def outer_in_blocks(a: Array, b: Array, sizes: Array, precision: Any) -> Array:
    out = jnp.zeros_like(a, shape=(sizes.shape[0], a.shape[1], b.shape[1]))
    if 0 in (a.shape[0], *out.shape):
        return out

    def step(state: tuple[Array, Array], group: Array, is_first: Array, take: Any, put: Any) -> Any:
        out, total = state
        total = jnp.where(is_first, 0, total) + product(take(a), take(b), (0, 0), precision)
        return lax.dynamic_update_index_in_dim(out, total.astype(a.dtype), group, 0), total

    total = jnp.zeros_like(a, np.float64 if a.dtype.itemsize == 8 else np.float32, out.shape[1:])
    return _over_blocks(sizes, a.shape[0], step, (out, total))[0]
