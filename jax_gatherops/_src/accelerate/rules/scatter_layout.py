"""Brings any of XLA's scatters into one form: a list of ids, each of which picks a row of a table."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jax_gatherops._src.core.integers import clamp, in_range


class ScatterLayout:
    """A table ``[*batch, limit, width]``, ids ``[*batch, count]`` and updates ``[*batch, count, width]``.

    Each dimension of the operand is of one of three kinds:

    - A *picked* one is indexed, or is covered only in part by an update's window. Together they are
      ``limit``. Each position of a window along them gets an id of its own.
    - A *batch* dimension is one of the scatter's own, or one that windows cover and that comes before all
      picked ones, as ``vmap`` makes it when the ids are shared. The ids have size 1 along the latter.
    - The others make up ``width``.
    """

    def __init__(
        self,
        operand: ShapedArray,
        ids: ShapedArray,
        updates: ShapedArray,
        numbers: lax.ScatterDimensionNumbers,
    ):
        self._shape, self._indexed = operand.shape, numbers.scatter_dims_to_operand_dims
        without_window = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
        # These map dimensions of the operand to those of the updates, and to those of the ids.
        windows = dict(zip(_others(operand.ndim, without_window), numbers.update_window_dims))
        batching = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims))
        self._windows = [updates.shape[windows[d]] if d in windows else 1 for d in range(operand.ndim)]

        whole = [d for d in windows if d not in self._indexed and self._windows[d] == self._shape[d]]
        self._picked = _others(operand.ndim, [*whole, *batching])
        first_picked = min(self._picked, default=0)
        batch = sorted([*batching, *(d for d in whole if d < first_picked)])
        slices = _others(operand.ndim, [*batch, *self._picked])
        self._table_order = [*batch, *self._picked, *slices]

        # The updates' dimension for each of the ids'.
        of_ids = _others(updates.ndim, numbers.update_window_dims)
        listed = _others(ids.ndim - 1, list(batching.values()))
        self._id_order = [*(batching[d] for d in batch if d in batching), *listed, ids.ndim - 1]
        self._shared = [i for i, d in enumerate(batch) if d not in batching]
        #: The dimensions of the updates that make up ``count``.
        self.counted = [*(of_ids[d] for d in listed), *(windows[d] for d in self._picked if d in windows)]
        front = [of_ids[batching[d]] if d in batching else windows[d] for d in batch]
        self._update_order = [*front, *self.counted, *(windows[d] for d in slices)]

        self.batch = tuple(self._shape[d] for d in batch)
        self.count = math.prod(updates.shape[d] for d in self.counted)
        #: The number of ids in the whole batch.
        self.total = math.prod(self.batch) * self.count
        self.limit = math.prod(self._shape[d] for d in self._picked)
        self.width = math.prod(self._shape[d] for d in slices)
        #: Whether the int32 ids are the table's rows already, so that ``flat_ids`` is not needed.
        self.has_plain_ids = (
            ids.dtype == np.int32
            and 1 == len(self._indexed) == len(self._picked) == self._windows[self._picked[0]]
        )
        orders = (self._table_order, self._id_order, self._update_order)
        #: Whether an explicit mesh shards a dimension that is not the batch's.
        self.is_sharded = any(
            x.sharding.spec.partitions[d]
            for x, order, rank in zip(
                (operand, ids, updates), orders, (len(batch), len(batching), len(batch))
            )
            for d in order[rank:]
        )

    def ids(self, ids: Array) -> Array:
        """``[*batch, listed, index]``, with an index for each indexed dimension."""
        ids = lax.expand_dims(lax.transpose(ids, self._id_order), self._shared)
        return _merged(ids, len(self.batch), ids.ndim - 1)

    def flat_ids(self, ids: Array, clip: bool) -> Array:
        """From what ``ids`` gave to int32 rows of the table, with -1 for a window that is out of range."""
        rows = jnp.zeros_like(ids.sum(-1), np.int32)
        valid, offsets, stride = jnp.ones_like(rows, bool), np.zeros(1, np.int32), self.limit
        for d in self._picked:
            stride //= self._shape[d]
            offsets = np.add.outer(offsets, np.arange(self._windows[d], dtype=np.int32) * stride).ravel()
            if d in self._indexed:
                index, last = ids[..., self._indexed.index(d)], self._shape[d] - self._windows[d]
                rows += clamp(index, last) * np.int32(stride)
                valid &= clip or in_range(index, last + 1)
        rows = rows[..., None] + lax.expand_dims(offsets, range(rows.ndim))
        return _merged(jnp.where(valid[..., None], rows, np.int32(-1)), len(self.batch), rows.ndim)

    def updates(self, updates: Array) -> Array:
        rank = len(self.batch)
        updates = _merged(lax.transpose(updates, self._update_order), rank, rank + len(self.counted))
        return _merged(updates, rank + 1, updates.ndim)

    def table(self, operand: Array) -> Array:
        rank = len(self.batch)
        table = _merged(lax.transpose(operand, self._table_order), rank, rank + len(self._picked))
        return _merged(table, rank + 1, table.ndim)

    def restore(self, table: Array) -> Array:
        """To the operand's shape."""
        table = table.reshape([self._shape[d] for d in self._table_order])
        return lax.transpose(table, np.argsort(self._table_order).tolist())


def _others(rank: int, dimensions: Sequence[int]) -> list[int]:
    return [d for d in range(rank) if d not in dimensions]


def _merged(x: Array, start: int, stop: int) -> Array:
    """With one dimension in the place of these, even if they are none."""
    return lax.expand_dims(x, [start]) if start == stop else lax.collapse(x, start, stop)
