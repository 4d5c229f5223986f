"""The grouped matmuls as one batch of XLA's own, with a matrix for each block of rows.

On a GPU, every turn of a loop waits for the host. Small matrices are quicker to copy.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.signature import Dim
from jax_gatherops._src.shared.gather import scatter_add
from jax_gatherops._src.shared.grouped_loops import Blocks, block_rows, product

_MAX_COPIED = 2**26  # elements of the blocks' matrices


def _most_blocks(rows: int, groups: int) -> int:
    return rows // block_rows(rows, groups) + min(rows, groups)


def suits_a_batch(rows: Dim, groups: Dim, matrix_size: Dim) -> bool:
    if any(map(jax.export.is_symbolic_dim, (rows, groups, matrix_size))) or 0 in (rows, groups, matrix_size):
        return False
    return _most_blocks(rows, groups) * matrix_size <= _MAX_COPIED and rows <= _MAX_COPIED


def _in_blocks(blocks: Blocks, *arrays: Array) -> list[Array]:
    """Each block's group, and its rows of each array, padded with zeros. Spare blocks are of no group."""
    rows, groups = len(arrays[0]), len(blocks.ends)
    group, begin = jax.vmap(blocks.find)(jnp.arange(_most_blocks(rows, groups), dtype=np.int32))
    positions = begin[:, None] + jnp.arange(blocks.height, dtype=np.int32)[None]
    is_own = (group < groups)[:, None] & (positions < blocks.ends[group][:, None])
    return [group, *(jnp.where(is_own[..., None], x[positions], 0) for x in arrays)]


def dot_in_a_batch(x: Array, matrices: Array, sizes: Array, transposed: bool, precision: Any) -> Array:
    blocks = Blocks(sizes, len(x))
    group, rows = _in_blocks(blocks, x)
    products = jax.vmap(lambda a, b: product(a, b, (1, int(transposed)), precision))(rows, matrices[group])
    positions = jnp.arange(len(x), dtype=np.int32)
    owners = jnp.searchsorted(blocks.ends, positions, "right", method="scan_unrolled")
    places = blocks.firsts[owners] * blocks.height + positions - blocks.begins[owners]
    results = products.reshape(-1, products.shape[-1])[places].astype(x.dtype)
    return jnp.where((owners < len(sizes))[:, None], results, 0)


def outer_in_a_batch(a: Array, b: Array, sizes: Array, precision: Any) -> Array:
    group, *rows = _in_blocks(Blocks(sizes, len(a)), a, b)
    products = jax.vmap(lambda a, b: product(a, b, (0, 0), precision))(*rows)
    shape = (len(sizes), *products.shape[1:])
    return scatter_add(products, group, shape, vmap_rank=0, axis=0, clip=False).astype(a.dtype)
