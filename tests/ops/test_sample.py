import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.sample import check_many_draws, check_sample, filter_and_sample, make_requests, numpy_kept
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import same_bits

from jax_gatherops._src.ops.sample import SAMPLE

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "rows, n, dtype", [(30, 1, np.float32), (200, 37, jnp.bfloat16), (120, 4097, np.float32)]
)
def test_mixed_requests(backend, rows, n, dtype):
    check_sample(backend, rows, n, dtype)


@pytest.mark.parametrize(
    "n, dtype",
    [
        (2, np.float16),
        (4, np.float32),
        (13, np.float32),
        (18, np.float32),
        (64, np.float16),
        (65, np.float32),
    ],
)
def test_short_rows(kernels, n, dtype):
    check_sample(kernels, 141, n, dtype)


@pytest.mark.parametrize(
    "n, dtype",
    [
        (32, np.float32),
        (256, jnp.bfloat16),
        (100, np.float16),
        (380, np.float32),
        (512, np.float32),
        (1024, np.float32),
        (1025, np.float16),
        (4096, jnp.bfloat16),
    ],
)
def test_teams_of_every_size(cuda, n, dtype):
    check_sample(cuda, 141, n, dtype)


@pytest.mark.parametrize("rows, n, draws", [(3, 18, 50_001), (3, 1000, 3001), (40, 20_001, 70)])
def test_more_keys_for_a_row_than_a_gpu_has_room_for(cuda, rows, n, draws):
    check_many_draws(cuda, rows, n, draws)


@pytest.mark.parametrize(
    "n, dtype", [(3, np.float32), (18, jnp.bfloat16), (50, np.float32), (1500, np.float32)]
)
def test_a_short_row_does_not_depend_on_its_neighbours(kernels, n, dtype):
    """Rows share vectors and warps, and skip a filter only if none of them needs it."""
    rng = np.random.default_rng(0)
    x, options = make_requests(rng, 150, n, dtype)
    options["temperature"][::20] = 1e-40
    args = jax.random.split(KEY, len(x)), x, options
    together = jax.jit(lambda args: filter_and_sample(kernels.ops, *args))
    same_bits(together(args), jax.lax.map(together, args))


@pytest.mark.parametrize(
    "rows, n, dtype",
    [
        (300, 9001, np.float16),
        (150, 50_257, jnp.bfloat16),
        (60, 50_257, np.float32),
        (16, 700_001, np.float16),
    ],
)
def test_mixed_requests_of_long_rows(cuda, rows, n, dtype):
    check_sample(cuda, rows, n, dtype)


@pytest.mark.parametrize("n, dtype", [(1000, np.float16), (2047, jnp.bfloat16), (9001, np.float32)])
def test_more_rows_than_a_gpu_holds_at_once(cuda, n, dtype):
    check_sample(cuda, 1200, n, dtype)


@pytest.mark.parametrize("n, dtype", [(4100, np.float32), (20_001, jnp.bfloat16), (160_000, np.float32)])
def test_lists_on_both_sides_of_the_length_that_is_sorted(cuda, n, dtype):
    check_sample(cuda, 200, n, dtype, top_ks=[2, 8, 9, 20, 64, 127, 128, 129, 255, 256, 257])


