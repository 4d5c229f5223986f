"""The scans and scatters behind accelerate, called directly so that no border keeps a size from them."""

import jax.numpy as jnp
import numpy as np
import samples
from calls import Work, some_ids, summands

from cases.search import run
from jax_gatherops._src.accelerate.kernels.reductions import CUMULATIVE, SCATTER_REDUCE, IdRule, Reduction

SUM, MIN, MAX = Reduction
AS_THEY_ARE = IdRule()
ID_PATTERNS = ["even", "skewed", "rising", "equal"]


def _ordered(x, reduction, has_usual_nan):
    """Integers in the order of these floats, with a NaN beyond all; and the function that leads back."""
    word = np.dtype(f"i{x.itemsize}")
    top = np.iinfo(word).max

    def mirrored(bits):
        return np.where(bits < 0, bits ^ top, bits)

    result = np.array(np.nan, x.dtype).view(word) if has_usual_nan or x.itemsize == 8 else top
    nan = top if reduction == MAX else ~top
    keys = np.where(x != x, nan, mirrored(x.view(word))).astype(word)
    return keys, lambda keys: np.where(keys == nan, result, mirrored(keys)).astype(word).view(x.dtype)


def _as_integers(x, reduction, has_usual_nan=False):
    return (x, lambda x: x) if x.dtype.kind in "biu" else _ordered(x, reduction, has_usual_nan)


def numpy_cumulative(x, axis, reduction, reverse, dtype):
    keys, back = _as_integers(x.astype(dtype), reduction)
    flip = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    return back(flip((np.add, np.minimum, np.maximum)[reduction].accumulate(flip(keys), axis, keys.dtype)))


def check_cumulative(backend, shape, axis, reduction, dtype=np.int32, reverse=False, result=None):
    rng, result = np.random.default_rng(0), np.dtype(result or dtype)
    x = samples.bits(rng, shape, dtype)
    if reduction != SUM:  # a noisy trend, so that the running extreme keeps changing
        keys, back = _as_integers(x, reduction)
        keys = np.sort(keys, axis)
        keys = np.flip(keys, axis) if reverse != (reduction == MIN) else keys
        x = back(np.where(rng.random(shape) < 0.7, np.take(keys, [-1 if reverse else 0], axis), keys))
    params = {"axis": axis, "reduction": reduction, "reverse": reverse, "dtype": result}
    backend.check(lambda ops, x: CUMULATIVE.bind(x, **params)[0], x, want=numpy_cumulative(x, **params))


