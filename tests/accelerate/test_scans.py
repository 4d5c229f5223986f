"""Scans under accelerate give JAX's bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from accelerated import check as check_any
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from test_sharding import COLLECTIVE, mesh_of

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules.scan import Scan

SHAPE = (300, 100)
X = samples.bits(np.random.default_rng(0), SHAPE, np.int32)


@pytest.fixture(autouse=True)
def _at_any_size(request, monkeypatch):
    if request.function is not test_the_borders:
        monkeypatch.setattr(Scan, "_pays", lambda rule, platform: True)


def check(f, *args, **options):
    return check_any(f, *args, gone=["stablehlo.reduce_window", "chlo.scan"], **options)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
def test_integers(kernels, x64, dtype, axis):
    x = samples.bits(np.random.default_rng(0), SHAPE, dtype)
    check(lambda x: (lax.cumsum(x, axis, True), lax.cummax(x, axis), lax.cummin(x, axis, True)), x)


@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
def test_the_extremes_of_floats(kernels, x64, dtype):
    rng = np.random.default_rng(0)
    x = rng.choice(np.array([-np.inf, -2, -0.0, 0.0, 1, np.inf, np.nan], dtype), SHAPE)
    x = np.where(rng.random(SHAPE) < 0.01, x, np.array(-0.0, dtype))
    check(lambda x: (lax.cummax(x, 1), lax.cummin(x, 0, True)), x, replaced=kernels.name == "cuda")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16])
def test_narrow_terms_are_not_widened_first(kernels, dtype):
    x = samples.bits(np.random.default_rng(0), SHAPE, dtype)

    def f(x):
        return jnp.cumsum(x, 1, np.int32)

    check(f, x)
    assert "stablehlo.convert" not in jax.jit(go.accelerate(f)).lower(x).as_text()


def test_other_conversions_come_first(kernels):
    def f(x):
        narrow = x.astype(np.int8)
        moved = narrow[:100].T.astype(np.int32), jnp.broadcast_to(narrow[0], SHAPE).astype(np.int32)
        return [lax.cumsum(y, 1) for y in (narrow, x.astype(np.float16).astype(np.int32), *moved)]

    check(f, X % 1000)


def test_a_sum_of_floats_stays(kernels):
    check(jnp.cumsum, X.astype(np.float32), replaced=False)


@pytest.mark.parametrize("shape, replaced", [((40_000,), True), ((40_000, 3), False), ((500,), False)])
def test_the_borders(kernels, shape, replaced):
    check(lambda x: jnp.cumsum(x, -1), np.resize(X, shape), replaced=replaced)


def test_under_vmap(kernels):
    check(jax.vmap(jnp.cumsum, 1), X, accelerated=jax.vmap(go.accelerate(jnp.cumsum), 1))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("axis", [0, 1])
def test_meshes(axis_type, axis):
    def f(x):
        return jnp.cumsum(x > 0, axis), lax.cummax(x, axis)

    with jax.set_mesh(mesh_of(axis_type)):
        x = jax.device_put(X, P(*[None] * (1 - axis), ("b", "c")))
        got, want = check(f, x)
        assert not COLLECTIVE.search(jax.jit(go.accelerate(f)).lower(x).compile().as_text())
    assert all(g.sharding == w.sharding for g, w in zip(got, want))
