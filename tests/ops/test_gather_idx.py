import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.gather import check_gather_idx, numpy_gather_idx_grad
from jax.experimental import checkify
from support import pullback, same_bits

import jax_gatherops as go

X = np.arange(12, dtype=np.float32).reshape(2, 3, 2)


@pytest.mark.parametrize("dtype", samples.COPYABLE, ids=str)
def test_dtypes(backend, x64, dtype):
    check_gather_idx(backend, (5, 4, 7), dtype=dtype)
    check_gather_idx(backend, (5, 4, 7), (6,), dtype, fill=1)


@pytest.mark.parametrize("id_dtype", samples.INTEGERS, ids=str)
def test_hostile_ids(backend, x64, id_dtype):
    check_gather_idx(backend, (200, 300), id_dtype=id_dtype, fill=1)
    check_gather_idx(backend, (2, 300), (400,), id_dtype=id_dtype)


def test_every_slice_width(kernels):
    for width in [*range(1, 65), 4099]:
        check_gather_idx(kernels, (70, 3, width), (2,), np.uint8, fill=1)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 8, 9, 10, 16, 17, 31, 32, 33])
def test_many_narrow_slices(kernels, width):
    check_gather_idx(kernels, (40_000, 3, width), (), np.uint8, fill=1)
    check_gather_idx(kernels, (7, 50, width), (6000,), np.uint8)


@pytest.mark.parametrize(
    "shape, count",
    [
        ((70_000, 2), ()),
        ((3, 2, 100_001), ()),
        ((2, 4, 3, 5000), (4,)),
        *(((3, 50, 3), (count,)) for count in (512, 513, 1024, 1025, 2048, 2049, 16_384, 16_385)),
    ],
)
def test_sizes(kernels, shape, count):
    check_gather_idx(kernels, shape, count, jnp.bfloat16)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    "shape, count", [((900, 13, 1), 3), ((3, 50_257, 1), 128), ((2, 7001, 8), 1024), ((2, 9001, 3), 2100)]
)
def test_few_ids_among_narrow_rows(kernels, x64, shape, count, dtype):
    check_gather_idx(kernels, shape, (count,), dtype)
    check_gather_idx(kernels, shape, (count,), dtype, fill=1)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(3, 1, 8), (2, 257, 1), (2, 5000, 72), (1, 30, 1001), (600, 9, 5)])
def test_thousands_of_ids(kernels, x64, shape, dtype):
    check_gather_idx(kernels, shape, (2500,), dtype)
    check_gather_idx(kernels, shape, (2049,), dtype, np.int16, fill=1)


@pytest.mark.parametrize("id_dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_many_ids_into_a_long_table(kernels, x64, id_dtype):
    check_gather_idx(kernels, (2, 5000, 3), (17_000,), id_dtype=id_dtype)
    check_gather_idx(kernels, (2, 5000, 3), (17_000,), id_dtype=id_dtype, fill=1)


def test_gradients_that_share_many_ids_into_a_long_table(kernels):
    rng, shape = np.random.default_rng(0), (2, 5000, 16)
    ids = np.minimum(rng.zipf(1.2, (2, 17_000)), 6000).astype(np.int32)
    cts = samples.summands(rng, (3, *ids.shape, 16), np.float32)
    gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids, mode="fill"), shape, np.float32)
    want = np.stack([numpy_gather_idx_grad(ct, ids, shape, 0) for ct in cts])
    kernels.check(lambda ops, cts, ids: jax.vmap(lambda ct: gradient(ops, ct, ids))(cts), cts, ids, want=want)


@pytest.mark.parametrize("count", [600, 4096, 4097, 8192, 8193])
def test_gradient_of_scalars_of_any_size(kernels, count):
    """Each sum is accurate by its own terms, and only it gets their infinities."""
    rng, shape = np.random.default_rng(0), (2, 40_000)
    ids = np.where(rng.random((2, count)) < 0.5, 7, 100 * samples.ids(rng, (2, count), 400)).astype(np.int32)
    ct = np.ldexp(1 + rng.random(ids.shape, np.float32), ids // 200 - 100)
    ids[0, :6], ct[0, :6] = [1, 1, 2, 2, 3, 3], [np.inf, 1, np.inf, -np.inf, np.nan, 1]
    with np.errstate(invalid="ignore"):
        want = numpy_gather_idx_grad(ct, ids, shape)
    for got, paths in kernels.routes(
        pullback(lambda ops, x, ids: ops.gather_idx(x, ids), shape, np.float32), ct, ids
    ):
        np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=str(paths))


@pytest.mark.parametrize(
    "shape, count", [((0, 3, 2), ()), ((2, 0, 2), (3,)), ((2, 3, 0), ()), ((2, 3), (0,))]
)
def test_empty(backend, shape, count):
    check_gather_idx(backend, shape, count, fill=1)


