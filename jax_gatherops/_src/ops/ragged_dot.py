"""ragged_dot."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.arguments import Checks, Data
from jax_gatherops._src.core.integers import INT32_MAX
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.shared.grouped import DOT


@functools.partial(jax.jit, static_argnums=0, inline=True)
def multiply(run: Run, x: Array, matrices: Array, sizes: Array) -> Array:
    """For checked arguments."""
    dtype = jnp.result_type(x, matrices)
    if sizes.dtype != np.int32:
        sizes = jnp.clip(sizes, 0, min(INT32_MAX, np.iinfo(sizes.dtype).max)).astype(np.int32)
    # The loop is traced only when the program is lowered, and JAX's setting may be another by then.
    precision = jax.config.jax_default_matmul_precision or "default"
    operands = (a if a.dtype == dtype else a.astype(dtype) for a in (x, matrices))
    return DOT.bind(*operands, sizes, transposed=False, precision=precision, loops=run is Op.plain)[0]


@public
def ragged_dot(run: Run, x: Data, matrices: Data, sizes: Data) -> Array:
    """``lax.ragged_dot``: multiplies the next ``sizes[e]`` rows of ``x`` by ``matrices[e]``.

    Its work and memory follow the rows, however many groups there are. Sums are in at least float32 and in a
    fixed order. Rows of no group give zeros, and a NaN never leaves its group.

    Args:
      x: floats ``[R, D]``.
      matrices: floats ``[E, D, H]``.
      sizes: integers ``[E]``, which may be traced. A negative one counts as 0, and a group that passes R is
        cut off there.

    Returns:
      ``[R, H]``, in the dtype to which ``x`` and ``matrices`` promote.

    >>> print(go.ragged_dot([[1.0], [2.0], [3.0], [4.0]], [[[10.0]], [[-1.0]]], [2, 1]).tolist())
    [[10.0], [20.0], [-3.0], [0.0]]
    """
    check = Checks("ragged_dot")
    x, matrices, sizes = (
        check.floats("x", x),
        check.floats("matrices", matrices),
        check.integers("sizes", sizes),
    )
    check.shape(x.ndim == 2, "x", x, "[R, D]")
    fits = matrices.ndim == 3 and matrices.shape[1] == x.shape[1]
    check.shape(fits, "matrices", matrices, f"[E, D, H], D = {x.shape[1]} as in x")
    check.shape(
        sizes.shape == matrices.shape[:1], "sizes", sizes, f"[E], E = {matrices.shape[0]} as in matrices"
    )
    for name, array in ("x", x), ("matrices", matrices):
        for size in array.shape:
            check.indexable(name, size)
    return multiply(run, x, matrices, check.saturated("sizes", sizes))