def patterned_ids(rng, shape, limit, pattern):
    ids = samples.ids(rng, shape, limit, hostile=0.02)
    if pattern == "skewed":
        return np.where(rng.random(shape) < 0.1, ids, rng.zipf(1.3, shape) % limit).astype(np.int32)
    return {"even": ids, "rising": np.sort(ids), "equal": np.full_like(ids, limit // 2)}[pattern]


def numpy_scatter_reduce(ids, updates, reduction, limit, id_rule):
    ids = np.where(ids < 0, ids.astype(np.int64) + id_rule.wrap, ids).clip(id_rule.low, id_rule.high)
    ids = np.broadcast_to(np.where((ids >= 0) & (ids < limit), ids, limit), updates.shape[:-1])
    out = np.full((*ids.shape[:-1], limit + 1, updates.shape[-1]), reduction.neutral(updates.dtype))
    if reduction.adds_floats(updates.dtype):
        out, terms, back = (
            out.astype(np.float64),
            updates.astype(np.float64),
            lambda x: x.astype(updates.dtype),
        )
    else:
        out, back = _as_integers(out, reduction, reduction == MAX and out.itemsize == 4)
        terms, _ = _as_integers(updates, reduction)
    with np.errstate(all="ignore"):
        (np.add, np.minimum, np.maximum)[reduction].at(
            out, (*np.indices(ids.shape, sparse=True)[:-1], ids), terms
        )
        return back(out[..., :limit, :])


def scatter_reduce(ids, updates, reduction, limit, id_rule=AS_THEY_ARE):
    params = {"reduction": reduction, "limit": limit, "id_rule": id_rule, "vmap_rank": ids.ndim - 1}
    return SCATTER_REDUCE.bind(ids, updates=updates, **params)[0]


def check_scatter_reduce(backend, shape, limit, reduction, dtype, pattern="skewed", shares_ids=False):
    """``shape`` is that of the updates. Without a dtype, the ids are counted."""
    rng = np.random.default_rng(0)
    ids = patterned_ids(
        rng, (1,) * (len(shape) - 2) + shape[-2:-1] if shares_ids else shape[:-1], limit, pattern
    )
    id_rule = [IdRule(), IdRule(wrap=limit), IdRule(limit, 0, limit - 1)][shape[-2] % 3]
    if dtype is None:
        updates = np.ones(shape, np.int32)
    elif reduction.adds_floats(np.dtype(dtype)):
        updates = samples.summands(rng, shape, dtype)
    else:
        rare = rng.random(shape) < min(limit / shape[-2], 0.5)
        updates = np.where(rare, *(samples.keys(rng, shape, dtype, p) for p in ("specials", "normal")))
    backend.check(
        lambda ops, ids, x: scatter_reduce(ids, None if dtype is None else x, reduction, limit, id_rule),
        ids,
        updates,
        want=numpy_scatter_reduce(ids, updates, reduction, limit, id_rule),
    )


CALLS = {}

PATHS = [
    (check_cumulative, (300, 37), 1, SUM),
    (check_cumulative, (3, 5001), 1, MAX, np.float64, True),
    (check_cumulative, (2, 150_001), 1, SUM, bool, False, np.int32),
    (check_cumulative, (70_001,), 0, SUM, np.int64, True),
    (check_cumulative, (40_000,), 0, MIN, jnp.bfloat16),
    (check_cumulative, (2, 3000, 5), 1, MIN, np.int16, True),
    (check_cumulative, (100, 70), 0, SUM, np.int64),
    (check_scatter_reduce, (50_001, 1), 300, SUM, None),
    (check_scatter_reduce, (2, 20_000, 1), 100_000, SUM, None, "rising"),
    (check_scatter_reduce, (2, 9002, 3), 40, SUM, np.float32),
    (check_scatter_reduce, (20_000, 1), 700, SUM, jnp.bfloat16),
    (check_scatter_reduce, (9000, 2), 50, SUM, np.int64),
    (check_scatter_reduce, (9001, 1), 500, MIN, np.float16),
    (check_scatter_reduce, (9001, 1), 500, MAX, np.float64),
    (check_scatter_reduce, (9001, 1), 500, SUM, np.int8),
    (check_scatter_reduce, (2, 3001, 37), 200, MAX, np.float32, "even", True),
    (check_scatter_reduce, (3000, 6), 200, SUM, np.uint64),
]


def _scan(axis):
    params = {"axis": axis, "reduction": SUM, "reverse": False, "dtype": np.dtype(np.int32)}
    return lambda ops, x: run(ops, CUMULATIVE, x, **params)


def _scatter(reduction):
    params = {"reduction": reduction, "limit": 300, "id_rule": IdRule()}
    return lambda ops, x, ids: run(ops, SCATTER_REDUCE, ids, updates=x, **params)


WORK = {
    "cumulative": Work(_scan(1), some_ids(9, 3, 40_000)),
    "cumulative_interleaved": Work(_scan(0), some_ids(9, 3000, 40)),
    "scatter_reduce": Work(_scatter(SUM), summands(60_000, 2), some_ids(300, 60_000)),
    "scatter_reduce_slices": Work(_scatter(MAX), some_ids(10**6, 20_000, 6), some_ids(300, 20_000)),
}


ERRORS = []