@pytest.mark.parametrize("count", [3000, 17_000])
@pytest.mark.parametrize("spread", ["constant", "sorted", "none_valid"])
def test_gradient_of_uneven_ids(kernels, count, spread):
    rng, shape = np.random.default_rng(0), (2, 300, 40)
    ids = {
        "constant": np.full((2, count), 7),
        "sorted": np.sort(300 * rng.random((2, count)) ** 4),
        "none_valid": np.full((2, count), 300),
    }[spread].astype(np.int32)
    ct = samples.summands(rng, (2, count, 40), np.float32)
    gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids, mode="fill"), shape, np.float32)
    kernels.check(gradient, ct, ids, want=numpy_gather_idx_grad(ct, ids, shape, 0))


@pytest.mark.parametrize("count, width", [(3000, 1), (3000, 64), (17_000, 64)])
def test_gradient_of_many_ids_has_the_same_bits_every_time(kernels, count, width):
    rng = np.random.default_rng(0)
    ct, ids = rng.standard_normal((4, count, width), np.float32), samples.ids(rng, (4, count), 20)
    gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids), (4, 20, width), np.float32)
    first, *others = ([result for result, _ in kernels.routes(gradient, ct, ids)] for _ in range(5))
    same_bits(others, [first] * 4)


def test_the_gradient_of_many_ids_needs_no_copy(cuda):
    def scratch_share(shape, count):
        gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids), shape, np.float32)
        ct, ids = np.zeros((shape[0], count, shape[2]), np.float32), np.zeros((shape[0], count), np.int32)
        compiled = jax.jit(gradient, static_argnums=0).lower(cuda.ops, ct, ids).compile()
        return compiled.memory_analysis().temp_size_in_bytes / ct.nbytes

    assert scratch_share((2, 256, 128), 20_000) < 0.1
    assert scratch_share((2, 50_000, 1), 2048) == 0


def test_an_empty_axis_needs_fill(ops):
    with pytest.raises(ValueError, match=r"gather_idx.*empty axis"):
        ops.gather_idx(np.zeros((2, 0)), [0, 0], mode="clip")


def test_concrete_ids_are_checked_under_jit_and_before_narrowing(ops):
    same_bits(ops.gather_idx(X, [-1, 2]), X[[0, 1], [0, 2]])
    for ids in ([0, 3], np.int64([0, 2**32]), jnp.array([0, -2])):
        with pytest.raises(IndexError, match=rf"gather_idx: ids\[1\] is {ids[1]}"):
            jax.jit(lambda x, ids=ids: ops.gather_idx(x, ids))(X)
    same_bits(ops.gather_idx(X, np.int64([-(2**32) + 1, 2**32]), mode="clip"), X[[0, 1], [0, 2]])
    assert not ops.gather_idx(X, np.uint64([2**63, 2**32]), mode="fill").any()


def test_raise_mode_checks_traced_ids(ops):
    checked = jax.jit(checkify.checkify(lambda ids: ops.gather_idx(X, ids, mode="raise")))
    assert checked(np.int32([-1, 2]))[0].get() is None
    assert "ids.flat[1] is 3" in checked(np.int32([0, 3]))[0].get()
    assert "is 255" in checked(np.uint8([255, 0]))[0].get()


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_prng_keys(backend, impl):
    keys = jax.random.split(jax.random.key(0, impl=impl), (2, 3))
    picked = backend.ops.gather_idx(keys, [2, 1])
    assert picked.dtype == keys.dtype
    same_bits(jax.random.key_data(picked), jax.random.key_data(keys[np.arange(2), np.array([2, 1])]))


@pytest.mark.parametrize(
    "dtype, fill", [(jnp.bfloat16, -np.inf), (np.complex128, 1 - 2j), (np.int64, -(2**40))]
)
def test_fill_values(backend, x64, dtype, fill):
    filled = backend.ops.gather_idx(X.astype(dtype), [9, 9], mode="fill", fill_value=fill)
    same_bits(filled, np.full((2, 2), fill, dtype))


@pytest.mark.parametrize("count, on_cuda", [(100, "scatter_sum"), (5000, "scatter_sum_many")])
def test_the_gradient_gets_scratch_for_grouping_only_where_it_is_used(count, on_cuda):
    gradient = jax.jit(jax.grad(lambda x, ids: go.gather_idx(x, ids).sum()))
    traced = gradient.trace(np.zeros((1, 3000, 8), np.float32), np.zeros((1, count), np.int32))
    for platform in go.backends():
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"@gatherops_{on_cuda if platform == 'cuda' else 'scatter_sum'}_v1" in text
