"""Which of JAX's sorts stay with XLA: those that the kernels do not take, or would run slower."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from jax_gatherops._src.core import platforms
from jax_gatherops._src.core.arguments import is_sortable
from jax_gatherops._src.core.integers import INT32_MAX


def reason_to_leave(platform: str, avals: Sequence[ShapedArray], params: dict[str, Any]) -> str | None:
    """For the operands and parameters of a stand-in. ``None`` if the kernels take it."""
    x, keys = avals[0], avals[: params.get("num_keys", 1)]
    axis = params["axis"] if "k" in params else params["dimension"]
    if not platforms.has_kernels(platform):
        return "this build has no kernels for the device"
    for key in keys:
        if not is_sortable(key):
            return f"the kernels take no {key.dtype} keys"
    if any(jax.dtypes.issubdtype(a.dtype, jax.dtypes.extended) for a in avals):
        return "an operand holds PRNG keys"
    if any(a.sharding.spec.unreduced or a.manual_axis_type.unreduced for a in avals):
        return "an operand is unreduced"
    if x.sharding.spec[axis]:
        return "the sorted axis is sharded"
    if any(map(jax.export.is_symbolic_dim, (x.shape[axis], params.get("k", 0)))):
        return "its length is symbolic"
    if x.shape[axis] > INT32_MAX:
        return "the sorted axis is too long"
    has_own_kernel = (
        x.dtype in (jnp.float32, jnp.bfloat16) and params.get("k", 17) <= 16 and x.shape[axis] >= 1024
    )
    if platform == "cuda" and has_own_kernel:
        return "XLA has a kernel for this k, with an order of NaNs and zeros that is its own"
    size = math.prod(1 if jax.export.is_symbolic_dim(n) else n for n in x.shape)
    pays = _top_k_pays if "k" in params else _sort_pays
    is_faster = size > 0 and x.shape[axis] > 1 and pays(platform, size, x.shape[axis], avals, **params)
    return None if is_faster else "XLA is as fast at this size"


# The sizes below were measured on an H100 and on x86-64. `python -m bench sweep_accelerate` checks them.


def _sort_pays(
    platform: str,
    size: int,
    length: int,
    avals: Sequence[ShapedArray],
    *,
    num_keys: int,
    hints: Any,
    **_: Any,
) -> bool:
    if platform == "cpu":
        return size >= 256
    if num_keys > 1:  # XLA compares all keys in one launch, where we take up to three for each
        return length >= 1024 or (length > 2 and size >= 2**19)
    # For one row of integer keys XLA calls CUB, which moves a payload along. Our gather leaves the cache.
    has_one_payload = len(avals) == 2 and 1 not in hints.positions + hints.unused
    return not (has_one_payload and avals[0].dtype.kind in "biu" and size == length > 2**21)


def _top_k_pays(platform: str, size: int, length: int, avals: Any, *, k: int, **params: Any) -> bool:
    if platform == "cpu":
        return k > 0 and size >= 8192
    # XLA selects, and does not sort, where ties need no order. Before `is_stable` it did so up to k = 16.
    selects = k == 1 or not params.get("is_stable", k > 16)
    return k > 0 and (length > 2 or k == 2) and (size >= 2**15 or not selects)


def gather_pays(platform: str, x: ShapedArray, axis: int) -> bool:
    """Whether a payload should follow its keys on our kernel, which holds each row in shared memory."""
    if platform != "cuda" or axis != x.ndim - 1 or any(map(jax.export.is_symbolic_dim, x.shape)):
        return False
    length, width = x.shape[axis], x.dtype.itemsize
    return width in (4, 8) and 4096 <= length <= (128 << 10) // width and x.size >= 128 * length
