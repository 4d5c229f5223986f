"""The sum of gathered rows behind accelerate, called directly so that no border keeps a size from it."""

import jax.numpy as jnp
import numpy as np
import samples
from calls import Work, some_ids, summands

from cases.reductions import patterned_ids
from cases.search import run
from jax_gatherops._src.accelerate.kernels.gathered_sum import GATHERED_SUM


def check_gathered_sum(backend, count, width, heads=0, dtype=np.float32, pattern="skewed", fill=None):
    """Without a fill, the sources are clamped. Whole numbers add up exactly."""
    rng, limit, rows = np.random.default_rng(0), 700, 90
    targets, sources = (
        patterned_ids(rng, (count,), limit, pattern),
        samples.ids(rng, (count,), rows, hostile=0.1),
    )
    table, factors = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(rows, width), (count, heads)])

    terms = np.float64(table)[sources.clip(0, rows - 1)]
    if fill is not None:
        terms[(sources < 0) | (sources >= rows)] = fill
    if heads:
        terms *= np.float64(factors).repeat(width // heads, 1)
    want = np.zeros((limit + 1, width))
    np.add.at(want, np.where((targets >= 0) & (targets < limit), targets, limit), terms)

    def call(ops, *args):
        params = {"limit": limit, "clip": fill is None, "fill": fill or 0.0}
        return run(ops, GATHERED_SUM, *args[:3], factors=args[3] if heads else None, **params)

    backend.check(call, targets, sources, table, factors, want=want[:limit].astype(dtype))


CALLS = {}

PATHS = [
    (check_gathered_sum, 5001, 24, 2),
    (check_gathered_sum, 700, 35, 1, jnp.bfloat16, "even", 3.0),
]

WORK = {
    "gathered_sum": Work(
        lambda ops, *args: run(
            ops, GATHERED_SUM, *args[:3], factors=args[3], limit=300, clip=False, fill=0.0
        ),
        some_ids(300, 9000),
        some_ids(500, 9000),
        summands(500, 8),
        summands(9000, 1),
    ),
}

ERRORS = []
