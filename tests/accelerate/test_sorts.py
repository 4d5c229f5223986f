"""Sorts and top-k under accelerate give JAX's bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from accelerated import SHAPE, SORTS, X, check, is_replaced
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import path_log, same_bits
from test_sharding import COLLECTIVE, mesh_of

import jax_gatherops as go


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, *samples.FLOATS], ids=str)
@pytest.mark.parametrize("shape", [(2, 70_001), (3000, 40)], ids=["long", "short"])
def test_the_order_is_that_of_jax(kernels, x64, dtype, shape):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(shape) < 0.5, *(samples.keys(rng, shape, dtype, p) for p in ("specials", "bits")))
    x[1] = samples.keys(rng, shape[1:], dtype, "specials")
    if dtype == jnp.bfloat16:  # XLA may take these through float32, which keeps only the sign of a NaN
        x = np.where(x != x, x.view(np.uint16) & 0x8000 | 0x7FC0, x.view(np.uint16)).view(dtype)
    with_top_k = [17 if kernels.name == "cuda" and shape[1] >= 1024 else 3, shape[1] // 3, shape[1]] * (
        dtype is not bool
    )

    def top_k(x, k):
        values, indices = lax.top_k(x, k)
        loses_sign = dtype == jnp.bfloat16 and kernels.name == "cuda"  # of a NaN, at some sizes
        return jnp.where(values != values, jnp.nan, values) if loses_sign else values, indices

    check(lambda x: (jnp.sort(x), jnp.argsort(x), [top_k(x, k) for k in with_top_k]), x)


@pytest.mark.parametrize("num_keys", [1, 2, 3, 4])
def test_keys_and_payloads(kernels, num_keys):
    rng, shape = np.random.default_rng(0), (3, 9000, 4)
    keys = [samples.keys(rng, shape, dtype, "specials") for dtype in (np.int8, np.float32, np.float16)]
    payloads = [samples.keys(rng, shape, np.int16, "bits"), samples.summands(rng, shape, np.complex64)]

    @jax.jit
    def f(*operands):
        positions = [lax.broadcasted_iota(np.int32, shape, axis) for axis in (1, 2)]
        results = lax.sort((*operands[:3], *positions, *operands[3:]), 1, num_keys=num_keys)
        return results[num_keys % 2 :]

    check(f, *keys, *payloads)


def test_the_payloads_of_many_rows(cuda):
    rng, shape = np.random.default_rng(0), (2, 64, 4099)
    operands = [samples.keys(rng, shape, dtype, "specials") for dtype in (np.int8, np.float32, np.int32)]
    operands.append(samples.summands(rng, shape, np.complex64))
    with path_log("cuda") as taken:
        check(jax.vmap(lambda *operands: lax.sort(operands, num_keys=2)), *operands)
    assert "gather.on_chip" in taken


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.float16])
def test_a_small_k_has_the_order_of_a_larger_one(kernels, dtype):
    """On a GPU, XLA's own kernel for k up to 16 has no fixed place for a NaN."""
    x = samples.keys(np.random.default_rng(0), (4, 70_001), dtype, "specials")
    x = np.where(x != x, np.nan, x).astype(dtype)  # XLA may take bfloat16 through float32
    small = jax.jit(go.accelerate(lambda x: lax.top_k(x, 16)[1]))
    assert is_replaced(small.lower(x).as_text())
    same_bits(small(x), lax.top_k(x, 17)[1][:, :16])


@pytest.mark.parametrize("f", [lax.approx_max_k, lax.approx_min_k])
@pytest.mark.parametrize("options", [{}, {"reduction_dimension": 0}, {"aggregate_to_topk": False}], ids=str)
def test_the_approximate_top_k(kernels, f, options):
    x = X.T if options.get("reduction_dimension") == 0 else X
    check(lambda x: f(x, 30, **options), x, gone=[*SORTS, "ApproxTopK"])
    check(jax.grad(lambda x: (f(x, 30, **options)[0] ** 2).sum()), x, gone=[*SORTS, "ApproxTopK"])


