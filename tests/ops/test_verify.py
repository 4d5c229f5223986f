import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.verify import check_verify, distributions, make_speculation, verify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import same_bits

import jax_gatherops as go
from jax_gatherops._src.ops.verify import VERIFY

KEY = jax.random.key(0)
F32, F16, BF16 = np.float32, np.float16, jnp.bfloat16


@pytest.mark.parametrize(
    "requests, length, n, dtype, draft_dtype",
    [(20, 2, 1, F32, F32), (30, 0, 70, F16, None), (150, 4, 37, BF16, None), (60, 3, 2049, F32, BF16)],
)
def test_mixed_requests(backend, requests, length, n, dtype, draft_dtype):
    check_verify(backend, requests, length, n, dtype, draft_dtype)


@pytest.mark.parametrize(
    "requests, length, n, dtype, draft_dtype",
    [
        (2200, 1, 2500, F16, F32),
        (40, 3, 50_257, BF16, BF16),
        (30, 2, 50_257, F32, None),
        (5, 1, 700_001, F16, F16),
    ],
)
def test_mixed_requests_of_long_rows(cuda, requests, length, n, dtype, draft_dtype):
    check_verify(cuda, requests, length, n, dtype, draft_dtype)


def test_a_request_does_not_depend_on_its_batch_or_its_padding(kernels):
    """On a GPU these batches take blocks and clusters, and share a residual among few blocks or many."""
    rng, is_gpu = np.random.default_rng(0), kernels.name == "cuda"
    args = jax.random.split(KEY, 24), *make_speculation(rng, 24, 2, 50_257 if is_gpu else 999, F32, F32)
    run = jax.jit(lambda *args: verify(kernels.ops, *args))
    whole = jax.device_get(run(*args))
    assert set(whole.counts) >= {1, 2, 3}
    for size in (1, 6, 200) if is_gpu else (5,):
        for rows in np.resize(rng.permutation(24), (-(-24 // size), size)):
            part, want = jax.tree.map(lambda a: a[rows], (args, whole))  # noqa: B023
            same_bits(run(*part), want, f"in a batch of {size}")

    def padded(x):
        return np.concatenate([x, np.full_like(x[:, :1], -1)], 1)

    same_bits(run(args[0], *map(padded, args[1:4]), args[4]), (padded(whole.tokens), whole.counts))


def drafts_by(how, ops, key, drafter, options):
    """Two drafts for each request, and the key that verifies them."""
    if how == "lookup":
        return drafter.argmax(-1), key
    if how == "the same key":
        return ops.sample(key, drafter, **options).tokens, key
    key = jax.random.split(key, len(drafter))
    keys = list(jax.vmap(jax.random.split, out_axes=1)(key))
    if how == "own keys":
        keys[0] = key
    return jnp.stack([ops.sample(k, drafter[:, i], **options).tokens for i, k in enumerate(keys)], 1), key


@pytest.mark.parametrize(
    "how, impl, options",
    [
        ("lookup", "threefry2x32", {"temperature": 2.0, "top_k": 3}),
        ("the same key", "threefry2x32", {"temperature": 1.0}),
        ("splits of own keys", "threefry2x32", {"temperature": 1.5, "top_p": 0.85}),
        ("own keys", "threefry2x32", {"temperature": 2.0, "min_p": 0.4}),
        ("own keys", "rbg", {"temperature": 1.0}),
    ],
)
def test_whole_continuations_follow_the_target(kernels, how, impl, options):
    """Pearson's chi-squared test of the first two tokens together, where the second depends on the first."""
    requests, n, rng = 20_000, 4, np.random.default_rng(1)
    first, second = rng.standard_normal(n, F32), rng.standard_normal((n, n), F32)
    drafter = jnp.broadcast_to(rng.standard_normal((2, n), F32), (requests, 2, n))

    @jax.jit
    def generate(key, fresh_key):
        drafts, key = drafts_by(how, kernels.ops, key, drafter, options)
        x = jnp.stack([jnp.broadcast_to(first, (requests, n)), *jnp.asarray(second)[drafts.T]], 1)
        tokens, counts = kernels.ops.verify(key, x, drafts, None if how == "lookup" else drafter, **options)
        later = kernels.ops.sample(fresh_key, jnp.asarray(second)[tokens[:, 0]], **options).tokens
        return n * tokens[:, 0] + jnp.where(counts > 1, tokens[:, 1], later), counts

    pairs, counts = jax.device_get(generate(jax.random.key(2, impl=impl), jax.random.key(3)))
    p, q, *p_second = (distributions(np.asarray(x), options)[0] for x in (first, drafter[0, 0], *second))
    got, want = np.bincount(pairs, minlength=n * n), requests * (p[:, None] * p_second).ravel()
    assert not got[want == 0].any()
    assert ((got - want)[want > 0] ** 2 / want[want > 0]).sum() < 37.7  # the 99.9th percentile for 16 pairs
    accepted = p[q.argmax()] if how == "lookup" else np.minimum(p, q).sum()
    assert 0.05 < accepted < 0.95 and abs((counts > 1).mean() - accepted) < 0.012


def test_a_perfect_drafter_is_never_rejected(kernels):
    """These are more drafts than a warp judges at once. A draft that is no token ends them anywhere."""
    x = np.random.default_rng(0).standard_normal((4, 71, 9), F32)
    drafts = np.array(kernels.ops.sample(KEY, x[:, :-1], top_p=0.8).tokens)
    drafts[1, 31], drafts[2, 32], drafts[3, 65] = -1, 9, -1
    tokens, counts = kernels.ops.verify(KEY, x, drafts, x[:, :-1], top_p=0.8)
    assert counts.tolist() == [71, 32, 33, 66]
    for row, wanted, count in zip(np.asarray(tokens), drafts, counts.tolist()):
        same_bits(row[: count - 1], wanted[: count - 1])


def test_the_extreme_random_numbers(backend):
    """The least accepts nothing with p = 0, and the greatest rejects nothing with p = q."""
    never = -np.inf
    p = [[never, 0, 0], [0, 0, never], [0, 0, never], [-40, 0, never]]
    q = [[0, never, never], [0, 0, never], [0, 0, -50], [-50, 0, -50]]
    x = np.stack([p, np.full((4, 3), [never, never, 0])], 1).astype(F32)
    options = F32([1]), np.int32([0]), F32([1]), F32([0])
    bits = np.uint32([[0, 0], [0, 2**32 - 1], [2**32 - 1, 0], [2**31, 0]])
    run = VERIFY.plain if backend.name == "reference" else VERIFY.bind
    drafts, draft_logits = np.int32([[0], [1], [2], [2]]), F32(q)[:, None]
    tokens, _ = jax.jit(run)(x, *options, bits, drafts=drafts, draft_logits=draft_logits)
    # Rounding leaves the third request no residual, and the fourth a tiny one.
    assert tokens.tolist() == [[1, -1], [1, 2], [1, -1], [0, -1]]


def test_drafts_of_any_integer_type(backend, x64):
    x = np.float64([[0, 9, 1], [9, 0, 1], [0, 1, 9]])
    for drafts, count in (np.uint8([1, 0]), 3), (np.int64([1, 2**32]), 2):
        assert backend.ops.verify(KEY, x, drafts, temperature=0).counts == count


def test_it_runs_inside_a_function_that_is_differentiated():
    x = F32([[0, 9, 1], [9, 0, 1]])
    gradient = jax.grad(lambda x: x[1, go.verify(KEY, x, [1], x[:1], temperature=0).tokens[1]])(x)
    same_bits(gradient, F32([[0, 0, 0], [1, 0, 0]]))


def test_no_probabilities_are_stored(kernels):
    x, drafts, q = (
        jax.ShapeDtypeStruct(*a) for a in (((8, 5, 150_000), BF16), ((8, 4), "int32"), ((8, 4, 150_000), F16))
    )
    memory = jax.jit(kernels.ops.verify).lower(KEY, x, drafts, q).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 150_000


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_a_sharded_vocabulary(axis_type):
    x = np.random.default_rng(0).standard_normal((4, 3, 64), F32)
    run = jax.jit(lambda x: go.verify(KEY, x, np.ones((4, 2), np.int32), x[:, 1:]))
    want = jax.device_get(run(jax.device_put(x, jax.devices("cpu")[0])))
    mesh = jax.make_mesh((2, 2), ("b", "v"), (axis_type,) * 2, devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        same_bits(run(jax.device_put(x, NamedSharding(mesh, P("b", None, "v")))), want)
