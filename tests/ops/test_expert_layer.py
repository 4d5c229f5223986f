"""expert_layer against a dense layer in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.ragged_dot import check_decoding
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import same_bits
from test_sharding import mesh_of

import jax_gatherops as go

GROUPS, WIDTH, HIDDEN = 4, 40, 24


def arguments(tokens, dtype=np.float32, gated=True, seed=0):
    """Some visits are to no expert."""
    rng = np.random.default_rng(seed)
    experts = np.argsort(rng.random((tokens, GROUPS + 2)))[:, :3].astype(np.int32) - 1
    shapes = (tokens, WIDTH), (tokens, 3), (GROUPS, WIDTH, HIDDEN * (1 + gated)), (GROUPS, HIDDEN, WIDTH)
    return experts, *((rng.normal(size=s) / (5 if len(s) == 3 else 1)).astype(dtype) for s in shapes)


def dense(experts, x, weights, up, down, activation=None):
    h = jnp.einsum("nd,edh->neh", x, up)
    h = activation(h) if activation else jax.nn.silu(h[..., :HIDDEN]) * h[..., HIDDEN:]
    return jnp.einsum("nj,nje,neh,ehd->nd", weights, jax.nn.one_hot(experts, GROUPS, dtype=x.dtype), h, down)


def with_gradients(layer):
    def run(experts, *floats):
        out, pullback = jax.vjp(lambda *a: layer(experts, *a), *floats)
        return out, *pullback(jnp.ones_like(out).at[..., ::2].set(-1))

    return run


def assert_like_dense(got, experts, *floats, tolerance, layer=dense):
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        want = jax.jit(with_gradients(layer))(experts, *(np.float64(a) for a in floats))
    for g, w in zip(got, jax.device_get(want), strict=True):
        assert np.linalg.norm(np.float64(g) - w) <= tolerance * np.linalg.norm(w)


def sparse(ops, **options):
    return lambda experts, x, weights, up, down: ops.expert_layer(x, experts, weights, up, down, **options)


@pytest.mark.parametrize(
    "tokens, dtype", [(1, jnp.bfloat16), (300, jnp.bfloat16), (40, np.float16), (9, np.float32)]
)
def test_swiglu(backend, tokens, dtype):
    args, run = arguments(tokens, dtype), jax.jit(with_gradients(sparse(backend.ops)))
    got = run(*args)
    assert {g.dtype for g in got} == {np.dtype(dtype)}
    assert_like_dense(got, *args, tolerance=1e-2 if dtype is jnp.bfloat16 else 2e-3)
    same_bits(run(*args), got)


@pytest.mark.parametrize(
    "tokens, groups, width, hidden", [(1, 6, 1160, 712), (5, 64, 72, 40), (2, 24, 67, 129)]
)
@pytest.mark.parametrize("form", ["joined", "pair"])
def test_decoding(kernels, tokens, groups, width, hidden, form):
    check_decoding(kernels, tokens, groups, width, hidden, form)


def test_decoding_under_vmap(kernels):
    experts, x, weights, up, down = arguments(5, np.float16)
    got = jax.vmap(sparse(go), (0, 0, 0, None, None))(
        experts[:, None], x[:, None], weights[:, None], up, down
    )
    np.testing.assert_allclose(got[:, 0], sparse(go)(experts, x, weights, up, down), rtol=1e-2, atol=1e-2)


def test_a_pair_of_matrices_is_never_joined(kernels):
    def layer(experts, x, weights, up, down):
        return go.expert_layer(x, experts, weights, tuple(jnp.split(up, 2, 2)), down)

    experts, x, weights, up, down = args = arguments(50, jnp.bfloat16)
    assert_like_dense(jax.jit(with_gradients(layer))(*args), *args, tolerance=1e-2)
    text = jax.jit(go.expert_layer).lower(x, experts, weights, tuple(np.split(up, 2, 2)), down).as_text()
    assert f"{GROUPS}x{WIDTH}x{2 * HIDDEN}" not in text


def test_an_activation_that_fails_on_empty_rows(backend):
    def normalised(h):
        return h / jnp.linalg.norm(h, axis=-1, keepdims=True)

    args = arguments(50, np.float16, gated=False)
    got = jax.jit(with_gradients(sparse(backend.ops, activation=normalised)))(*args)
    assert_like_dense(got, *args, tolerance=5e-3, layer=lambda *a: dense(*a, normalised))


@pytest.mark.parametrize("experts, want", [([[0], [-1]], 1), ([[-1], [-1]], 0)])
def test_empty_rows_do_not_reach_the_weights_of_an_activation(ops, experts, want):
    def total(gain):
        def normalised(h):
            return gain * h / jnp.linalg.norm(h, axis=1, keepdims=True)

        x, matrices = np.ones((2, 1), np.float32), np.ones((1, 1, 1), np.float32)
        return ops.expert_layer(x, experts, x, matrices, matrices, activation=normalised).sum()

    assert jax.grad(total)(1.0) == want


@pytest.mark.parametrize("x, weight, down, want", [(2**15, 4, 2**-7, 2**10), (2**-7, 2**-20, 2**14, 2**-13)])
def test_weights_keep_float16_rows_in_range(backend, x, weight, down, want):
    x, up, down = np.float16([[x]]), np.float16([[[1]]]), np.float16([[[down]]])
    got = backend.ops.expert_layer(x, [[0]], np.float32([[weight]]), up, down, activation=jax.nn.relu)
    same_bits(got, np.float16([[want]]))


def test_dropped_visits_and_idle_experts_reach_nothing(backend):
    experts, x, weights, up, down = arguments(30, jnp.bfloat16)
    experts[experts == 2] = -1
    kept = np.where(np.asarray(go.route(experts, GROUPS, capacity=7).slots) >= 0, experts, -1)
    hostile = np.where(kept < 0, np.nan, weights).astype(x.dtype), up.copy(), down.copy()
    hostile[1][2] = hostile[2][2] = np.nan
    got = jax.jit(with_gradients(sparse(backend.ops, capacity=7)))(experts, x, *hostile)
    assert_like_dense(got, kept, x, weights, up, down, tolerance=1e-2)


def test_no_tokens(ops):
    experts, x, weights, up, down = arguments(0)
    out, _, _, d_up, _ = with_gradients(sparse(ops))(experts, x, weights, up, down)
    assert out.shape == (0, WIDTH) and not d_up.any()


def test_vmap_with_shared_experts(kernels):
    args = arguments(60, np.float16)

    def layer(experts, x, weights, up, down):
        split = (a.reshape(3, 20, -1) for a in (experts, x, weights))
        return jax.vmap(sparse(go), (0, 0, 0, None, None))(*split, up, down).reshape(x.shape)

    assert_like_dense(jax.jit(with_gradients(layer))(*args), *args, tolerance=2e-3)


@pytest.mark.parametrize("split", ["experts", "hidden"])
def test_inside_shard_map(split):
    axes = ("b", "c")
    up_spec, down_spec = (P(axes), P(axes)) if split == "experts" else (P(None, None, axes), P(None, axes))

    @jax.shard_map(in_specs=(P(), P(), P(), up_spec, down_spec), out_specs=P())
    def on_each_device(experts, x, weights, up, down):
        first = lax.axis_index(axes) * len(down) if split == "experts" else 0
        return lax.psum(go.expert_layer(x, experts, weights, up, down, first_expert=first), axes)

    args = arguments(20)
    with jax.set_mesh(mesh_of(AxisType.Auto)):
        layer = with_gradients(lambda *a: on_each_device(*a[:3], tuple(jnp.split(a[3], 2, 2)), a[4]))
        got = jax.jit(layer)(*args)
    assert_like_dense(got, *args, tolerance=1e-5)
