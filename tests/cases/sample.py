"""sample and filter_logits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from calls import Call, N, Work, X, floats, ints, logits, some_ids
from support import one_of_each_rounding, same_bits

SLACK = 1e-5  # by which top_p, min_p and u may be off
OPTIONS = ("temperature", "top_k", "top_p", "min_p")
PATTERNS = [
    "normal",
    "flat",
    "ties",
    "few",
    "constant",
    "masked",
    "floored",
    "sorted",
    "narrow",
    "wild",
    "tail",
]
PATTERNS += ["zeros", "infinite", "void"]


def make_row(rng, n, pattern):
    x = rng.standard_normal(n)
    make = {
        "normal": lambda: 3 * x - 60,
        "flat": lambda: x / 3,
        "ties": lambda: np.round(2 * x) / 2,
        "few": lambda: rng.choice([0.25, 0.0, -0.0, -1.0], n),
        "constant": lambda: np.full(n, x[0]),
        "masked": lambda: np.where(rng.random(n) < 0.99, -np.inf, x),
        "floored": lambda: np.where(rng.random(n) < 0.99, np.finfo(np.float32).min, x),
        "sorted": lambda: np.sort(x)[:: rng.choice([1, -1])],
        "narrow": lambda: 7 + rng.integers(0, 50, n) * 2.0**-21,
        "wild": lambda: np.sign(x) * 2.0 ** rng.uniform(-149, 127, n),
        "tail": lambda: np.where(np.arange(n) == rng.integers(n), 0, x / 100 - np.log(n) - 7),
        "zeros": lambda: rng.integers(-3, 3, n) * 2.0**-149,
        "infinite": lambda: np.where(rng.random(n) < rng.choice([0.002, 0.5]), np.inf, x),
        "void": lambda: (
            np.where(np.arange(n) == rng.integers(n), np.nan, x) if x[0] > 0 else np.full(n, -np.inf)
        ),
    }
    return make[pattern]()


def make_requests(rng, rows, n, dtype):
    """Logits of every pattern, each with options of its own."""
    with np.errstate(over="ignore"):
        x = (
            np.stack([make_row(rng, n, rng.choice(PATTERNS)) for _ in range(rows)])
            .astype(np.float32)
            .astype(dtype)
        )
    choices = (
        np.float32([1, 1, 0.7, 0.7, 0.05, 3, 50, 0]),
        np.int32([0, 0, 0, 0, 0, 0, 1, 2, 20, 70, 1000, n // 5, n // 2, n - 1, n + 1]),
        np.float32([1, 1, 1, 0.9999, 0.95, 0.9, 0.9, 0.5, 0.1, 1e-6]),
        np.float32([0, 0, 0, 0, 0, 0, 1e-9, 0.02, 0.5, 1]),
    )
    return x, {name: rng.choice(values, rows) for name, values in zip(OPTIONS, choices)}


def numpy_log_weights(row, temperature):
    with np.errstate(invalid="ignore"):
        return np.where(
            row == row.max(), 0, (row - row.max()) / np.clip(np.float64(temperature), 1e-200, 1e200)
        )


def numpy_kept(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, slacks=(0,)):
    """For each slack, which tokens of a float64 row stay."""
    order = np.argsort(-row, kind="stable")
    order = order[: min((row > -np.inf).sum(), 1 if temperature == 0 else top_k if top_k > 0 else len(row))]
    weights = np.exp(numpy_log_weights(row[order], temperature))
    kept = np.zeros((len(slacks), len(row)), bool)
    for i, slack in enumerate(slacks):
        in_p = (weights.cumsum() - weights < (np.float64(top_p) + slack) * weights.sum()) | (top_p >= 1)
        kept[i, order[: max(1, (in_p & (weights >= np.float64(min_p) * (1 - slack))).sum())]] = True
    return kept


def numpy_probabilities(row, kept, temperature):
    weights = np.where(kept, np.exp(numpy_log_weights(row, temperature)), 0)
    return weights / weights.sum()


def uniform(keys):
    return (np.asarray(jax.vmap(lambda key: jax.random.bits(key, (), jnp.uint32))(keys)) + 0.5) / 2**32


def check_row(x, options, u, filtered, token, log_prob):
    with np.errstate(invalid="ignore"):
        row, kept = x.astype(np.float64), filtered.astype(np.float64) > -np.inf
    if not row.max() > -np.inf:
        assert token == -1 and np.isnan(log_prob)
        return same_bits(filtered, x)
    fewest, most = numpy_kept(row, **options, slacks=(-SLACK, SLACK))
    assert fewest.sum() <= kept.sum() <= most.sum()
    same_bits(filtered, np.where(numpy_kept(row, top_k=kept.sum())[0], x, x.dtype.type(-np.inf)))
    p = numpy_probabilities(row, kept, options["temperature"])
    assert p[token] > 0 and p[:token].sum() - SLACK <= u <= p[: token + 1].sum() + SLACK
    np.testing.assert_allclose(log_prob, np.log(p[token]), rtol=1e-6, atol=1e-5)


def filter_and_sample(ops, keys, x, options):
    return ops.filter_logits(x, **options), *ops.sample(keys, x, **options)


def check_sample(backend, rows, n, dtype=np.float32, seed=0, top_ks=None):
    """Against float64, and that the kernels for a row length give the same bits."""
    x, options = make_requests(np.random.default_rng([seed, n]), rows, n, dtype)
    if top_ks:
        options["top_k"] = np.resize(np.int32(top_ks), rows)
    keys = jax.random.split(jax.random.key(seed), rows)
    for found, taken in one_of_each_rounding(backend.routes(filter_and_sample, keys, x, options)):
        for i, (u, *results) in enumerate(zip(uniform(keys), *jax.device_get(found))):
            own = {name: values[i] for name, values in options.items()}
            try:
                check_row(x[i], own, u, *results)
            except AssertionError as error:
                raise AssertionError(f"row {i}, {x[i, :4]}..., with {own} on {sorted(taken)}") from error


def check_many_draws(backend, rows, n, draws, dtype=np.float32):
    """Keys draw from a row that vmap shares what they draw from copies of it, wherever their axis is."""
    x, options = make_requests(np.random.default_rng(n), rows, n, dtype)
    keys = jax.random.split(jax.random.key(0), (draws, rows))

    def sample(ops, keys, x, options):
        return ops.sample(keys, x, **options)

    def shared(ops, keys, x, options):
        from_row = jax.vmap(functools.partial(sample, ops), (0, None, None))
        return from_row(keys, x, options), jax.vmap(from_row, (1, 0, 0), 1)(keys, x, options)

    want = jax.jit(lambda *a: sample(backend.ops, *a))(keys, np.broadcast_to(x, (draws, rows, n)), options)
    (got, _), *_ = one_of_each_rounding(backend.routes(shared, keys, x, options))
    same_bits(got, (want, want))


def numpy_filter(x, top_k, **options):
    """With zeros for -inf, so that the result can go into a loss."""
    rows = zip(x.reshape(-1, x.shape[-1]).astype(np.float64), top_k.ravel())
    kept = np.reshape([numpy_kept(row, top_k=k, **options)[0] for row, k in rows], x.shape)
    return np.where(kept, x, 0)


def keys_from(seeds):
    return jax.random.wrap_key_data(jnp.stack([seeds, seeds], -1).astype(np.uint32))


def numpy_sample(x, seeds, temperature, **filters):
    tokens, log_probs = np.zeros(seeds.shape, np.int32), np.zeros(seeds.shape, np.float32)
    for i, u in zip(np.ndindex(seeds.shape), uniform(keys_from(seeds.ravel()))):
        row = x[i].astype(np.float64)
        p = numpy_probabilities(row, numpy_kept(row, temperature, **filters)[0], temperature)
        tokens[i] = np.argmax(p.cumsum() > u)
        log_probs[i] = np.log(p[tokens[i]])
    return tokens, log_probs


def finite(filtered):
    return jnp.where(filtered > -jnp.inf, filtered, 0)


CALLS = {
    "filter_logits": Call(
        lambda m, x, k: finite(m.filter_logits(x, top_k=k, temperature=3.0, top_p=0.8)),
        lambda x, k: numpy_filter(x, k, temperature=3.0, top_p=0.8),
        (floats("b", "c", 7), ints(7, "b", "c")),
        copies=False,
    ),
    "sample": Call(
        lambda m, x, seeds: m.sample(keys_from(seeds), x, temperature=4.0, top_k=5),
        lambda x, seeds: numpy_sample(x, seeds, 4.0, top_k=5),
        (floats("b", "c", 7), ints(1000, "b", "c")),
        copies=False,
    ),
}

PATHS = [
    (check_sample, 40, 777, np.float16),
    (check_sample, 1000, 130),
    (check_sample, 150, 7, jnp.bfloat16),
    (check_sample, 20, 2100, np.float16),
    (check_many_draws, 5, 100, 70),
    (check_many_draws, 20, 4500, 30, jnp.bfloat16),
    (check_sample, 24, 20_001, jnp.bfloat16),
    (check_sample, 8, 160_000),
]

WORK = {
    "filter_logits": Work(
        lambda ops, x, k: ops.filter_logits(x, top_k=k), logits(6, 40_001), some_ids(9000, 6)
    ),
    "sample": Work(
        lambda ops, x, seeds: ops.sample(keys_from(seeds), x, temperature=2.0, top_p=0.9),
        logits(3, 170_000),
        some_ids(1000, 3),
        exact=False,
    ),
}

KEY = np.zeros(2, np.uint32)

ERRORS = [
    ("sample", (KEY, N), {}, TypeError, "logits has dtype int32"),
    ("sample", (KEY, X[..., :0]), {}, ValueError, r"logits has shape \(2, 3, 0\)"),
    ("sample", (0, X), {}, TypeError, "key has dtype"),
    ("sample", (np.zeros((3, 2), np.uint32), X), {}, ValueError, r"key has shape \(3,\)"),
    ("sample", (KEY, X), {"temperature": [1, -1, 1]}, ValueError, r"temperature\[1\] is -1"),
    ("sample", (KEY, X), {"top_k": 2.0}, TypeError, "top_k has dtype"),
    ("filter_logits", (1.0,), {}, ValueError, r"logits has shape \(\)"),
    ("filter_logits", (X,), {"top_p": np.nan}, ValueError, "top_p is nan"),
    ("filter_logits", (X,), {"min_p": [0.1, 0.2]}, ValueError, r"min_p has shape \(2,\)"),
]
