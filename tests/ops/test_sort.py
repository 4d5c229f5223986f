import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.sort import check_sort, check_sort_gradient, numpy_sort
from support import NO_GRAPHS, path_log, same_bits

import jax_gatherops as go

WIDTHS = [np.int8, jnp.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", samples.SORTABLE, ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_dtypes(backend, x64, dtype, descending):
    check_sort(backend, (3, 70), dtype=dtype, descending=descending)
    check_sort(backend, (2, 5000), dtype=dtype, pattern="bits", descending=descending)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("power", range(19))
def test_both_sides_of_each_power_of_two(kernels, x64, dtype, power):
    for n in (2**power, 2**power + 1):
        check_sort(
            kernels, (3, n), dtype=dtype, pattern="bits" if n % 2 else "specials", descending=power % 2 == 1
        )


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("n", [8704, 8705])
def test_both_sides_of_the_first_row_with_scratch(kernels, x64, dtype, n):
    check_sort(kernels, (2, n), dtype=dtype)
    check_sort(kernels, (1, n, 3), 1, dtype, "bits")


@pytest.mark.parametrize("pattern", samples.KEY_PATTERNS)
@pytest.mark.parametrize("shape", [(300, 50), (9, 3000), (3, 30_000), (2, 150_001), (1, 1_200_000)])
def test_data(kernels, shape, pattern):
    check_sort(kernels, shape, pattern=pattern)
    check_sort(kernels, shape, dtype=np.float16, pattern=pattern, descending=True)


@pytest.mark.parametrize("pattern", samples.KEY_PATTERNS)
@pytest.mark.parametrize("shape", [(3, 70_001), (1, 1_500_000)])
def test_data_in_the_buckets_of_long_rows(cuda, x64, shape, pattern):
    check_sort(cuda, shape, dtype=np.float64, pattern=pattern)
    check_sort(cuda, shape, pattern=pattern, descending=True, op="sort")
    check_sort(cuda, shape, dtype=np.uint32, pattern=pattern, op="argsort")


@pytest.mark.parametrize("op", ["sort", "argsort", "sort_with_indices"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 40_001), (2, 700_001)])
def test_a_split_by_a_bad_sample(cuda, x64, shape, dtype, op):
    """Of two parts, the first gets too short for the sample sort. Of ten, the last gets too long."""
    f = jax.jit(lambda x: getattr(go, op)(x, descending=True), compiler_options=NO_GRAPHS)
    for pattern in "bits", "specials", "sorted":
        x = samples.keys(np.random.default_rng(0), shape, dtype, pattern)
        values, indices = numpy_sort(x, descending=True)
        with path_log("cuda", {"sort.sample", "luck.sort.even_parts"}) as taken:
            same_bits(f(x), {"sort": values, "argsort": indices, "sort_with_indices": (values, indices)}[op])
        assert "sort.sample_parts" in taken


@pytest.mark.parametrize("shape", [(3, 65_536), (3, 131_073), (60, 151_936), (18, 262_145), (18, 327_680)])
def test_two_byte_keys_whose_indices_need_further_bits(cuda, shape):
    """Such an index displaces bits of the key's low byte, whose spread decides how they are found again."""
    rng = np.random.default_rng(0)
    spreads = rng.choice([1, 3, 20, 256], (shape[0], 1))
    low = np.where(
        rng.random(shape) < 0.001, rng.integers(0, 256, shape), 77 + rng.integers(0, spreads, shape)
    )
    high = rng.integers(0, np.resize([256, 1, 2], (shape[0], 1)), shape)
    x = (high << 8 | low % 256).astype(np.uint16)
    cuda.check(lambda ops, x: ops.sort_with_indices(x), x, want=numpy_sort(x))
    check_sort(cuda, shape, dtype=jnp.bfloat16, descending=True)


@pytest.mark.parametrize("op", ["sort", "argsort"])
@pytest.mark.parametrize("n", [7, 200, 3000, 20_000, 100_000, 700_000])
def test_values_or_indices_alone(kernels, op, n):
    check_sort(kernels, (2, n), op=op, pattern="ties")
    check_sort(kernels, (2, n), op=op, descending=True)


@pytest.mark.parametrize("shape", [(2, 5, 70), (3, 100, 33), (1, 1500, 50), (2, 9000, 5), (2, 70_000, 3)])
def test_an_inner_axis(kernels, shape):
    check_sort(kernels, shape, 1)
    check_sort(kernels, shape, 1, jnp.bfloat16, "bits", True)


@pytest.mark.parametrize("shape", [(70_000, 3), (2000, 300), (600, 2000), (150, 9000), (140, 40_000)])
def test_many_rows(kernels, shape):
    check_sort(kernels, shape, pattern="normal")


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0,)])
def test_empty(backend, shape):
    check_sort(backend, shape)


def test_no_axis(ops):
    same_bits(ops.sort_with_indices([[3, 1], [2, 0]], None), (np.int32([0, 1, 2, 3]), np.int32([3, 1, 2, 0])))
    same_bits(ops.sort_with_indices(np.float32(2)), (np.float32(2), np.int32(0)))


def test_index_dtype(ops):
    same_bits(ops.argsort(np.arange(256)[::-1], dtype=np.uint8), np.arange(256, dtype=np.uint8)[::-1])
    with pytest.raises(ValueError, match=r"argsort: dtype is uint8.*256"):
        ops.argsort(np.arange(257), dtype=np.uint8)


@pytest.mark.parametrize("n, k", [(50, 50), (40_000, 40_000), (40_000, 9)])
def test_the_gradient_goes_back_through_the_indices(kernels, n, k):
    check_sort_gradient(kernels, n, k)


@pytest.mark.parametrize("name", ["sort", "argsort", "sort_with_indices"])
def test_a_tuple_of_arrays_is_stacked_with_a_warning(ops, name):
    f, rows = getattr(ops, name), [np.int32([3, 1]), np.int32([10, 20])]
    with pytest.warns(UserWarning, match=rf"{name}: .*lax\.sort"):
        got = f(tuple(rows))
    with warnings.catch_warnings(action="error"):
        same_bits(got, f(rows))
        f((3, np.int32(1), 2))


def test_a_narrow_index_dtype_needs_a_bound_on_a_symbolic_length(ops):
    def export(*constraints):
        like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n", constraints=constraints), np.float32)
        f = jax.jit(lambda x: ops.argsort(x, dtype=np.int8))
        return jax.export.export(f, disabled_checks=go.EXPORT_CHECKS)(like)

    for constraints in (), ("n <= 129",):
        with pytest.raises(
            ValueError, match="argsort: dtype is int8; expected one that holds the index n - 1"
        ):
            export(*constraints)
    same_bits(export("n <= 128").call(-np.arange(128, dtype=np.float32)), np.int8(range(127, -1, -1)))


def test_argsort_of_more_keys_than_the_cache_holds(cuda):
    check_sort(cuda, (1, 4_000_000), -1, np.int32, "narrow", op="argsort")  # over a quarter of 60 MB of L2
