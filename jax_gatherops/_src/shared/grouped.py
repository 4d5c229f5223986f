"""The two grouped matmuls. The derivatives of each are made of both, so those of any order work."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core import native, platforms
from jax_gatherops._src.core.derivatives import define_linear
from jax_gatherops._src.core.integers import is_wide
from jax_gatherops._src.core.primitive import Composite, Op
from jax_gatherops._src.core.signature import Scratch, Signature
from jax_gatherops._src.shared.grouped_batches import dot_in_a_batch, outer_in_a_batch, suits_a_batch
from jax_gatherops._src.shared.grouped_loops import dot_in_blocks, group_ends, outer_in_blocks

_SCRATCH = [Scratch("ragged_dot", ())]


def has_kernel(platform: str, dtype: Any) -> bool:
    """The kernels are for the tensor cores of sm_80 and later, and for 16-bit floats."""
    if platform != "cuda" or dtype not in (jnp.float16, jnp.bfloat16) or not platforms.has_kernels(platform):
        return False
    # A GPU runs the newest code that was built for it or an earlier one.
    oldest = min(
        (round(100 * float(gpu.compute_capability)) for gpu in platforms.local_gpus()), default=math.inf
    )
    return any(800 <= built <= oldest for built in native.MODULES["cuda"].build()[2])


class _Grouped(Op):
    """Its oracle is a loop whose length is traced, which JAX cannot differentiate.

    So the reference binds the primitive too, and the parameter ``loops`` keeps it off the kernels.
    """

    def __init__(self, target: str, signature: Any, in_blocks: Any, in_a_batch: Any):
        def oracle(way: Any) -> Any:
            return lambda *operands, loops, **params: [way(*operands, **params)]

        super().__init__(target, "ragged_dot", signature, oracle(in_blocks))
        self._looped = Composite(target, "ragged_dot", signature, oracle(in_blocks))
        self._batched = Composite(target, "ragged_dot", signature, oracle(in_a_batch))

    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        (x, _, sizes), (result,), is_fast = ctx.avals_in, ctx.avals_out, not params["loops"]
        matrix_size = math.prod(result.shape[:vmap_rank]) * x.shape[-1] * result.shape[-1]
        if is_fast and has_kernel(platform, result.dtype):
            lower = super()._lower
        elif is_fast and platform == "cuda" and suits_a_batch(x.shape[-2], sizes.shape[-1], matrix_size):
            lower = self._batched._lower
        else:
            lower = self._looped._lower
        return lower(platform, ctx, *values, vmap_rank=vmap_rank, **params)


def _dot(x: Array, matrices: Array, sizes: Array, *, transposed: bool, **_: Any) -> Signature:
    of_matrix = ("column", "term") if transposed else ("term", "column")
    operands = [("row", "term"), ("group", *of_matrix), ("group",)]
    return Signature(operands, [(("row", "column"), x.dtype)], {"transposed": transposed}, scratch=_SCRATCH)


def _outer(a: Array, b: Array, sizes: Array, **_: Any) -> Signature:
    operands = [("row", "term"), ("row", "column"), ("group",)]
    return Signature(operands, [(("group", "term", "column"), a.dtype)], scratch=_SCRATCH)


#: For ``x`` ``[R, D]``, ``matrices`` ``[E, D, H]`` (``[E, H, D]`` if ``transposed``) and int32 ``sizes``.
DOT = _Grouped("gatherops_ragged_dot_v1", _dot, dot_in_blocks, dot_in_a_batch)
#: For ``a`` ``[R, D]`` and ``b`` ``[R, H]``, each group's ``a.T @ b``: the gradient of the matrices.
OUTER = _Grouped("gatherops_ragged_outer_v1", _outer, outer_in_blocks, outer_in_a_batch)


def _rows_gradient(
    cotangent: Array, x: Any, matrices: Array, sizes: Array, *, transposed: bool, **params: Any
) -> Array:
    return DOT.bind(cotangent, matrices, sizes, transposed=not transposed, **params)[0]


def _matrices_gradient(
    cotangent: Array, x: Array, matrices: Any, sizes: Array, *, transposed: bool, **params: Any
) -> Array:
    a, b = (cotangent, x) if transposed else (x, cotangent)
    batch = cotangent.shape[: params["vmap_rank"]]
    is_shared = math.prod(batch) != 1 and all(n == 1 for n in matrices.shape[: len(batch)])
    mesh = jax.typeof(cotangent).sharding.mesh
    is_local = not (mesh.explicit_axes or mesh.auto_axes)
    if is_shared and is_local and cotangent.size != 0 and not is_wide(math.prod(cotangent.shape[:-1])):
        a, b, sizes = _as_one_example(a, b, sizes, batch)
    return OUTER.bind(a, b, sizes, **params)[0]


def _as_one_example(a: Array, b: Array, sizes: Array, batch: tuple[int, ...]) -> list[Array]:
    """Joins each group's rows from all examples of a vmap, so that shared matrices get one gradient."""
    rows, groups = a.shape[-2], sizes.shape[-1]
    a, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, x.shape[-1]) for x in (a, b))
    sizes = jnp.broadcast_to(sizes, (*batch, groups)).reshape(math.prod(batch), groups)
    ends = jax.vmap(lambda sizes: group_ends(sizes, rows))(sizes)
    owners = jax.vmap(lambda ends: jnp.searchsorted(ends, jnp.arange(rows, dtype=np.int32), "right"))(ends)
    order = jnp.argsort(owners.ravel())
    joined = jnp.diff(ends.sum(0, np.int32), prepend=np.int32(0))
    return [x.reshape((1,) * len(batch) + x.shape) for x in (a[order], b[order], joined)]


define_linear(DOT, _rows_gradient, _matrices_gradient)
define_linear(
    OUTER,
    lambda cotangent, a, b, sizes, **params: DOT.bind(b, cotangent, sizes, transposed=True, **params)[0],
    lambda cotangent, a, b, sizes, **params: DOT.bind(a, cotangent, sizes, transposed=False, **params)[0],
)
