"""score_tokens and top_log_probs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.score import (
    PATTERNS,
    check_many_tokens,
    check_score_tokens,
    numpy_scores,
    some_logits,
    some_temperatures,
)
from cases.sort import numpy_sort
from cases.top_log_probs import check_top_log_probs
from jax.sharding import AxisType
from support import same_bits, same_up_to_rounding

import jax_gatherops as go

DTYPES = samples.FLOATS[:3]


def everything(x, tokens, temperature, k=7):
    def scores(x):
        found = go.score_tokens(x, tokens, temperature=temperature)
        return (found.log_probs + found.entropy).sum(), found

    gradient, found = jax.grad(scores, has_aux=True)(x)
    return *found, gradient, *go.top_log_probs(x, k, temperature=temperature)


@pytest.mark.parametrize(
    "pattern, dtype", list(zip(PATTERNS, DTYPES * 3)) + [("odd", d) for d in DTYPES[1:]], ids=str
)
def test_data(backend, pattern, dtype):
    check_score_tokens(backend, (25, 4999), dtype, pattern)
    check_top_log_probs(backend, (25, 4999), 20, dtype, pattern)


@pytest.mark.parametrize("n", [1, 2, 9, 1024, 2049, 70_000])
def test_lengths(kernels, n):
    check_score_tokens(kernels, (2, 5, n), jnp.bfloat16, "tied")
    check_top_log_probs(kernels, (2, 5, n), min(n, 33))


@pytest.mark.parametrize(
    "n, k, dtype, pattern",
    [
        (4, 4, np.float16, "odd"),
        (16, 16, np.float32, "tied"),
        (32, 9, jnp.bfloat16, "masked"),
        (64, 8, np.float32, "odd"),
    ],
)
def test_short_rows(kernels, n, k, dtype, pattern):
    check_score_tokens(kernels, (141, n), dtype, pattern)
    check_top_log_probs(kernels, (141, n), k, dtype, pattern)


@pytest.mark.parametrize("n, k", [(7, 2), (33, 10), (700, 11), (1025, 3), (2048, 5)])
def test_teams_of_every_size(cuda, n, k):
    check_score_tokens(cuda, (141, n), pattern="odd")
    check_top_log_probs(cuda, (141, n), k, pattern="tied")


@pytest.mark.parametrize(
    "n, count, dtype, pattern", [(128, 128, np.float16, "odd"), (3001, 1025, np.float32, "masked")]
)
def test_many_tokens_against_shared_rows(kernels, n, count, dtype, pattern):
    check_many_tokens(kernels, 5, n, count, dtype, pattern)


def test_two_tokens_against_shared_rows_that_fill_a_gpu(cuda):
    x, tokens = jax.ShapeDtypeStruct((105, 40_001), jnp.bfloat16), np.zeros((2, 105), np.int32)
    assert "gatherops_rank_tokens" in jax.jit(jax.vmap(go.score_tokens, (None, 0))).lower(x, tokens).as_text()
    check_many_tokens(cuda, *x.shape, len(tokens), x.dtype, "tied")


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_gradients_of_shared_rows_at_every_pair_of_alignments(kernels, dtype):
    """Nine rows of an odd length and their 72 gradients begin at all pairs of places within 16 bytes."""
    x = some_logits(np.random.default_rng(0), (9, 1001), dtype, "flat")
    tokens = np.arange(500, 572).reshape(8, 9)
    gradient = jax.grad(lambda x, tokens: go.score_tokens(x, tokens).log_probs.sum())
    got = jax.jit(jax.vmap(gradient, (None, 0)))(x, tokens)
    assert np.all(np.float32(got) != 0)
    same_bits(got, jax.jit(gradient)(np.broadcast_to(x, got.shape), tokens))


def test_a_shared_row_is_weighed_once(kernels):
    """In either mode of differentiation too. One float32 for each pair of token and logit would be 400 MB."""
    x, tokens = jnp.zeros(20_000), jnp.zeros(5000, np.int32)

    def scores(x, tokens):
        return jax.vmap(lambda token: go.score_tokens(x, token)[:2])(tokens)

    def derivatives(x, tokens):
        results, pull = jax.vjp(lambda x: scores(x, tokens), x)
        return pull(results), jax.jvp(lambda x: scores(x, tokens), (x,), (x,))

    lowered = jax.jit(derivatives).lower(x, tokens)
    assert "gatherops_token_log_probs" in lowered.as_text() and "5000x20000" not in lowered.as_text()
    compiled = lowered.compile()
    assert "gatherops_rank_tokens" not in compiled.as_text(), "the ranks are not used"
    assert compiled.memory_analysis().temp_size_in_bytes < 2e6


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
@pytest.mark.parametrize("vocabulary", [None, "v"])
def test_many_tokens_on_a_mesh(axis_type, vocabulary):
    rng = np.random.default_rng(0)
    x, tokens = some_logits(rng, (2, 512), jnp.bfloat16, "tied"), samples.ids(rng, (64, 2), 512, hostile=0.1)
    tokens[0] = np.float32(x).argmax(1)
    run = jax.jit(jax.vmap(lambda x, own: go.score_tokens(x, own, temperature=[1, 0]), (None, 0)))
    with jax.default_device(jax.devices("cpu")[0]):
        want = jax.device_get(run(x, tokens))
    with jax.set_mesh(jax.make_mesh((2, 2), ("b", "v"), (axis_type,) * 2, devices=jax.devices("cpu"))):
        args = jax.device_put((x, tokens), (jax.P(None, vocabulary), jax.P("b")))
        (same_up_to_rounding if vocabulary else same_bits)(run(*args), want)
        assert not re.search(r"512\]\S* all-gather", run.lower(*args).compile().as_text())


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_vocabularies_of_real_size(cuda, dtype, pattern):
    check_score_tokens(cuda, (10, 151_936), dtype, pattern)
    check_top_log_probs(cuda, (10, 50_257), 50, dtype, pattern)


@pytest.mark.parametrize("k", [1, 32, 64, 65, 256, 257, 1025, 2049, 30_000])
def test_k(cuda, k):
    check_top_log_probs(cuda, (3, 300_001), k, jnp.bfloat16)
    check_top_log_probs(cuda, (3, 30_000), k, pattern="tied")


def test_one_row_and_none(backend):
    check_score_tokens(backend, (7,))
    check_top_log_probs(backend, (7,), 7)
    check_score_tokens(backend, (0, 7))
    check_top_log_probs(backend, (3, 7), 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ranks_and_indices_have_the_order_of_top_k(backend, dtype):
    """Subnormals differ, zeros of both signs tie, and NaNs of either sign come first."""
    rng = np.random.default_rng(0)
    x, tokens = samples.keys(rng, (60, 4500), dtype, "specials"), samples.ids(rng, (60,), 4500)
    order = numpy_sort(x, -1, True)[1]
    want = (order == tokens[:, None]).argmax(-1).astype(np.int32), order[:, :9]
    backend.check(
        lambda ops, x: (ops.score_tokens(x, tokens).ranks, ops.top_log_probs(x, 9).indices), x, want=want
    )


@pytest.mark.parametrize("dtype, n", [(jnp.bfloat16, 4099), (np.float32, 2051), (np.float16, 33_001)])
def test_a_row_has_the_same_bits_in_any_batch_and_at_any_address(kernels, dtype, n):
    """The length is odd, so the copies of a row begin at every alignment. Many rows change the kernels."""
    rng = np.random.default_rng(0)
    args = some_logits(rng, (3, n), dtype, "normal"), samples.ids(rng, (3,), n), np.float32([1, 0.7, 2])
    alone = [jax.device_get(jax.jit(everything)(*(a[i] for a in args))) for i in range(3)]
    for count in (24, 2400) if kernels.name == "cuda" and n < 5000 else (24,):
        rows = np.arange(count) % 3
        want = [np.stack(results)[rows] for results in zip(*alone)]
        kernels.check(lambda _, *a: everything(*a), *(a[rows] for a in args), want=want)
    rows = np.arange(6) % 3
    mapped = jax.jit(jax.vmap(everything, (None, 0, 0)))(args[0][1], args[1][rows], args[2][rows])
    same_bits([r[4] for r in mapped], alone[1])


@pytest.mark.parametrize("n", [5, 50, 700])
def test_a_short_row_does_not_depend_on_its_neighbours(kernels, n):
    rng = np.random.default_rng(0)
    x, temperature = some_logits(rng, (150, n), np.float32, "normal"), some_temperatures(rng, 150)
    x[::3] *= np.float32(1e-39)
    temperature[::20] = 1e-40
    args, run = (x, samples.ids(rng, (150,), n), temperature), jax.jit(lambda args: everything(*args, k=4))
    together, alone = run(args), jax.lax.map(run, args)
    same_bits(together[:3] + together[4:], alone[:3] + alone[4:])  # XLA has a part in the gradient


@pytest.mark.parametrize("n, k", [(18, 4), (700, 4), (700, 50), (30_001, 4)])
def test_both_functions_give_a_token_the_same_bits(kernels, n, k):
    rng = np.random.default_rng(0)
    x, temperature = some_logits(rng, (10, n), np.float32, "normal"), some_temperatures(rng, 10)
    values, indices = go.top_log_probs(x, k, temperature=temperature)
    scores = go.score_tokens(x, indices[:, 3], temperature=temperature)
    same_bits((scores.log_probs, scores.ranks), (values[:, 3], np.full(10, 3, np.int32)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_tokens_of_any_width_and_float64_logits(backend, x64, dtype):
    rng = np.random.default_rng(0)
    x, tokens = 1 + 1e-7 * rng.standard_normal((40, 200)), samples.ids(rng, (40,), 200, dtype, hostile=0.5)
    same_up_to_rounding(backend.ops.score_tokens(x, tokens), numpy_scores(x.astype(np.float32), tokens))


def test_extreme_temperatures(backend):
    x = np.tile(np.float32([1, 3, -np.inf, 3]), (5, 1))
    temperature = np.float32([0, -1, np.nan, 1e-30, np.inf])
    run = jax.jit(
        lambda t: (
            backend.ops.top_log_probs(x, 4, temperature=t),
            backend.ops.score_tokens(x, [3] * 5, temperature=t),
        )
    )
    (values, _), scores = run(temperature)
    want = np.float32([[1, 0, 0, 0]] * 3 + [[1 / 2, 1 / 2, 0, 0], [1 / 3, 1 / 3, 1 / 3, 0]])
    same_up_to_rounding((np.exp(values), np.exp(scores.log_probs)), (want, want[:, 1]))
    same_up_to_rounding(np.exp(scores.entropy), np.float32([1, 1, 1, 2, 3]))


def test_an_ignored_token_has_no_gradient_whatever_its_row_holds(backend):
    x = np.float32([[0, np.nan], [-np.inf, -np.inf], [np.inf, 0], [1, 2]])
    total, gradient = jax.value_and_grad(lambda x: backend.ops.score_tokens(x, [-100] * 4).log_probs.sum())(x)
    assert total == 0 and not np.any(gradient)


def test_forward_mode_and_second_order_beside_masked_logits(ops):
    x, mask = np.float32([0.5, -1, 2]), np.float32([-np.inf])

    def loss(x):
        return (
            sum(ops.score_tokens(jnp.append(x, mask), 1, temperature=0.5)[:2])
            + ops.top_log_probs(x, 2).values[1]
        )

    def plain(x):
        log_p = jax.nn.log_softmax(x / 0.5)
        return log_p[1] - jnp.exp(log_p) @ log_p + jax.nn.log_softmax(x)[0]

    for derivative in (jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.jacfwd(f))):
        same_up_to_rounding(jax.jit(derivative(loss))(x), jax.jit(derivative(plain))(x))


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_the_temperature_has_no_derivative(ops, differentiate):
    x = np.float32([1, 2])
    with pytest.raises(TypeError, match="score_tokens: temperature is being differentiated"):
        differentiate(lambda t: ops.score_tokens(x, 0, temperature=t).entropy)(1.0)
    with pytest.raises(TypeError, match="top_log_probs: temperature is being differentiated"):
        differentiate(jax.jit(lambda t: ops.top_log_probs(x, 1, temperature=t).values[0]))(1.0)


def test_neither_pass_widens_the_logits(kernels):
    def loss(x):
        return sum(go.score_tokens(x, np.arange(4))[:2]).sum() + go.top_log_probs(x, 3).values.sum()

    text = jax.jit(jax.grad(loss)).lower(jnp.zeros((4, 9000), jnp.bfloat16)).as_text()
    assert "4x9000xbf16" in text and "4x9000xf32" not in text
