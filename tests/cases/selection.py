"""The private op that accelerate puts in the place of a sort of which only a few ranks are read."""

import jax.numpy as jnp
import numpy as np
import samples
from calls import Work, logits, some_ids

from cases.search import numpy_keys, run
from jax_gatherops._src.accelerate.kernels.selection import SELECT


def numpy_select(x, ranks, axis):
    order = np.argsort(numpy_keys(x), axis, kind="stable")
    return np.take_along_axis(x, np.take_along_axis(order, ranks.clip(0, x.shape[axis] - 1), axis), axis)


def check_select(backend, shape, axis=-1, count=2, dtype=np.float32, pattern="specials", shared=(), seed=0):
    """The ranks are pairs of neighbours, some out of range. They lack the dimensions ``shared``."""
    rng, axis = np.random.default_rng(seed), axis % len(shape)
    others = [size for d, size in enumerate(shape) if d != axis]
    x = np.moveaxis(samples.keys(rng, (*others, shape[axis]), dtype, pattern), -1, axis).copy()
    others = [1 if d in shared else size for d, size in enumerate(shape) if d != axis]
    ranks = samples.ids(rng, (*others, count), shape[axis], hostile=0.1)
    ranks[..., 1::2] = ranks[..., :-1:2] + 1
    ranks = np.moveaxis(ranks, -1, axis)
    backend.check(
        lambda ops, *args: run(ops, SELECT, *args, axis=axis), x, ranks, want=numpy_select(x, ranks, axis)
    )


CALLS = {}


PATHS = [
    (check_select, (70, 7)),
    (check_select, (2, 61, 35), 1, 3, jnp.bfloat16, "specials", (0,)),
    (check_select, (9, 500), -1, 5, np.float64),
    (check_select, (3, 5001), -1, 6, np.float32, "normal"),
    (check_select, (1500, 3), 0, 32, np.float32, "specials", (1,)),
    (check_select, (2, 70_001), -1, 6, np.float32, "normal"),
    (check_select, (2, 60_001), -1, 9, np.float64),
    (check_select, (60_001, 2), 0, 2, np.int8, "bits"),
]


def _select(ops, x, ranks):
    return run(ops, SELECT, x, ranks, axis=1)


WORK = {
    "select_short": Work(_select, logits(40, 60, 100), some_ids(60, 40, 2, 100)),
    "select_long": Work(_select, logits(3, 100_000), some_ids(100_000, 3, 4)),
}


ERRORS = []
