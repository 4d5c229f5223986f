"""top_k."""

import jax
import jax.numpy as jnp
import numpy as np
import samples
from calls import TRACED, Call, Work, X, floats, logits

from cases.sort import numpy_sort


def numpy_top_k(x, k, axis=-1, largest=True):
    return tuple(np.take(a, np.arange(k), axis) for a in numpy_sort(x, axis, largest))


def check_top_k(backend, shape, k, axis=-1, dtype=np.float32, pattern="specials", largest=True, seed=0):
    x = samples.keys(np.random.default_rng(seed), shape, dtype, pattern)
    want = numpy_top_k(x, k, axis, largest)
    backend.check(lambda ops, x: ops.top_k(x, k, axis=axis, largest=largest), x, want=want)


CALLS = {
    "top_k": Call(lambda m, x: m.top_k(x, 3, axis=1), lambda x: numpy_top_k(x, 3, 1), (floats("b", 7, "c"),)),
}


PATHS = [
    (check_top_k, (70, 100), 4),
    (check_top_k, (3, 3000), 100, -1, jnp.bfloat16, "normal"),
    (check_top_k, (2, 70_001), 50, -1, np.float32, "normal"),
    (check_top_k, (2, 70_001), 3000, -1, np.float32, "masked"),
    (check_top_k, (140, 9000), 40, -1, np.float16, "ties"),
    (check_top_k, (1, 70_001), 2100, -1, np.float32, "ties"),
    (check_top_k, (2, 17_000), 1100, -1, np.float64, "ties"),
    (check_top_k, (2, 40_000), 400, -1, np.uint8, "bits"),
    (check_top_k, (2, 3000), 2900),
    (check_top_k, (2, 3000), 300),
]


WORK = {
    "top_k": Work(lambda ops, x: ops.top_k(x, 50), logits(4, 150_000)),
    "top_k_streams": Work(lambda ops, x: ops.top_k(x, 3000), logits(4, 33_000)),
    "top_k_grid": Work(lambda ops, x: ops.top_k(x, 3000), logits(4, 150_000)),
    "top_k_gradient": Work(
        lambda ops, x: jax.grad(lambda x: (ops.top_k(x, 90).values ** 2).sum())(x), logits(40, 9000)
    ),
}


ERRORS = [
    ("top_k", (X, 5), {}, ValueError, "k is 5"),
    ("top_k", (X, -1), {}, ValueError, "k is -1"),
    ("top_k", (X, TRACED), {}, TypeError, "k is"),
    ("top_k", (1.0, 1), {}, ValueError, r"x has shape \(\)"),
]
