"""Where the kernels beat XLA's scatter on a GPU.

XLA does one atomic operation for each update, so its time grows as more updates share a target. The borders
hold for evenly spread ids, on which XLA does best. There a sum of floats may take 1.3 times as long as XLA's,
and any other scatter no longer.
"""

from typing import NamedTuple

import numpy as np

from jax_gatherops._src.accelerate.kernels.reductions import Reduction
from jax_gatherops._src.accelerate.rules.fusion import follows_a_long_sum, is_stored
from jax_gatherops._src.accelerate.rules.scatter_layout import ScatterLayout
from jax_gatherops._src.accelerate.terms import Term

_NARROW = 4  # the widest slices that the kernels take a column at a time


def adds_in_limbs(layout: ScatterLayout, dtype: np.dtype) -> bool:
    """Whether SCATTER_REDUCE adds these floats, with 136 bytes or more for each result.

    Otherwise the gradient of ``gather_idx`` does, which orders the ids.
    """
    is_narrow = dtype.itemsize <= 4 and layout.width <= _NARROW
    return is_narrow and layout.count >= max(16 * layout.limit, 8192) and layout.limit <= 2**24


class ScatterBorders(NamedTuple):
    layout: ScatterLayout
    reduction: Reduction
    dtype: np.dtype
    ids: Term
    updates: Term | None  # None where the kernel only counts the ids

    def pay(self, is_fresh: bool) -> bool:
        """``is_fresh`` says whether the scatter starts from the neutral element."""
        layout, adds_floats = self.layout, self.reduction.adds_floats(self.dtype)
        if adds_floats and self.dtype.itemsize == 2:  # XLA's sums of these stop growing, and can take seconds
            return True
        # XLA changes a start value in place, where we pass over all of it.
        if layout.count < 1024 or not (is_fresh or layout.count >= 4 * layout.limit):
            return False
        if self.updates is None:
            return self._replace(reduction=Reduction.SUM, dtype=np.dtype(np.int32))._bins_pay(1)
        if adds_floats and adds_in_limbs(layout, self.dtype):
            return self._limbs_pay(self.updates)
        if adds_floats or layout.width > _NARROW:
            return self._ordering_pays(self.updates)
        return self._bins_pay(layout.width)

    @property
    def _is_float32_max(self) -> bool:
        """XLA reads the target first, and skips the updates that would not change it."""
        return self.reduction is Reduction.MAX and self.dtype == np.float32

    @property
    def _are_stored(self) -> bool:
        return is_stored(self.ids) and (self.updates is None or is_stored(self.updates))

    def _bins_pay(self, width: int) -> bool:
        """For narrow slices, other than sums of floats."""
        count, limit, total = self.layout.count, self.layout.limit, self.layout.total
        is_crowded = count >= 64 * limit
        # For these XLA has no atomic instruction, and retries until no other thread interferes.
        if self.dtype.itemsize < 4 or (self.dtype.kind == "f" and not self._is_float32_max):
            return (is_crowded and total >= 2**14) or (width == 1 and count >= limit and total >= 2**20)
        if limit <= 4096 and ((is_crowded and total >= 2**16) or (count >= 4 * limit and total >= 2**20)):
            return True
        fits_shared_memory = limit * self.dtype.itemsize <= 128 << 10
        if is_crowded and fits_shared_memory and total >= 2**16:
            return self._are_stored or not self._is_float32_max
        if width > 1 or self.reduction is not Reduction.SUM:
            return False
        if self.ids.op == "cumsum":  # they rise, as in nonzero and repeat
            return total >= 2**16 and (count >= limit or limit >= 2**23)
        return count >= 2**22 and self._are_stored  # level with XLA on even ids

    def _limbs_pay(self, updates: Term) -> bool:
        count, limit, width = self.layout.count, self.layout.limit, self.layout.width
        if limit * width <= 1024:  # shared memory holds them
            return self.layout.total >= 2**17 and count >= 128 * limit * width
        if count < 2**21 or width > 1:
            return limit <= 1024 and count >= 1024 * limit
        # XLA fuses a sum over rows into its scatter, where a single thread then reads each row.
        return count >= (32 if self._are_stored else 64) * limit or follows_a_long_sum(updates)

    def _ordering_pays(self, updates: Term) -> bool:
        """For the kernels that order the ids first, and then read each slice once."""
        count, limit, width = self.layout.count, self.layout.limit, self.layout.width
        size = self.layout.total * width if width >= 64 and is_stored(updates) else 0
        if self._is_float32_max:
            return size >= 2**23 and 2048 <= limit <= count // 2
        if limit <= (1024 if width == 1 else min(64, 2048 // width)) and count >= max(1024 * limit, 2**18):
            return True
        if self.reduction.adds_floats(self.dtype):
            return size >= 2**25
        return size >= 2**23 and limit <= count // 2
