"""searchsorted and isin under accelerate: what is recognised, and what only looks like them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from accelerated import check
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from test_sharding import COLLECTIVE, mesh_of

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules import lookups

LOOP, REDUCTION = ["stablehlo.while"], ["stablehlo.reduce"]
LOOKUPS = {
    "left": (jnp.searchsorted, LOOP),
    "right": (lambda table, x: jnp.searchsorted(table, x, "right"), LOOP),
    "isin": (lambda table, x: jnp.isin(x, table), REDUCTION),
    "inverted": (lambda table, x: jnp.isin(x, table, invert=True), REDUCTION),
}


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    for rule in (lookups.Search, lookups.Membership):
        monkeypatch.setattr(rule, "_pays", lambda *_: True)


def data(*shapes, dtype=np.float32):
    """Tables are not sorted, so any other probe than JAX's would show."""
    rng = np.random.default_rng(0)
    pool = np.concatenate([samples.keys(rng, (20,), dtype, pattern) for pattern in ("specials", "bits")])
    return [rng.choice(pool, shape) for shape in shapes]


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, *samples.FLOATS], ids=str)
def test_dtypes(kernels, x64, name, dtype):
    f, gone = LOOKUPS[name]
    check(lambda table, x: f(table, x), *data((23,), (300,), dtype=dtype), gone=gone)


@pytest.mark.parametrize("name", ["left", "inverted"])
@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None), (1, 1), (None, 1), (1, None)], ids=str)
@pytest.mark.parametrize("outer", [(0, 0), (None, 2), (2, None)], ids=str)
def test_under_any_vmap(kernels, name, axes, outer):
    f, gone = LOOKUPS[name]
    shapes = [[9], [6]]
    for size, (shape, axis) in itertools.chain.from_iterable(
        zip([size] * 2, zip(shapes, mapped)) for size, mapped in ((6, axes), (3, outer))
    ):
        if axis is not None:
            shape.insert(axis, size)
    outer = [axis and min(axis, len(shape) - 1) for axis, shape in zip(outer, shapes)]
    check(jax.vmap(jax.vmap(f, axes), tuple(outer)), *data(*shapes), gone=gone)


@pytest.mark.parametrize("shape", [(1,), (1, 7), (5, 1, 4), ()], ids=str)
def test_shapes_of_queries(kernels, shape):
    for f, gone in LOOKUPS["left"], LOOKUPS["isin"]:
        check(jax.vmap(f), *data((4, 9), (4, *shape)), gone=gone)


EDGES = np.linspace(-2, 2, 41, dtype=np.float32)
USERS = {
    "interp": lambda x: jnp.interp(x, EDGES, EDGES**2),
    "gradient_of_interp": jax.grad(lambda x: jax.checkpoint(jnp.interp)(x, EDGES, EDGES**2).sum()),
    "digitize": lambda x: jnp.digitize(x, EDGES[::-1], right=True),
    "histogram": lambda x: jnp.histogram(x, EDGES)[0],
    "choice": lambda x: jax.random.choice(jax.random.key(0), 64, (500,), p=(x[:64] > 0) / 64),
    "unrolled": lambda x: jnp.searchsorted(EDGES, x, method="scan_unrolled"),
    "mixed_dtypes": lambda x: jnp.searchsorted(jnp.arange(-3, 4), x),
}


@pytest.mark.parametrize("name", USERS)
def test_functions_that_search(kernels, name):
    x = np.random.default_rng(0).normal(size=300).astype(np.float32).round(1)
    check(USERS[name], x, gone=["TOTALORDER"])


def bisection(table, x, *, first=0, steps=5, shift=0, swap=False, both=False):
    """With the defaults, this is searchsorted for a table of 16 to 31 integers."""

    def step(bounds, _):
        low, high = bounds
        middle = low + lax.div(high - low, np.uint32(2))
        probe = jax.vmap(lambda i: lax.dynamic_index_in_dim(table, i, keepdims=False))(
            middle + shift if shift else middle
        )
        goes_left = probe <= x if swap else x <= probe
        return (lax.select(goes_left, low, middle), lax.select(goes_left, middle, high)), None

    bounds = tuple(jnp.full(x.shape, n, np.uint32) for n in (first, len(table)))
    low, high = lax.scan(step, bounds, length=steps)[0]
    return (low, high) if both else high


@pytest.mark.parametrize(
    "change", [{}, {"first": 1}, {"steps": 4}, {"shift": 1}, {"swap": True}, {"both": True}], ids=str
)
def test_a_loop_is_known_by_what_it_computes(kernels, change):
    def _searchsorted_scan_impl(table, x):
        return bisection(table, x, **change)

    check(
        jax.jit(_searchsorted_scan_impl), *data((23,), (300,), dtype=np.int32), replaced=not change, gone=LOOP
    )


def test_a_plain_comparison_of_floats_is_another_search(kernels):
    check(bisection, *data((23,), (300,)), replaced=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: (a[:, None] == b).all(1),
        lambda a, b: (a[:, None] != b).any(1),
        lambda a, b: (a[:, None] == b).any(),
        lambda a, b: (a[:, None] * b == b).any(1),
        lambda a, b: (a[:, None] == jnp.arange(30.0)).any(0),
    ],
)
def test_other_comparisons_stay(kernels, f):
    check(f, *data((23,), (30,)), replaced=False)


@pytest.mark.parametrize("name", ["left", "isin"])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_queries_gain_no_communication(name, axis_type):
    f, gone = LOOKUPS[name]
    if (name, axis_type) == ("left", AxisType.Explicit) and jax.__version_info__ < (0, 12):
        pytest.skip("this jax's own searchsorted fails on an explicit mesh")
    f = jax.vmap(jax.vmap(f, (None, 0)), (None, 0))
    table, x = data((23,), (4, 6, 5))
    with jax.set_mesh(mesh_of(axis_type)):
        x = jax.device_put(x, P("b", "c"))
        got, want = check(f, table, x, gone=gone)
        assert not COLLECTIVE.search(jax.jit(go.accelerate(f)).lower(table, x).compile().as_text())
        assert got.sharding.is_equivalent_to(want.sharding, 3)
        per_shard = jax.shard_map(f, in_specs=(P(), P("b", "c")), out_specs=P("b", "c"), check_vma=False)
        check(per_shard, table, x, gone=gone)
