"""Logits and temperatures at both ends of float32, against float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.sample import check_row, filter_and_sample, uniform
from cases.score import numpy_gradient, numpy_scores
from cases.top_log_probs import numpy_top_log_probs
from jax.sharding import AxisType
from support import same_bits

import jax_gatherops as go

FLOAT32 = np.finfo(np.float32)
TEMPERATURES = [
    0,
    1e-45,
    1e-40,
    FLOAT32.tiny,
    1e-30,
    2.0**-64,
    1e-3,
    0.5,
    4,
    3e19,
    1e37,
    1e38,
    FLOAT32.max,
    np.inf,
]
K = 6


def extreme_rows(n, dtype):
    rng, least = np.random.default_rng(n), float(jnp.finfo(dtype).min)
    x, coin = rng.uniform(-1, 1, n), rng.random(n) < 0.5
    rows = [
        *(x * scale for scale in (1e-44, 1e-39, 1e-29, 1e20, least)),
        1e-37 + x * 1e-40,  # normal numbers with subnormal differences
        np.where(coin, least, x),
        np.where(coin, -np.inf, x * least),
        np.where(coin, least, -least),
        np.where(np.arange(n) == n - 1, 1e-40, 0),
        np.where(np.arange(n) == n - 1, 5, least),
        np.where(x > 0.5, np.inf, x * least),
        np.full(n, least),
    ]
    return np.float32(rows).astype(dtype)


def extreme_batch(n, dtype):
    """Every row under every temperature, with a token for each."""
    x, temperature = map(np.array, zip(*itertools.product(extreme_rows(n, dtype), np.float32(TEMPERATURES))))
    tokens = np.random.default_rng(0).integers(0, n, len(x))
    return x, temperature, np.int32(np.where(np.arange(len(x)) % 3, tokens, np.float32(x).argmax(1)))


def same_slopes(got, want, temperature):
    """Up to rounding at the size of 1 / temperature. An overflow is infinite, and a subnormal may be 0."""
    rounding, largest = max(float(jnp.finfo(got.dtype).eps), 3e-5), float(jnp.finfo(got.dtype).max)
    got, want = (np.clip(np.asarray(a).astype(np.float64), -largest, largest).T for a in (got, want))
    slack = 2e-5 / np.where(temperature > 0, np.float64(temperature), np.inf) + FLOAT32.tiny
    is_wrong = ~(np.abs(got - want) <= rounding * np.abs(want) + slack)
    assert not is_wrong.any(), (np.argwhere(is_wrong.T)[:5], got[is_wrong][:5], want[is_wrong][:5])


def scores_and_slopes(ops, x, temperature, tokens, direction):
    def floats(x):
        scores, best = (
            ops.score_tokens(x, tokens, temperature=temperature),
            ops.top_log_probs(x, K, temperature=temperature),
        )
        return (scores.log_probs, scores.entropy, best.values), (scores.ranks, best.indices)

    results, pull, integers = jax.vjp(floats, x, has_aux=True)
    of_token, of_entropy, of_best = (jnp.full_like(r, 5) for r in results)
    gradients = *pull((of_token, of_entropy, 0 * of_best)), *pull((0 * of_token, 0 * of_entropy, of_best))
    return results, integers, gradients, jax.jvp(floats, (x,), (direction,), has_aux=True)[1][:2]


def check_scores(f, x, temperature, tokens):
    direction = np.random.default_rng(0).integers(-2, 3, x.shape).astype(x.dtype)
    results, integers, gradients, tangents = jax.device_get(f(x, temperature, tokens, direction))
    with np.errstate(over="ignore"):
        log_probs, entropy, ranks = numpy_scores(x, tokens, temperature)
        values, indices = numpy_top_log_probs(x, K, temperature)
    same_bits(integers, (ranks, indices))
    for got, want in zip(results, (log_probs, entropy, values)):
        np.testing.assert_allclose(got, want, rtol=3e-6, atol=1e-5)

    ones = np.ones(len(x))
    of_token = numpy_gradient(x, temperature, tokens[:, None], ones[:, None], 0 * ones)
    of_entropy = numpy_gradient(x, temperature, tokens[:, None], 0 * ones[:, None], ones)
    same_slopes(gradients[0], 5 * (of_token + of_entropy), temperature)
    same_slopes(
        gradients[1],
        numpy_gradient(x, temperature, indices, np.full(indices.shape, 5), 0 * ones),
        temperature,
    )
    for got, slopes in zip(tangents, (of_token, of_entropy)):
        same_slopes(got, (slopes * direction.astype(np.float64)).sum(1), temperature)


@pytest.mark.parametrize("n, dtype", [(8, np.float32), (2500, np.float32), (2500, jnp.bfloat16)])
def test_scores(backend, n, dtype):
    check_scores(jax.jit(lambda *args: scores_and_slopes(backend.ops, *args)), *extreme_batch(n, dtype))


@pytest.mark.parametrize("value", [1e-40, 0.5, 3e38, np.inf])
def test_scores_under_a_temperature_that_xla_folds(backend, value):
    x = extreme_rows(8, np.float32)
    f = jax.jit(lambda x, _, *rest: scores_and_slopes(backend.ops, x, value, *rest))
    check_scores(f, x, np.full(len(x), value, np.float32), np.arange(len(x), dtype=np.int32) % 8)


def test_scores_on_a_sharded_vocabulary():
    mesh = jax.make_mesh((4,), ("v",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    f, specs = (
        jax.jit(lambda *args: scores_and_slopes(go, *args)),
        (jax.P(None, "v"), jax.P(), jax.P(), jax.P(None, "v")),
    )
    with jax.set_mesh(mesh):
        check_scores(lambda *args: f(*jax.device_put(args, specs)), *extreme_batch(32, np.float32))


def check_filters_and_draws(backend, n, dtype):
    x, temperature, _ = extreme_batch(n, dtype)
    keys, f = (
        jax.random.split(jax.random.key(0), len(x)),
        jax.jit(lambda *a: filter_and_sample(backend.ops, *a)),
    )
    for k, p, m in (0, 1, 0), (0, 0.7, 0), (n // 2, 0.9, 0), (0, 1, 0.3), (0, 1, 1e-42), (3, 0.6, 0.1):
        filters = {"top_k": np.int32(k), "top_p": np.float32(p), "min_p": np.float32(m)}
        results = jax.device_get(f(keys, x, {"temperature": temperature, **filters}))
        for row, t, *rest in zip(x, temperature, uniform(keys), *results):
            try:
                check_row(row, {"temperature": t, **filters}, *rest)
            except AssertionError as error:
                raise AssertionError(f"{row[:4]}... at {t} with {filters}") from error


@pytest.mark.parametrize("n, dtype", [(8, np.float32), (700, jnp.bfloat16)])
def test_filters_and_draws(backend, n, dtype):
    check_filters_and_draws(backend, n, dtype)


def test_filters_and_draws_in_rows_that_are_longer_than_the_list(cuda):
    check_filters_and_draws(cuda, 9000, np.float32)


def test_min_p_of_one_at_an_infinite_temperature(backend):
    x = np.float32([[1, 2, 2, -np.inf], [1, np.inf, np.inf, 3]])
    kept = backend.ops.filter_logits(x, temperature=np.inf, min_p=1.0) > -np.inf
    assert kept.tolist() == [[True, True, True, False], [False, True, True, False]]


def test_the_gradient_of_a_draw(backend):
    x, temperature, _ = extreme_batch(8, np.float32)

    def loss(x, temperature):
        tokens, log_probs = backend.ops.sample(jax.random.key(0), x, temperature=temperature)
        return log_probs.sum(), tokens[:, None]

    gradient, tokens = jax.jit(jax.grad(loss, has_aux=True))(x, temperature)
    want = numpy_gradient(x, temperature, np.asarray(tokens), np.ones(tokens.shape), np.zeros(len(x)))
    same_slopes(gradient, want, temperature)


def test_no_step_makes_a_nan_of_finite_input(ops):
    """Without jit, JAX looks at the result of every primitive."""
    x = np.float32([[1, 2, FLOAT32.min, FLOAT32.max], [0, 1, 2, 3], [3, 0, 1e-40, 3]])
    options = {"temperature": np.float32([0.5, 0, 1e-40])}

    def loss(x):
        scores = ops.score_tokens(x, [3, -1, 0], **options)
        drawn = ops.sample(jax.random.key(0), x, top_p=0.9, min_p=-1, **options)
        return (
            scores.log_probs
            + scores.entropy
            + drawn.log_probs
            + ops.top_log_probs(x, 1, **options).values[:, 0]
        ).sum()

    with jax.debug_nans(True), jax.disable_jit():
        value = jax.value_and_grad(loss)(x)[0]
    np.testing.assert_allclose(value, -2 * np.log(2), rtol=1e-6)
