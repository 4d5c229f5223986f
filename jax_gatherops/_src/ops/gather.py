"""gather_idx."""

import functools
from typing import Any

import jax
from jax import Array

from jax_gatherops._src.core.arguments import Checks, Data, through_keys
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.shared.gather import GATHER


@functools.partial(jax.jit, static_argnums=(0, 3, 4), inline=True)
def _compute(run: Run, x: Array, ids: Array, clip: bool, fill: bytes) -> Array:
    return through_keys(lambda x: run(GATHER, x, ids, axis=1, clip=clip, fill=fill, unique=False)[0], x)


@public
def gather_idx(run: Run, x: Data, ids: Data, *, mode: str | None = None, fill_value: Any = 0) -> Array:
    """Picks rows from each entry of a batch: ``out[b] = x[b, ids[b]]``.

    Args:
      x: ``[B, S, ...]``.
      ids: integers ``[B]``, or ``[B, M]`` for ``out[b, m] = x[b, ids[b, m]]``. An id of -1 picks row 0,
        unless ``mode="fill"``.
      mode: for ids out of range. ``None`` raises ``IndexError`` on concrete ids and clamps traced ones;
        ``"clip"`` clamps; ``"fill"`` gives ``fill_value``; ``"raise"`` checks traced ids through checkify.
      fill_value: a number that is not traced. Only ``mode="fill"`` uses it; the others warn unless it is 0.

    Returns:
      ``[B, ...]`` or ``[B, M, ...]``.

    >>> go.gather_idx([[10, 11, 12], [20, 21, 22]], [2, 0])
    Array([12, 20], dtype=int32)
    """
    check = Checks("gather_idx")
    x, ids = check.copyable("x", x), check.integers("ids", ids)
    check.shape(x.ndim >= 2, "x", x, "[B, S, ...]")
    check.shape(
        ids.ndim in (1, 2) and ids.shape[0] == x.shape[0], "ids", ids, f"[B] or [B, M], B = {x.shape[0]}"
    )
    ids = check.picks(ids, x.shape[1], mode, lowest=-1)
    fill = check.fill(fill_value, x, mode)
    return _compute(run, x, ids, mode != "fill", fill)
