"""Medians and quantiles under accelerate select, and give JAX's bits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import SORTS, check
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from test_sharding import COLLECTIVE, mesh_of

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules import selection

ANY_SORT = [*SORTS, "gatherops_lax_sort"]
Q = np.float32([0, 0.3, 0.5, 1])


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(selection.Selection, "_pays", lambda *_: True)


def data(*shape, dtype=np.float32):
    """Whole numbers without zeros, whose signs an unstable sort may order in any way, and some NaNs."""
    rng = np.random.default_rng(0)
    x = (rng.integers(1, 50, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        x[rng.random(shape) < 0.01] = np.nan
    return x


@pytest.mark.parametrize("f", [jnp.median, jnp.nanmedian])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)], ids=str)
def test_medians(kernels, f, axis):
    check(functools.partial(f, axis=axis, keepdims=axis == 1), data(12, 31, 8), gone=ANY_SORT)


@pytest.mark.parametrize("f", [jnp.quantile, jnp.nanquantile])
@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("axis", [0, 1])
def test_quantiles(kernels, f, method, axis):
    check(lambda x, q: f(x, q, axis, method=method), data(33, 41), Q, gone=ANY_SORT)


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float16, jnp.bfloat16, np.float64], ids=str)
def test_dtypes(kernels, x64, dtype):
    check(lambda x: jnp.nanmedian(x, 1), data(5, 60, dtype=dtype), gone=ANY_SORT)


@pytest.mark.parametrize("shape", [(1, 50), (4, 1, 50)], ids=str)
def test_axes_of_one_element(kernels, shape):
    check(lambda x: (jnp.median(x, -1), jnp.nanpercentile(x, 50 * Q[:1], -1)), data(*shape), gone=ANY_SORT)


def test_long_rows_along_a_leading_axis(kernels):
    check(
        lambda x: (jnp.median(x, 0), jnp.nanquantile(x, Q, 1, method="lower")),
        data(600, 600, 2),
        gone=ANY_SORT,
    )


def test_rows_of_nans(kernels):
    x = data(4, 50)
    x[1], x[2, 1:] = np.nan, -np.nan
    check(lambda x: (jnp.median(x, 1), jnp.nanquantile(x, Q, 1, method="lower")), x, gone=ANY_SORT)


@pytest.mark.parametrize("f", [jnp.quantile, jnp.nanquantile])
@pytest.mark.parametrize("axes", [(0, 0), (2, None), (None, 0)], ids=str)
def test_under_vmap(kernels, f, axes):
    x, q = data(3, 41, 3), np.float32([0.25, 0.5, 1])
    check(jax.vmap(lambda x, q: f(x, q, 1 if x.ndim == 3 else axes[0] // 2 ^ 1), axes), x, q, gone=ANY_SORT)


def test_the_bits_of_a_stable_sort_at_clamped_places(kernels):
    x = np.random.default_rng(0).choice(np.uint32([0, 1 << 31, 0x7FC00001, 0xFFC00002]).view(np.float32), 200)
    places = np.int8([-100, 0, 30, 31, 32, 127])
    check(
        lambda x, i: lax.sort(x).at[i].get(mode="clip", wrap_negative_indices=False), x, places, gone=ANY_SORT
    )


def _index_from_a_gather(x):
    x = lax.sort(x)
    return x[x[jnp.array([3])].astype(int) % 7]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (lambda x: (x, x[jnp.array([3])]))(lax.sort(x)),
        lambda x: lax.sort(x).at[jnp.array([3, 900])].get(mode="fill"),
        lambda x: jnp.quantile(x, np.linspace(0, 1, 65), method="lower"),
        _index_from_a_gather,
    ],
)
def test_other_readers_get_a_sort(kernels, f):
    x = data(400, dtype=np.int32)
    check(f, x)
    assert "gatherops_select" not in jax.jit(go.accelerate(f)).lower(x).as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_rows_gain_no_communication(axis_type):
    def f(x):
        return jnp.median(x, 1)

    with jax.set_mesh(mesh_of(axis_type)):
        x = jax.device_put(data(8, 60), P(("b", "c")))
        got, want = check(f, x, gone=ANY_SORT)
        assert not COLLECTIVE.search(jax.jit(go.accelerate(f)).lower(x).compile().as_text())
        assert got.sharding.is_equivalent_to(want.sharding, 1)
        per_shard = jax.shard_map(
            lambda x: jnp.nanmedian(x, 1), out_specs=P(("b", "c")), in_specs=P(("b", "c"))
        )
        check(per_shard, x, gone=ANY_SORT)


def test_an_export_for_a_platform_without_kernels_sorts_there():
    f, x = jax.jit(go.accelerate(lambda x: jnp.nanmedian(x, 1))), data(8, 60)
    exported = jax.export.export(f, platforms=["cpu", "tpu"], disabled_checks=go.EXPORT_CHECKS)(x)
    assert "@gatherops_select" in exported.mlir_module() and "stablehlo.sort" in exported.mlir_module()
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_array_equal(exported.call(x), np.nanmedian(x, 1))


def test_a_gather_from_the_first_row_alone_needs_the_sort(kernels):
    x = np.random.default_rng(0).normal(size=(128, 9000)).astype(np.float32)
    numbers = lax.GatherDimensionNumbers((), (0, 1), (1,))
    check(lambda x: lax.gather(lax.sort(x), np.int32([[5]]), numbers, (1, 1), mode="clip"), x)