@pytest.mark.parametrize("n, dtype", [(20_001, np.float32), (50_257, jnp.bfloat16), (70_003, np.float32)])
def test_a_row_does_not_depend_on_its_batch(kernels, n, dtype):
    """On a GPU these batches take blocks and clusters of every size, and a row lies at every alignment."""
    rng = np.random.default_rng(0)
    x, options = make_requests(rng, 33, n, dtype)
    args = jax.random.split(KEY, len(x)), x, options
    run = jax.jit(lambda *args: filter_and_sample(kernels.ops, *args))
    whole = jax.device_get(run(*args))
    for size in (1, 5, 12, 24, 60, 130, 300, 600) if kernels.name == "cuda" else (5,):
        for rows in np.resize(rng.permutation(len(x)), (-(-len(x) // size), size)):
            part, want = jax.tree.map(lambda a: a[rows], (args, whole))  # noqa: B023
            same_bits(run(*part), want, f"in a batch of {size}")


@pytest.mark.parametrize(
    "n, options",
    [
        (12, {}),
        (3000, {"top_k": 9, "top_p": 0.9}),
        (3000, {"top_p": 0.8, "temperature": 2}),
        (600, {"min_p": 0.1}),
    ],
)
def test_draws_follow_the_distribution(kernels, n, options):
    """Pearson's chi-squared test, over tokens in ten groups of about equal probability."""
    draws, row = 4000, np.random.default_rng(n).standard_normal(n).astype(jnp.bfloat16)
    sample = jax.vmap(lambda key: kernels.ops.sample(key, row, **options).tokens)
    counts = np.bincount(jax.jit(sample)(jax.random.split(KEY, draws)), minlength=n)
    exact = row.astype(np.float64)
    kept = numpy_kept(exact, **options)[0]
    assert not counts[~kept].any()
    order = np.argsort(-exact, stable=True)[: kept.sum()]
    p = np.exp(exact[order] / options.get("temperature", 1))
    p /= p.sum()
    groups = np.unique((10 * (p.cumsum() - p)).astype(int), return_inverse=True)[1]
    got, want = np.bincount(groups, counts[order]), np.bincount(groups, draws * p)
    assert ((got - want) ** 2 / want).sum() < 27.9  # the 99.9th percentile with nine degrees of freedom


@pytest.mark.parametrize("n", [20, 1000, 5000])
def test_the_extreme_random_numbers_reach_the_far_tail(kernels, n):
    """The first and the last token have a probability of 1e-9, which float32 would lose beside the rest."""
    x = np.full((2, n), -np.inf, np.float32)
    x[:, [3, n // 2, n - 4]] = np.log([1e-9, 1, 1e-9])
    options = np.float32([1]), np.int32([0]), np.float32([1]), np.float32([0])
    tokens, log_probs = SAMPLE.bind(*map(jnp.asarray, (x, *options, np.uint32([0, 2**32 - 1]))))
    assert tokens.tolist() == [3, n - 4]
    np.testing.assert_allclose(log_probs, np.log(1e-9), rtol=1e-6)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_one_key_or_one_for_each_row(ops, impl):
    key, x = jax.random.key(1, impl=impl), np.zeros((2, 3, 64), np.float32)
    same_bits(ops.sample(key, x).tokens, (jax.random.bits(key, (2, 3), np.uint32) >> 26).astype(np.int32))
    keys = jax.random.split(key, (2, 3))
    want = [[jax.random.bits(k, (), np.uint32) >> 26 for k in row] for row in keys]
    same_bits(ops.sample(keys, x).tokens, np.int32(want))


def test_raw_keys(ops):
    x = np.zeros((3, 64), np.float32)
    for keys in KEY, jax.random.split(KEY, 3):
        same_bits(ops.sample(jax.random.key_data(keys), x), ops.sample(keys, x))


def test_traced_options_that_would_be_refused(backend):
    x, nan = np.float32([[1, 3, 2, 3]] * 3), np.nan
    options = {"temperature": [-1, nan, 1], "top_p": [1, 1, nan], "min_p": [0, 0, nan]}
    filtered = jax.jit(backend.ops.filter_logits)(x, **{k: np.float32(v) for k, v in options.items()})
    assert np.isfinite(filtered).tolist() == [[False, True, False, False]] * 2 + [[True] * 4]


def test_float64_is_rounded_first(ops, x64):
    x = np.float64([1 + 1e-12, 1 + 2e-12, 0])
    same_bits(ops.filter_logits(x, top_k=1), np.float64([1, -np.inf, -np.inf]))
    same_bits(ops.sample(KEY, x, top_k=1), (np.int32(0), np.float32(0)))


def test_gradients_hold_the_kept_tokens_fixed(ops):
    x = np.float32([[np.log(25), 0, np.log(225), -np.inf]] * 2)
    options = {"top_k": 2, "temperature": np.float32([2, 0])}
    token = ops.sample(KEY, x, **options).tokens[0]
    gradient = jax.grad(lambda x: ops.sample(KEY, x, **options).log_probs.sum())(x)
    np.testing.assert_allclose(gradient, [(np.eye(4)[token] - [0.25, 0, 0.75, 0]) / 2, [0] * 4], atol=1e-6)
    passed = jax.vjp(lambda x: ops.filter_logits(x, **options), x)[1](np.ones_like(x))[0]
    same_bits(passed, np.float32([[1, 0, 1, 0], [0, 0, 1, 0]]))


@pytest.mark.parametrize("name", ["temperature", "top_p", "min_p"])
def test_an_option_has_no_derivative(ops, name):
    with pytest.raises(TypeError, match=f"sample: {name} is being differentiated"):
        jax.grad(lambda value: ops.sample(KEY, np.float32([1, 2]), **{name: value}).log_probs)(0.5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_a_sharded_vocabulary(ops, axis_type):
    x = np.random.default_rng(0).standard_normal((4, 64), np.float32)
    run = jax.jit(lambda x: filter_and_sample(ops, KEY, x, {"top_p": np.float32([0.2, 0.5, 0.9, 1])}))
    want = jax.device_get(run(x))
    mesh = jax.make_mesh((2, 2), ("b", "v"), (axis_type,) * 2, devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        got = run(jax.device_put(x, NamedSharding(mesh, P("b", "v"))))
    same_bits(got[:2], want[:2])
    np.testing.assert_allclose(got[2], want[2], atol=1e-6)


@pytest.mark.parametrize("kind", ["explicit", "shard_map"])
def test_the_gradient_where_only_an_option_is_sharded(ops, kind):
    def log_probs(x, keys, temperature):
        rows = jnp.broadcast_to(x, (len(temperature), len(x)))
        return ops.sample(keys, rows, temperature=temperature, top_k=9).log_probs

    def gradient(f):
        return jax.jit(jax.grad(lambda *args: jnp.exp(f(*args)).sum()))

    args = np.linspace(0, 2, 40, dtype=np.float32), jax.random.split(KEY, 4), np.float32([1, 2, 0.5, 3])
    want, specs = jax.device_get(gradient(log_probs)(*args)), (P(), P("b"), P("b"))
    f = jax.shard_map(log_probs, in_specs=specs, out_specs=P("b")) if kind == "shard_map" else log_probs
    with jax.set_mesh(jax.make_mesh((4,), ("b",), (AxisType.Explicit,), devices=jax.devices("cpu"))):
        np.testing.assert_allclose(gradient(f)(*map(jax.device_put, args, specs)), want, atol=1e-6)


def test_vmap_over_a_numpy_option_inside_jit(ops):
    def filtered(top_p):
        return ops.filter_logits(np.float32([1, 0]), top_p=top_p)

    same_bits(jax.jit(lambda: jax.vmap(filtered)(np.float32([0.5, 1])))(), np.float32([[1, -np.inf], [1, 0]]))
