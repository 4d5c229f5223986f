"""score_tokens, and the softmax that it shares with top_log_probs."""

import jax
import jax.numpy as jnp
import numpy as np
import samples
from calls import TRACED, Call, N, Work, X, floats, ints, logits, some_ids
from support import one_of_each_rounding, same_bits

from cases.sort import numpy_sort

PATTERNS = ["normal", "flat", "tied", "masked", "offset", "ascending", "odd"]


def some_logits(rng, shape, dtype, pattern):
    """With "odd", rows in turn hold +inf, NaN, only -inf, zeros of both signs, and the least float."""
    x = rng.standard_normal(shape) * (0.01 if pattern == "flat" else 4)
    if pattern == "tied":
        x = np.round(x / 4)
    if pattern == "masked":
        x[..., : shape[-1] // 2] = -np.inf
        x[rng.random(shape) < 0.9] = -np.inf
    if pattern == "offset":
        x -= 3000
    if pattern == "ascending":
        x.sort()
    if pattern == "odd":
        for i, row in enumerate(x.reshape(-1, shape[-1])):
            some = rng.integers(0, shape[-1], 3)
            least = float(jnp.finfo(dtype).min)
            row[some if i % 5 < 2 else ...] = [
                np.inf,
                np.nan,
                -np.inf,
                0 * row,
                np.where(row < 0, least, row),
            ][i % 5]
    return x.astype(dtype)


def some_temperatures(rng, rows):
    return rng.choice(np.float32([1, 0.7, 2.5, 0.05, 0]), rows)


def numpy_log_softmax(x, temperature):
    """In float64. Also whether each row changes smoothly with its logits."""
    x = np.asarray(x).astype(np.float32).astype(np.float64)
    temperature, best = np.asarray(temperature, np.float64)[..., None], x.max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        z = np.where(x == best, 0, np.where(x - best == -np.inf, -np.inf, (x - best) / temperature))
        z = np.where(
            temperature > 0, z, np.where(np.arange(x.shape[-1]) == x.argmax(-1)[..., None], 0, -np.inf)
        )
        z = np.where(best > -np.inf, z, np.nan)
        log_p = z - np.log(np.exp(z).sum(-1, keepdims=True))
        # What float32 cannot hold is -inf.
        return np.where(log_p.astype(np.float32) == -np.inf, -np.inf, log_p), np.isfinite(best) & (
            temperature > 0
        )


def numpy_entropy(log_p):
    return 0 - (np.exp(log_p) * np.where(log_p == -np.inf, 0, log_p)).sum(-1)


def numpy_scores(x, tokens, temperature=1.0):
    log_p, _ = numpy_log_softmax(x, temperature)
    valid = (tokens >= 0) & (tokens < x.shape[-1])
    at = np.where(valid, tokens, 0).astype(int)[..., None]
    ranks = (numpy_sort(x, -1, True)[1] == at).argmax(-1)
    return (
        np.where(valid, np.take_along_axis(log_p, at, -1)[..., 0], 0).astype(np.float32),
        numpy_entropy(log_p).astype(np.float32),
        np.where(valid, ranks, -1).astype(np.int32),
    )


def numpy_gradient(x, temperature, picks, of_log_probs, of_entropy):
    """For the cotangents of the log-probabilities at ``picks``, both ``[..., k]``, and of the entropy."""
    log_p, is_smooth = numpy_log_softmax(x, temperature)
    valid = (picks >= 0) & (picks < x.shape[-1])
    at = np.where(valid, picks, 0)
    of_log_probs = np.where(valid & (np.take_along_axis(x, at, -1) > -np.inf), of_log_probs, 0)
    picked = np.zeros(x.shape)
    np.put_along_axis(picked, at, of_log_probs, -1)
    with np.errstate(all="ignore"):
        surprise = np.where(log_p == -np.inf, 0, log_p) + numpy_entropy(log_p)[..., None]
        shared = np.exp(log_p) * (picked.sum(-1, keepdims=True) + of_entropy[..., None] * surprise)
        return np.where(is_smooth, (picked - shared) / np.asarray(temperature)[..., None], 0)


def check_routes(backend, f, args, wants, gradient):
    """``f`` gives results close to ``wants`` and then to ``gradient``, on every kernel."""
    for results, taken in one_of_each_rounding(backend.routes(f, *args)):
        *values, got = results
        for value, want in zip(values, wants, strict=True):
            np.testing.assert_allclose(
                value, want, 3e-6 * (want.dtype.kind == "f"), 1e-5, strict=True, err_msg=str(taken)
            )
        assert got.dtype == args[0].dtype
        rounding = max(float(jnp.finfo(got.dtype).eps), 3e-5)
        np.testing.assert_allclose(
            np.asarray(got).astype(np.float64), gradient, rounding, 5e-5, err_msg=str(taken)
        )


def check_score_tokens(backend, shape, dtype=np.float32, pattern="normal", seed=0):
    rng = np.random.default_rng(seed)
    x, temperature = some_logits(rng, shape, dtype, pattern), some_temperatures(rng, shape[:-1])
    tokens = samples.ids(rng, shape[:-1], shape[-1], hostile=0.15)
    best = np.asarray(x.astype(np.float32).argmax(-1), np.int32)
    tokens = np.where(rng.random(shape[:-1]) < 0.3, best, tokens)
    cotangents = rng.uniform(-1, 1, (2, *shape[:-1])).astype(np.float32)

    def f(ops, x, tokens, temperature):
        scores, pull = jax.vjp(lambda x: ops.score_tokens(x, tokens, temperature=temperature), x)
        return *scores, *pull(type(scores)(*cotangents, np.zeros(tokens.shape, jax.dtypes.float0)))

    gradient = numpy_gradient(x, temperature, tokens[..., None], cotangents[0, ..., None], cotangents[1])
    check_routes(backend, f, (x, tokens, temperature), numpy_scores(x, tokens, temperature), gradient)


def check_many_tokens(backend, rows, n, count, dtype=np.float32, pattern="normal"):
    """Tokens that vmap maps over shared rows get the bits that copies give, wherever their axis is."""
    rng = np.random.default_rng(n)
    x, temperature = some_logits(rng, (rows, n), dtype, pattern), some_temperatures(rng, rows)
    tokens = samples.ids(rng, (count, rows), n, hostile=0.1)
    tokens[0] = x.astype(np.float32).argmax(-1)

    def score(x, tokens, temperature):
        return backend.ops.score_tokens(x, tokens, temperature=temperature)

    def shared(_, *args):
        against_row = jax.vmap(score, (None, 0, None))
        return against_row(*args), jax.vmap(against_row, (0, 1, 0), 1)(*args)

    want = jax.jit(score)(np.broadcast_to(x, (count, rows, n)), tokens, temperature)
    (got, _), *_ = one_of_each_rounding(backend.routes(shared, x, tokens, temperature))
    same_bits(got, (want, want))


CALLS = {
    "score_tokens": Call(
        lambda m, x, tokens: m.score_tokens(x, tokens, temperature=2.0),
        lambda x, tokens: numpy_scores(x, tokens, 2.0),
        (floats("b", "c", 12), ints(12, "b", "c")),
        copies=False,
        shares_sums=True,
    ),
}


PATHS = [
    (check_score_tokens, (11, 1003), jnp.bfloat16, "odd"),
    (check_score_tokens, (6, 9001), np.float32, "masked"),
    (check_score_tokens, (3, 5000), np.float16, "tied"),
    (check_score_tokens, (150, 18), np.float32, "odd"),
    (check_score_tokens, (5, 1500), np.float16, "tied"),
    (check_many_tokens, 25, 40_001, 9, jnp.bfloat16, "odd"),
    (check_many_tokens, 4, 2000, 1100, np.float32, "tied"),
]


def _gradient(ops, x, tokens):
    return jax.grad(lambda x: sum(ops.score_tokens(x, tokens)[:2]).sum())(x)


WORK = {
    "score_tokens": Work(
        lambda ops, x, tokens: ops.score_tokens(x, tokens),
        logits(4, 50_001),
        some_ids(50_001, 4),
        exact=False,
    ),
    "score_many_tokens": Work(
        lambda ops, x, tokens: jax.vmap(lambda own: ops.score_tokens(x, own))(tokens),
        logits(2, 20_001),
        some_ids(20_001, 300, 2),
        exact=False,
    ),
    "score_tokens_gradient": Work(_gradient, logits(40, 3001), some_ids(3001, 40), exact=False),
}


_TOKENS = N[..., 0]

ERRORS = [
    ("score_tokens", (N, _TOKENS), {}, TypeError, "logits has dtype int32"),
    ("score_tokens", (1.0, 0), {}, ValueError, r"logits has shape \(\)"),
    ("score_tokens", (X[..., :0], _TOKENS), {}, ValueError, r"logits has shape \(2, 3, 0\)"),
    ("score_tokens", (X, X[..., 0]), {}, TypeError, "tokens has dtype float32"),
    ("score_tokens", (X, TRACED), {}, ValueError, r"tokens has shape \(\)"),
    ("score_tokens", (X, _TOKENS), {"temperature": -1}, ValueError, "temperature is -1"),
    ("score_tokens", (X, _TOKENS), {"temperature": [1, np.nan, 1]}, ValueError, r"temperature\[1\] is nan"),
    ("score_tokens", (X, _TOKENS), {"temperature": [1, 1]}, ValueError, r"temperature has shape \(2,\)"),
    ("score_tokens", (X, _TOKENS), {"temperature": None}, TypeError, "temperature has the type NoneType"),
]