def test_top_k_along_another_axis(kernels):
    check(lambda x: lax.top_k(x, 50, axis=0), X.T)


def test_weak_types_stay_weak(kernels):
    got, _ = check(lambda x: lax.sort((x, jnp.full(SHAPE, 1.0)), num_keys=1), X)
    assert got[1].weak_type


def test_a_gradient_keeps_the_sign_of_its_zeros(kernels):
    def gradient(f):
        return lambda x, g: jax.vjp(f, x)[1](g)[0]

    check(gradient(jnp.sort), X, -0.0 * X, accelerated=gradient(go.accelerate(jnp.sort)))


def test_the_choice_counts_what_vmap_adds(kernels):
    def by_two_keys(x):
        return jnp.lexsort((x, x % 3))

    rows = np.resize(X, (50_000, 12))
    check(by_two_keys, rows[0], replaced=False)
    check(jax.vmap(by_two_keys), rows, accelerated=jax.vmap(go.accelerate(by_two_keys)))


@pytest.mark.parametrize("x", [X.astype(np.complex64), X.astype(jnp.float8_e5m2), X[:, :0]])
def test_what_the_kernels_do_not_take(kernels, x):
    check(jnp.argsort, x, replaced=False)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_meshes(axis_type):
    def f(x):
        per_shard = jax.shard_map(jnp.sort, in_specs=P(("b", "c")), out_specs=P(("b", "c")))
        return per_shard(x), lax.sort((x, -x), num_keys=1), jnp.argsort(x)

    with jax.set_mesh(mesh_of(axis_type)):
        x = jax.device_put(X, P(("b", "c")))
        got, want = check(f, x)
        assert not COLLECTIVE.search(jax.jit(go.accelerate(f)).lower(x).compile().as_text())
        same_bits(go.accelerate(f)(x), want)
    assert all(g.sharding == w.sharding for g, w in zip(*map(jax.tree.leaves, (got, want))))


@pytest.mark.parametrize("x", [X, X.ravel()], ids=["rows", "one_row"])
@pytest.mark.parametrize("f", [jnp.sort, lambda x: lax.top_k(x, 8)[1]], ids=["sort", "top_k"])
def test_an_automatically_sharded_sort_axis(x, f):
    x = jax.device_put(x, NamedSharding(mesh_of(AxisType.Auto), P(*[None] * (x.ndim - 1), "c")))
    got, want = jax.jit(go.accelerate(f))(x), jax.jit(f)(x)
    same_bits(got, want)
    assert got.sharding.is_equivalent_to(want.sharding, x.ndim)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_an_export_chooses_for_each_platform(platform):
    """Two keys on short rows gain on a CPU only."""
    f, x = jax.jit(go.accelerate(lambda x: jnp.lexsort((x, x % 3)))), X[:, :50]
    platforms = list(dict.fromkeys(["cpu", "tpu", platform]))
    exported = jax.export.export(f, platforms=platforms, disabled_checks=go.EXPORT_CHECKS)(x)
    text = exported.mlir_module()
    assert "@gatherops_lax_sort" in text and "stablehlo.sort" in text and "gatherops_accelerate =" not in text
    with jax.default_device(jax.devices("cpu")[0]):
        same_bits(exported.call(x), jnp.lexsort((x, x % 3)))


def test_a_payload_of_less_than_a_byte(kernels):
    check(lambda x: lax.sort((x, (x % 4).astype(jnp.float4_e2m1fn)))[1].astype(np.float32), X)


@pytest.mark.filterwarnings("error")
@pytest.mark.skipif("cuda" not in go.backends(), reason="built without CUDA")
def test_k_of_zero_leaves_the_other_ops_accelerated():
    f = jax.jit(go.accelerate(lambda x: (lax.top_k(x, 0), lax.sort(x))))
    assert "gatherops_lax_sort" in f.trace(X).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="JAX's top_k refuses a reduced operand")
def test_a_reduced_operand():
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        check(lambda x: lax.top_k(x, 3), jax.device_put(X, P(reduced={"b"})))
