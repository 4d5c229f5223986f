"""gather_idx."""

import arithmetic
import jax.numpy as jnp
import numpy as np
import samples
from calls import TRACED, Call, N, Work, X, floats, ints, some_ids, summands
from support import pullback


def mode_of(fill):
    return {"mode": "clip"} if fill is None else {"mode": "fill", "fill_value": fill}


def numpy_gather_idx(x, ids, fill=None):
    out = np.full((*ids.shape, *x.shape[2:]), fill or 0, x.dtype)
    at = np.nonzero(np.ones(ids.shape, bool) if fill is None else arithmetic.valid(ids, x.shape[1]))
    out[at] = x[at[0], arithmetic.clamped(ids[at], max(x.shape[1] - 1, 0))]
    return out


def numpy_gather_idx_grad(cotangent, ids, shape, fill=None):
    sums = arithmetic.wide(np.zeros(shape, cotangent.dtype))
    at = np.nonzero(np.ones(ids.shape, bool) if fill is None else arithmetic.valid(ids, shape[1]))
    np.add.at(
        sums, (at[0], arithmetic.clamped(ids[at], max(shape[1] - 1, 0))), arithmetic.wide(cotangent)[at]
    )
    return arithmetic.rounded(sums, cotangent.dtype)


def check_gather_idx(backend, shape, count=(), dtype=np.float32, id_dtype=np.int32, fill=None, seed=0):
    rng = np.random.default_rng(seed)
    ids = samples.ids(rng, (shape[0], *count), shape[1], id_dtype, hostile=0.2)

    def call(ops, x, ids):
        return ops.gather_idx(x, ids, **mode_of(fill))

    x = samples.bits(rng, shape, dtype)
    backend.check(call, x, ids, want=numpy_gather_idx(x, ids, fill))
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, (*ids.shape, *shape[2:]), dtype)
        backend.check(pullback(call, shape, dtype), ct, ids, want=numpy_gather_idx_grad(ct, ids, shape, fill))


CALLS = {
    "gather_idx": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_gather_idx,
        (floats("b", 5, "c"), ints(5, "b")),
    ),
    "gather_idx_many": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="fill", fill_value=3),
        lambda x, i: numpy_gather_idx(x, i, 3),
        (floats("b", 5, "c"), ints(5, "b", 7)),
    ),
    "gather_idx_grouped": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_gather_idx,
        (floats("b", 3, "c"), ints(3, "b", 2100)),
    ),
    "gather_idx_beyond_a_block": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_gather_idx,
        (floats("b", 3, "c"), ints(3, "b", 16_500)),
    ),
}


PATHS = [
    (check_gather_idx, (5, 3, 64)),
    (check_gather_idx, (5, 3, 1001), (), jnp.bfloat16),
    (check_gather_idx, (90, 3, 3), (5,), np.float16, np.uint8, 1),
    (check_gather_idx, (2, 3, 5001), (4,)),
    (check_gather_idx, (700, 2)),
    (check_gather_idx, (701, 3, 7), (), np.uint8, np.int32, 1),
    (check_gather_idx, (1, 2, 2**20), (2,), np.int64),
    (check_gather_idx, (2, 300, 40), (2100,), jnp.bfloat16),
    (check_gather_idx, (1, 5, 67), (2500,), np.float32, np.int64, 1),
    (check_gather_idx, (3, 9001, 3), (40,), np.float16),
    (check_gather_idx, (2, 9001), (1100,)),
    (check_gather_idx, (1, 4100, 5), (1700,)),
    (check_gather_idx, (1, 20, 32), (4100,)),
    (check_gather_idx, (100, 1030), (1500,), np.int32),
    (check_gather_idx, (100, 5000), (9001,), np.int64, np.int32, 7),
]


def _gather(ops, x, ids):
    return ops.gather_idx(x, ids)


def _gradient(table, *count):
    picked = (table[0], *count, *table[2:])
    return Work(pullback(_gather, table, np.float32), summands(*picked), some_ids(table[1], table[0], *count))


WORK = {
    "gather": Work(_gather, summands(2, 64, 9999), some_ids(64, 2, 64)),
    "scatter": _gradient((64, 4, 4999)),
    "scatter_sum": _gradient((8, 16, 4999), 16),
    "scatter_ranges": _gradient((2, 50, 40), 3000),
    "scatter_groups": _gradient((2, 50, 8), 20_000),
}


ERRORS = [
    ("gather_idx", (X[0, 0], [0]), {}, ValueError, r"x has shape \(4,\)"),
    ("gather_idx", (X, [0]), {}, ValueError, r"ids has shape \(1,\)"),
    ("gather_idx", (X, [True, False]), {}, TypeError, "ids has dtype bool"),
    ("gather_idx", (X, [[0], [0, 1]]), {}, ValueError, "ids is no array"),
    ("gather_idx", (X.astype(jnp.int4), [0, 0]), {}, TypeError, "x has dtype int4"),
    ("gather_idx", ("text", [0, 0]), {}, TypeError, "x has dtype"),
    ("gather_idx", (X, [0, 0]), {"mode": "wrap"}, ValueError, "mode is 'wrap'"),
    ("gather_idx", (N, [0, 0]), {"mode": "fill", "fill_value": 0.5}, ValueError, "fill_value is 0.5"),
    (
        "gather_idx",
        (N, [0, 0]),
        {"mode": "fill", "fill_value": 2**31},
        ValueError,
        "fill_value is 2147483648",
    ),
    ("gather_idx", (X, [0, 0]), {"mode": "fill", "fill_value": [1, 2]}, TypeError, "fill_value is"),
    ("gather_idx", (X, [0, 0]), {"mode": "fill", "fill_value": TRACED}, TypeError, "fill_value is"),
]
