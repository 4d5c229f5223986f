"""ragged_dot against float64 NumPy, on every kernel and on the loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.ragged_dot import arguments, check_ragged_dot, numpy_products, products
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import same_bits
from test_sharding import mesh_of

import jax_gatherops as go
from jax_gatherops._src.shared import grouped
from jax_gatherops._src.shared.grouped_batches import dot_in_a_batch, outer_in_a_batch

INT32_MAX = 2**31 - 1
GROUPS = {
    "on the borders of tiles": ([128, 256, 64], 448, 64, 256),
    "across them": ([300, 0, 1, 129, 0, 63, 65], 700, 200, 520),
    "odd widths": ([70, 3, 140], 230, 33, 7),
    "one odd width": ([70, 3, 140], 213, 136, 131),
    "even widths": ([70, 3, 140], 213, 34, 130),
    "groups at both ends of the windows": ([1, 62, 2, 62, 1], 128, 72, 8),
    "all empty": ([0, -1, 0], 150, 8, 8),
    "too large": ([5, INT32_MAX, INT32_MAX, 7, -INT32_MAX], 90, 16, 24),
    "a window of groups": ([3] * 32, 100, 8, 8),
    "many groups": ([0, 1, 0, 0, 9] * 60, 610, 72, 16),
    "one row": ([0, 1], 1, 512, 8),
    "several bands of tiles": ([2200, 130], 2400, 8, 520),
    "tall matrices": ([40, 70], 110, 2200, 264),
}


@pytest.mark.parametrize("name", GROUPS)
def test_products_and_gradients(kernels, name):
    check_ragged_dot(kernels, *GROUPS[name])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_dtypes(backend, x64, dtype):
    check_ragged_dot(backend, *GROUPS["across them"], dtype)


@pytest.mark.parametrize("name", ["across them", "all empty", "too large", "many groups", "one row"])
def test_wider_floats_in_a_batch_and_in_a_loop(kernels, monkeypatch, name):
    """Only a GPU chooses the batch, so it is also called directly."""
    args = arguments(*GROUPS[name], np.float32)

    def in_a_batch(x, matrices, sizes, cotangent):
        results = [dot_in_a_batch(a, matrices, sizes, a is cotangent, "highest") for a in (x, cotangent)]
        return [*results, outer_in_a_batch(x, cotangent, sizes, "highest")]

    for got, want in zip(jax.jit(in_a_batch)(*args), numpy_products(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    monkeypatch.setattr(grouped, "suits_a_batch", lambda *sizes: False)
    check_ragged_dot(kernels, *GROUPS[name], np.float32)


def test_more_tiles_than_blocks(cuda):
    sizes = np.random.default_rng(0).integers(0, 700, 50)
    check_ragged_dot(cuda, sizes, 18_000, 520, 776)


@pytest.mark.parametrize("shape", [(0, 2, 8, 8), (5, 0, 8, 8), (5, 2, 0, 8), (5, 2, 8, 0)], ids=str)
def test_empty_axes(backend, shape):
    rows, groups, width, columns = shape
    check_ragged_dot(backend, [2] * groups, rows, width, columns)


def test_a_nan_stays_in_its_group(backend):
    x, matrices, sizes, cotangent = arguments([70, 10, 50], 130, 64, 72, jnp.bfloat16)
    want = numpy_products(x, matrices, sizes, cotangent)
    x[70:80] = cotangent[70:80] = matrices[1] = np.nan
    for (out, d_x, d_matrices), _ in backend.routes(products, x, matrices, sizes, cotangent):
        others = np.r_[:70, 80:130]
        same_bits(
            [out[others], d_x[others], d_matrices[::2]], [want[0][others], want[1][others], want[2][::2]]
        )
        assert np.isnan(np.float32(out[70:80])).all() and np.isnan(np.float32(d_matrices[1])).all()


def test_sums_are_wider_than_the_operands(backend):
    ones = np.ones((5000, 8), jnp.bfloat16)
    args = ones, np.ones((1, 8, 8), jnp.bfloat16), np.int32([5000]), ones
    backend.check(products, *args, want=numpy_products(*args))


def test_operands_that_are_only_aligned_to_an_element(cuda):
    x, matrices, sizes, _ = args = arguments([70, 30], 100, 64, 72, jnp.bfloat16)

    @jax.jit
    def run(pool, at):
        return go.ragged_dot(lax.dynamic_slice(pool, (at,), (x.size,)).reshape(x.shape), matrices, sizes)

    got = run(np.concatenate([x[0, :3], x.ravel()]), 3)
    np.testing.assert_array_equal(np.float32(got), np.float32(numpy_products(*args)[0]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_sizes_of_any_integer_type(ops, x64, dtype):
    sizes = jnp.array([2, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    got = ops.ragged_dot(np.ones((4, 1), np.float16), np.float32([[[1]], [[2]], [[3]]]), sizes)
    same_bits(got, np.float32([[1], [1], [3], [3]]))


@pytest.mark.parametrize(
    "mapped", [(0, 0, 0), (0, None, 0), (None, 0, None), (0, None, None), (None, None, 0)], ids=str
)
def test_vmap_and_its_gradients(kernels, mapped):
    examples = [
        arguments(sizes, 150, 16, 24, jnp.bfloat16, i)
        for i, sizes in enumerate([[70, 80], [1, 149], [140, 90]])
    ]
    examples = [
        [own[i] if axis == 0 else examples[0][i] for i, axis in enumerate([*mapped, 0])] for own in examples
    ]
    args = [np.stack(all) if axis == 0 else all[0] for axis, all in zip([*mapped, 0], zip(*examples))]
    wide = [numpy_products(*(np.float64(a) if a.ndim > 1 else a for a in own)) for own in examples]
    want = [np.stack(all) if axis == 0 else sum(all) for axis, all in zip([0, *mapped], zip(*wide))]

    def run(x, matrices, sizes, cotangent):
        out, pullback = jax.vjp(lambda x, m: jax.vmap(go.ragged_dot, mapped)(x, m, sizes), x, matrices)
        return out, *pullback(cotangent)

    for results, _ in kernels.routes(lambda _, *a: run(*a), *args):
        for got, wanted in zip(results, want):
            np.testing.assert_array_equal(np.float64(got), np.float64(wanted.astype(jnp.bfloat16)))


def test_matrices_that_vmap_shares_get_one_gradient():
    def loss(matrices, x, sizes):
        return jax.vmap(go.ragged_dot, (0, None, 0))(x, matrices, sizes).sum()

    shapes = ((8, 128, 128), "float32"), ((200, 4, 128), "float32"), ((200, 8), "int32")
    compiled = jax.jit(jax.grad(loss)).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 << 20  # one for each example takes 100 MB


def test_derivatives_of_higher_order(backend):
    x, matrices, sizes, _ = arguments([3, 5, 2], 10, 4, 6, np.float32)

    def second(dot):
        def norm_of_slopes(x, matrices):
            slopes = jax.grad(lambda *a: (dot(*a, sizes) ** 2).sum(), (0, 1))(x, matrices)
            return sum((s**2).sum() for s in slopes)

        gradient = jax.grad(norm_of_slopes, (0, 1))
        return jax.jit(lambda *a: jax.jvp(gradient, a, a))(x, matrices)

    def dense(x, matrices, sizes):
        return jnp.einsum("rd,rdh->rh", x, matrices[np.repeat(np.arange(3), sizes)])

    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(
            *(
                np.concatenate([v.ravel() for v in jax.tree.leaves(second(f))])
                for f in (backend.ops.ragged_dot, dense)
            ),
            rtol=1e-5,
        )


def test_float32_follows_the_precision_where_it_is_called():
    def f(*args):
        with jax.default_matmul_precision("highest"):
            return go.ragged_dot(*args)

    args = arguments([3, 5], 8, 4, 6, np.float32)[:3]
    assert (
        "HIGHEST" in jax.jit(f).lower(*args).as_text()
        and "HIGHEST" not in jax.jit(go.ragged_dot).lower(*args).as_text()
    )


def test_memory_does_not_grow_with_the_groups(ops):
    shapes = ((4096, 128), "float32"), ((256, 128, 128), "float32"), ((256,), "int32")
    compiled = jax.jit(ops.ragged_dot).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 << 20


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch(axis_type):
    x, matrices, sizes, cotangent = args = arguments([3, 5], 9, 4, 6, np.float32)
    with jax.set_mesh(mesh_of(axis_type)):
        many = [jax.device_put(np.stack([a] * 4), P(("b", "c"))) for a in (x, sizes, cotangent)]
        got = jax.jit(jax.vmap(lambda x, sizes, c: products(go, x, jnp.asarray(matrices), sizes, c)[:2]))(
            *many
        )
    same_bits(got, [np.stack([a] * 4) for a in numpy_products(*args)[:2]])


def test_an_export_with_any_number_of_rows(kernels):
    (rows,) = jax.export.symbolic_shape("rows")
    x, matrices, sizes, _ = args = arguments([70, 130], 210, 16, 24, jnp.bfloat16)
    exporter = jax.export.export(
        jax.jit(go.ragged_dot), platforms=go.backends(), disabled_checks=go.EXPORT_CHECKS
    )
    stored = exporter(jax.ShapeDtypeStruct((rows, 16), x.dtype), matrices, sizes).serialize()
    got = jax.export.deserialize(stored).call(x, matrices, sizes)
    np.testing.assert_array_equal(np.float32(got), np.float32(numpy_products(*args)[0]))


def test_an_export_with_any_number_of_groups():
    (groups,) = jax.export.symbolic_shape("groups")
    x, matrices, sizes, _ = args = arguments([70, 0, 130], 210, 16, 24, np.float32)
    specs = (jax.ShapeDtypeStruct((groups, *a.shape[1:]), a.dtype) for a in (matrices, sizes))
    exporter = jax.export.export(jax.jit(go.ragged_dot), platforms=("cpu", "cuda"))
    np.testing.assert_array_equal(exporter(x, *specs).call(x, matrices, sizes), numpy_products(*args)[0])
