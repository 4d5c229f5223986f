"""argsort, sort and sort_with_indices."""

import jax
import jax.numpy as jnp
import numpy as np
import samples
from calls import TRACED, Call, Work, X, floats, logits, some_ids


def numpy_argsort(x, axis=-1, descending=False):
    if x.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            x = x.astype(np.float64)
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return order.astype(np.int32)


def numpy_sort(x, axis=-1, descending=False):
    order = numpy_argsort(x, axis, descending)
    return np.take_along_axis(x, order, axis), order


def check_sort(
    backend,
    shape,
    axis=-1,
    dtype=np.float32,
    pattern="specials",
    descending=False,
    op="sort_with_indices",
    seed=0,
):
    moved = np.moveaxis(np.empty(shape, bool), axis, -1).shape
    x = np.moveaxis(samples.keys(np.random.default_rng(seed), moved, dtype, pattern), -1, axis).copy()
    values, indices = numpy_sort(x, axis, descending)
    want = {"sort": values, "argsort": indices, "sort_with_indices": (values, indices)}[op]
    backend.check(lambda ops, x: getattr(ops, op)(x, axis, descending=descending), x, want=want)


def check_sort_gradient(kernels, n, k):
    x = np.random.default_rng(0).permutation(2 * n).astype(np.float32).reshape(2, n)

    def gradient(ops, x):
        values, transpose = jax.vjp(lambda x: ops.sort(x) if k == n else ops.top_k(x, k).values, x)
        return transpose(values)[0]

    kernels.check(gradient, x, want=np.where(x >= np.sort(x)[:, [-k]], x, 0))


CALLS = {
    "sort": Call(lambda m, x: m.sort(x, 0), lambda x: numpy_sort(x, 0)[0], (floats(6, "b", "c"),)),
    "argsort": Call(lambda m, x: m.argsort(x), numpy_argsort, (floats("b", "c", 6),), differentiable=False),
    "sort_with_indices": Call(
        lambda m, x: m.sort_with_indices(x, 1, descending=True),
        lambda x: numpy_sort(x, 1, True),
        (floats("b", 6, "c"),),
    ),
}


PATHS = [
    (check_sort, (9, 1)),
    (check_sort, (70, 3, 9), 1),
    (check_sort, (70, 7)),
    (check_sort, (9, 200), -1, np.float64),
    (check_sort, (2, 100, 35), 1, jnp.bfloat16),
    (check_sort, (3, 3000), -1, np.float32, "normal"),
    (check_sort, (1, 1500, 9), 1, np.float32, "bits"),
    (check_sort, (2, 9000), -1, np.int8, "bits"),
    (check_sort, (2, 70_001), -1, np.float16, "specials"),
    (check_sort, (2, 40_001), -1, np.float32, "normal"),
    (check_sort, (2, 40_001), -1, np.float64, "normal", True, "sort"),
    (check_sort, (1, 300_001), -1, np.float32, "bits", True, "argsort"),
    (check_sort_gradient, 50, 50),
    (check_sort_gradient, 40_000, 9),
    (check_sort, (2, 40_001), -1, np.int32, "narrow", False, "argsort"),
]


WORK = {
    "sort_short": Work(lambda ops, x: ops.sort_with_indices(x), logits(400, 1000)),
    "sort_vocabulary": Work(lambda ops, x: ops.sort_with_indices(x), logits(4, 100_000)),
    "sort_long": Work(lambda ops, x: ops.sort_with_indices(x), logits(1_000_000)),
    "argsort_long": Work(lambda ops, x: ops.argsort(x), some_ids(2**30, 1_000_000)),
    "sort_gradient": Work(lambda ops, x: jax.vjp(ops.sort, x)[1](x)[0], logits(40, 9000)),
}


ERRORS = [
    ("sort", (X, -4), {}, ValueError, "axis is -4"),
    ("sort", (X, 1.0), {}, TypeError, "axis is 1.0"),
    ("sort", (X,), {"descending": TRACED}, ValueError, "descending is"),
    ("argsort", (X.astype(jnp.float8_e5m2),), {}, TypeError, "x has dtype float8_e5m2; expected bool"),
    ("sort_with_indices", (X,), {"dtype": np.float32}, TypeError, "dtype is"),
]
