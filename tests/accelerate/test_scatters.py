"""Scatters under accelerate give JAX's bits, and sums of floats better ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from accelerated import check as check_any
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import same_bits
from test_sharding import COLLECTIVE, mesh_of

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules.scatter import Scatter

rng = np.random.default_rng(0)
IDS = rng.integers(-14, 14, (3, 200), np.int32)


def check(f, *args, **options):
    return check_any(f, *args, gone=["stablehlo.scatter"], **options)


def numbers(*shape, dtype=np.int32):
    return samples.summands(np.random.default_rng(shape), shape, dtype)


@pytest.fixture
def everywhere(monkeypatch):
    """Replaces scatters of any size, on the CPU too."""
    reason = Scatter.reason_to_leave
    monkeypatch.setattr(Scatter, "reason_to_leave", lambda rule, platform: reason(rule, "cuda"))
    monkeypatch.setattr(Scatter, "_pays", lambda rule: True)


def _windows(x, i, u, mode):
    numbers = lax.ScatterDimensionNumbers((0, 2, 3), (), (1,))
    return lax.scatter_add(x, i[0, :, None], u, numbers, mode=mode)


#: The shapes of the start and of the updates, and the scatter.
FORMS = {
    "elements": ((10,), (200,), lambda x, i, u, mode: x.at[i[0]].add(u, mode=mode)),
    "rows": ((10, 2, 3), (3, 200, 2, 3), lambda x, i, u, mode: x.at[i].max(u, mode=mode)),
    "columns": ((4, 10), (4, 200), lambda x, i, u, mode: x.at[:, i[0]].min(u, mode=mode)),
    "two_axes": ((10, 3, 7), (200, 3), lambda x, i, u, mode: x.at[i[0], :, i[1]].subtract(u, mode=mode)),
    "part_of_a_row": ((10, 9), (200, 4), lambda x, i, u, mode: x.at[i[0], 2:6].add(u, mode=mode)),
    "overlapping_windows": ((2, 10, 5), (2, 200, 3, 4), _windows),
    "one_update": ((10,), (), lambda x, i, u, mode: x.at[i].add(u + 7, mode=mode)),
    "one_row": ((40, 5), (5,), lambda x, i, u, mode: x.at[i].max(u, mode=mode)),
}


@pytest.mark.parametrize("mode", ["drop", "clip", "promise_in_bounds"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_and_modes(kernels, everywhere, form, mode):
    start, updates, f = FORMS[form]
    check(lambda *args: f(*args, mode), numbers(*start), IDS, numbers(*updates))


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (None, None, -1), (-1, None, None)], ids=str)
@pytest.mark.parametrize("form", ["elements", "rows", "two_axes", "one_update"])
def test_under_vmap(kernels, everywhere, form, axes):
    start, updates, f = FORMS[form]
    args = [numbers(*start, dtype=np.float32), IDS, numbers(*updates, dtype=np.float32)]
    args = [x if axis is None else np.stack([x, x + 1, 2 * x], axis) for x, axis in zip(args, axes)]
    check(jax.vmap(lambda *args: f(*args, None), axes), *args)


@pytest.mark.parametrize("dtype", [*samples.SORTABLE, np.dtype(np.complex64)], ids=str)
def test_dtypes(kernels, everywhere, x64, dtype):
    def f(x, u):
        extremes = [] if dtype.kind == "c" else [x.at[IDS[0]].min(u), jax.ops.segment_max(u, IDS[0], 30)]
        if dtype.kind == "b":
            return extremes
        return x.at[IDS[0]].add(u), jnp.zeros_like(x).at[IDS[1]].add(u), x.at[IDS].add(u[1]), extremes

    make = samples.bits if dtype.kind in "biu" else samples.summands
    check(f, *(make(np.random.default_rng(0), (n,), dtype) for n in (30, 200)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("rows", [100, 300])
def test_ids_of_other_dtypes(kernels, everywhere, x64, dtype, mode, rows):
    ids = samples.ids(np.random.default_rng(0), (200, 1), rows, dtype, hostile=0.3)
    ids = ids // 2 if dtype == np.uint64 else ids  # XLA's own backends disagree from 2^63 on
    numbering = lax.ScatterDimensionNumbers((), (0,), (0,))
    args, fit = (numbers(rows), ids, numbers(200)), rows <= np.iinfo(dtype).max
    check(lambda x, i, u: lax.scatter_add(x, i, u, numbering, mode=mode), *args, replaced=fit)


def test_a_scatter_without_indices_stays(kernels, everywhere):
    numbering = lax.ScatterDimensionNumbers((1,), (), ())
    check(
        lambda *args: lax.scatter_add(*args, numbering),
        numbers(5),
        IDS.T[:, :0],
        numbers(200, 5),
        replaced=False,
    )


@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
@pytest.mark.parametrize("method", ["min", "max"])
def test_nans_infinities_and_zeros(kernels, everywhere, x64, dtype, method):
    values = np.array([np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf], dtype)
    start, first, second = (x.ravel() for x in np.meshgrid(values, values, values))
    ids, updates = np.tile(np.arange(start.size), 2), np.concatenate([first, second])

    def f(x, u):
        return getattr(x.at[ids], method)(u)

    got, want = (np.asarray(jax.jit(g)(start, updates)) for g in (go.accelerate(f), f))
    terms = np.float64([start, first, second])
    np.testing.assert_array_equal(np.float64(got), getattr(terms, method)(0))
    if kernels.name == "cuda":  # where XLA's maximum of float32 depends on the order in which zeros come
        has_order = (dtype == np.float32 and method == "max") & (terms[1:] == 0).any(0)
        is_certain = ~has_order & ~(np.isnan(terms[0]) & np.isinf(terms[1:]).all(0))
        same_bits(got[is_certain], want[is_certain])


@pytest.mark.parametrize("method", ["add", "min", "max"])
def test_what_no_update_reaches_keeps_its_bits(kernels, everywhere, method):
    start = np.concatenate([np.ones(14, np.float32), samples.specials(np.float32)])
    check(lambda x, u: getattr(x.at[abs(IDS) % 14], method)(u), start, numbers(3, 200, dtype=np.float32))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_an_infinite_update_reaches_only_its_ids(kernels, everywhere, dtype):
    check(lambda i: jnp.zeros(40).astype(dtype).at[i].add(jnp.inf), IDS)


@pytest.mark.parametrize("form", ["two_axes", "part_of_a_row", "one_update"])
def test_strict_promotion(kernels, everywhere, form):
    start, updates, f = FORMS[form]
    args = numbers(90, *start[1:], dtype=np.float16), IDS[:, :20], numbers(*updates, dtype=np.float16)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        check_any(lambda x, i, u: f(x, i, u[:20] if u.ndim else u, None), *args, gone=[])


def test_weak_types_stay_weak(kernels, everywhere):
    got, _ = check(lambda i: jnp.full(10, 0).at[i].add(1), IDS)
    assert got.weak_type


@pytest.mark.parametrize("width", [(), (24,)])
@pytest.mark.parametrize("start", [None, -3000])
def test_16_bit_sums_are_rounded_once(kernels, everywhere, width, start):
    def f(x, u):
        return (jnp.zeros_like(x) if start is None else x).at[np.arange(6002) % 2].add(u)

    x, ones = np.full((2, *width), start or 0, np.float16), np.ones((6002, *width), np.float16)
    same_bits(jax.jit(go.accelerate(f))(x, ones), (np.float32(x) + 3001).astype(np.float16))


@pytest.mark.parametrize("axes", [(0, 0, 0), (0, None, 0)], ids=str)
def test_a_few_16_bit_updates_of_a_long_table(kernels, everywhere, axes):
    def f(x, ids, u):
        return x.at[ids].add(u)

    args = numbers(3, 900, 5, dtype=jnp.bfloat16), 70 * IDS, numbers(3, 200, 5, dtype=jnp.bfloat16)
    args = [x if axis == 0 else x[0] for x, axis in zip(args, axes)]
    check_any(jax.vmap(f, axes), *args, gone=["3x900x5xf32"])


def test_gradients(kernels, everywhere):
    def loss(table, u):
        return (
            jnp.sum(table[IDS] ** 2) + jnp.sum(jax.ops.segment_sum(u, IDS[0], 10) ** 2) + table[IDS[1]].sum()
        )

    args = numbers(10, 6, dtype=np.float32), numbers(200, dtype=np.float32)
    check(jax.grad(loss, (0, 1)), *args, accelerated=jax.grad(go.accelerate(loss), (0, 1)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.at[np.array([3, 1, 4])].add(1, unique_indices=True),
        lambda x: x.at[3].add(1),
        lambda x: x.at[IDS].multiply(2),
        lambda x: x.at[IDS].set(2),
        lambda x: x.at[IDS[:, :0]].add(1),
        lambda x: x.astype(jnp.float8_e5m2).at[IDS].max(1),
    ],
)
def test_what_stays_with_xla(kernels, everywhere, f):
    check(f, numbers(10), replaced=False)


def _lowered_for_a_gpu(f, *shapes):
    """Each shape is followed by its dtype."""
    args = [jax.ShapeDtypeStruct(shape[:-1], shape[-1]) for shape in shapes]
    return jax.jit(go.accelerate(f)).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


def _segments(op, limit, before=lambda x: x):
    return lambda x, ids: op(before(x), ids, limit)


M, I32, F32 = 2**20, np.int32, np.float32
SUM, MAX = jax.ops.segment_sum, jax.ops.segment_max

#: Whether a GPU replaces the scatter, the program, and its arguments.
BORDERS = {
    "bincount": (True, lambda i: jnp.bincount(i, length=256), (M, I32)),
    "short_bincount": (False, lambda i: jnp.bincount(i, length=256), (2000, I32)),
    "histogram": (True, lambda x: jnp.histogram(x, 100)[0], (M, F32)),
    "nonzero": (True, lambda x: jnp.nonzero(x, size=M // 2), (M, bool)),
    "repeat": (True, lambda x, r: jnp.repeat(x, r, total_repeat_length=8 * M), (M, F32), (M, I32)),
    "few_sums": (True, _segments(SUM, 64), (M, F32), (M, I32)),
    "many_sums": (False, _segments(SUM, M), (M, F32), (M, I32)),
    "sums_of_row_sums": (
        True,
        _segments(SUM, M // 4, lambda x: -x.sum(1, keepdims=True).sum(1)),
        (4 * M, 64, F32),
        (4 * M, I32),
    ),
    "wide_sums": (True, _segments(SUM, 50_000), (M, 128, F32), (M, I32)),
    "wide_sums_that_xla_fuses": (False, _segments(SUM, 50_000, jnp.exp), (M, 128, F32), (M, I32)),
    "wide_maxima": (True, _segments(MAX, 50_000), (M, 128, F32), (M, I32)),
    "any_16_bit_sum": (True, _segments(SUM, 9), (2, jnp.bfloat16), (2, I32)),
    "in_place": (False, lambda x, i: x.at[i].add(1), (64 * M, I32), (4 * M, I32)),
}


@pytest.mark.skipif("cuda" not in go.backends(), reason="built without CUDA")
@pytest.mark.parametrize("name", BORDERS)
def test_the_borders_on_a_gpu(name):
    replaced, f, *shapes = BORDERS[name]
    text = _lowered_for_a_gpu(f, *shapes)
    assert ("@gatherops_scatter" in text) == replaced


def test_the_cpu_keeps_its_scatters():
    with jax.default_device(jax.devices("cpu")[0]):
        check(lambda i: jnp.bincount(i, length=9), np.resize(IDS, M), replaced=False)


def _collectives(f, *args):
    return sorted(COLLECTIVE.findall(jax.jit(f).lower(*args).compile().as_text()))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_meshes(everywhere, axis_type):
    def count(ids):
        return jnp.zeros_like(ids, shape=9).at[ids].add(ids)

    def per_shard(ids):
        return jax.shard_map(lambda ids: lax.psum(count(ids.ravel()), "b"), in_specs=P("b"), out_specs=P())(
            ids
        )

    def across_shards(ids):
        options = {"out_sharding": P()} if axis_type == AxisType.Explicit else {}
        return jnp.zeros(9, np.int32).at[ids].add(ids, **options)

    with jax.set_mesh(mesh_of(axis_type)):
        ids = jax.device_put(IDS.reshape(4, -1), P("b"))
        for f, replaced in (
            (per_shard, True),
            (jax.vmap(count), axis_type == AxisType.Explicit),
            (across_shards, False),
        ):
            got, want = check(f, ids, replaced=replaced)
            assert got.sharding.is_equivalent_to(want.sharding, got.ndim)
            assert _collectives(go.accelerate(f), ids) == _collectives(f, ids)


def test_an_explicit_mesh_of_one_device(kernels, everywhere):
    """Models that are written for many devices also run on one. JAX changes the mesh around such a gather."""

    def loss(table, ids):
        return jnp.sum(table.at[ids].get(out_sharding=P("b")) ** 2)

    with jax.set_mesh(jax.make_mesh((1,), ("b",), (AxisType.Explicit,), devices=[jnp.zeros(1).device])):
        table, ids = jax.device_put((numbers(10, 6, dtype=np.float32), IDS), (P("b"), P()))
        check(jax.grad(loss), table, ids)
        check(jax.sharding.auto_axes(lambda i: jnp.bincount(i, length=9), out_sharding=P()), ids.ravel())


def test_two_index_axes_in_a_sharded_batch(everywhere):
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        x, ids = jax.device_put((numbers(4, 10, 7), IDS.reshape(4, -1)), P("b"))
        f = jax.vmap(lambda x, i: x.at[i, i // 2].max(i))
        check(f, x, ids)
        assert _collectives(go.accelerate(f), x, ids) == _collectives(f, x, ids)
