"""What the oracles share: moving elements in pure ``jnp`` without changing a bit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core.primitives import convert_element_type_p

from jax_gatherops._src.core.integers import clamp, in_range
from jax_gatherops._src.core.signature import Dim


def _as_bits(x: Array) -> Array:
    is_narrow_float = jnp.issubdtype(x.dtype, jnp.floating) and jnp.finfo(x.dtype).bits in (8, 16)
    return lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}") if is_narrow_float else x


def widened(x: Array) -> Array:
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


def with_weak_type(x: Array, weak: bool) -> Array:
    if jax.typeof(x).weak_type == weak:
        return x
    return convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=weak, sharding=None)


def scalar(element: bytes, dtype: Any) -> np.ndarray:
    return np.frombuffer(element, dtype)[0] if element else np.zeros((), dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def move(pick: Callable[..., Array], fill: bytes, data: Sequence[Array], where: Any) -> Array:
    """``pick(data, where, fill)`` that keeps bits. XLA moves narrow floats as float32, which does not."""
    bits = [_as_bits(x) for x in data]
    moved = pick(bits, where, scalar(fill, bits[0].dtype))
    return moved if moved.dtype == data[0].dtype else lax.bitcast_convert_type(moved, data[0].dtype)


@move.defjvp
def _move_jvp(pick: Callable[..., Array], fill: bytes, primals: Any, tangents: Any) -> tuple[Array, Any]:
    result = move(pick, fill, *primals)
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return result, np.zeros(result.shape, jax.dtypes.float0)
    wide = [widened(t) for t in tangents[0]]
    return result, pick(wide, primals[1], scalar(b"", wide[0].dtype)).astype(result.dtype)


def trailing(x: Array, rank: int) -> Array:
    return lax.expand_dims(x, range(x.ndim, rank))


def filled(x: Array, valid: Array | None, filler: np.ndarray) -> Array:
    if valid is None:
        return x
    if x.dtype != np.uint16:
        return jnp.where(trailing(valid, x.ndim), x, filler)
    # On CPU, jaxlib before 0.12 turns any select of bfloat16 bits that it can see back into one of floats,
    # which flushes subnormals. It cannot see through a table.
    mask = jnp.asarray(np.arange(0, -64, -1).astype(np.uint16))[trailing(valid, x.ndim).astype(np.uint8)]
    return x & mask | filler & ~mask


def take(x: Array, positions: Array, axis: int, valid: Array | None = None, fill: bytes = b"") -> Array:
    """``take_along_axis``, where the positions and their validity may lack trailing dimensions."""

    def pick(data: Sequence[Array], where: tuple[Array, Array | None], filler: np.ndarray) -> Array:
        (x,), (positions, valid) = data, where
        if 0 in x.shape or 0 in positions.shape:
            return jnp.full_like(x, filler, shape=resized(x, axis, 1, positions.shape[axis]))
        taken = jnp.take_along_axis(x, trailing(positions, x.ndim), axis, mode="promise_in_bounds")
        return filled(taken, valid, filler)

    return move(pick, fill, [x], (positions, valid))


def picks(ids: Array, limit: Dim, clip: bool) -> tuple[Array, Array | None]:
    return clamp(ids, 0 if limit == 0 else limit - 1), None if clip else in_range(ids, limit)


def transposed(
    copy: Callable[..., Sequence[Array]], cotangent: Array, *shapes: tuple[Dim, ...]
) -> list[Array]:
    zeros = [jnp.zeros_like(cotangent, shape=shape) for shape in shapes]
    return list(jax.vjp(lambda *data: copy(*data)[0], *zeros)[1](cotangent))


def resized(x: Array, axis: int, count: int, *sizes: Dim) -> tuple[Dim, ...]:
    """The shape of ``x``, with ``count`` dimensions at ``axis`` replaced."""
    return (*x.shape[:axis], *sizes, *x.shape[axis + count :])
