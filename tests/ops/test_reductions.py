"""The kernels of the scans and scatters that accelerate runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.reductions import (
    ID_PATTERNS,
    MAX,
    MIN,
    SUM,
    check_cumulative,
    check_scatter_reduce,
    patterned_ids,
    scatter_reduce,
)
from support import same_bits

NUMBERS = [*samples.INTEGERS, *samples.FLOATS]
SHORT_ROWS = [(1, 1), (9000, 1), (5001, 2), (3001, 3), (999, 4), (77, 129), (9, 1024), (7, 4093), (5, 4096)]
LONG_ROWS = [(3, 16_381), (3, 16_382), (2, 16_384), (1, 3_000_001), (200, 16_387)]


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_scans_of_each_dtype(kernels, x64, dtype):
    for reduction in (SUM, MIN, MAX) if dtype.kind in "iu" else (MIN, MAX):
        check_cumulative(kernels, (2, 20_001), 1, reduction, dtype, reverse=reduction == MIN)
        check_cumulative(kernels, (130, 5), 0, reduction, dtype, reverse=reduction == MAX)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16])
@pytest.mark.parametrize("result", [np.uint32, np.int64])
def test_sums_that_are_wider_than_their_terms(kernels, x64, dtype, result):
    for axis in 0, 1:
        check_cumulative(kernels, (70, 1001), axis, SUM, dtype, result=result)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [*SHORT_ROWS, *LONG_ROWS], ids=str)
def test_scans_of_rows_around_the_borders_of_tiles(kernels, shape, reverse):
    check_cumulative(kernels, shape, 1, SUM, reverse=reverse)


@pytest.mark.parametrize("shape", [(3, 64, 2), (3, 65, 2), (1, 100_001, 3), (2, 70, 20_000)], ids=str)
def test_scans_of_interleaved_rows(kernels, shape):
    for reverse in False, True:
        check_cumulative(kernels, shape, 1, SUM, reverse=reverse)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_scatters_of_each_dtype(kernels, x64, dtype):
    for reduction in (MIN, MAX) if dtype == np.float64 else (SUM, MIN, MAX):
        for shape in (5001, 1), (702, 9):
            check_scatter_reduce(kernels, shape, 90, reduction, dtype)


@pytest.mark.parametrize("pattern", ID_PATTERNS)
@pytest.mark.parametrize(
    "shape, limit",
    [
        ((1, 1), 1),
        ((200, 300, 1), 9000),
        ((300, 33, 1), 7),
        ((3, 40_000, 1), 5000),
        ((2_000_001, 1), 20_000),
        ((30_002, 4), 90_000),
    ],
    ids=str,
)
def test_scatters_of_any_ids(kernels, shape, limit, pattern):
    for dtype in [np.float32, np.int32] + [None] * (shape[-1] == 1):
        check_scatter_reduce(kernels, shape, limit, SUM, dtype, pattern)


@pytest.mark.parametrize("pattern", ID_PATTERNS)
@pytest.mark.parametrize(
    "shape, limit", [((20_000, 128), 900), ((3, 2, 50, 1031), 4), ((7, 5), 100)], ids=str
)
def test_scatters_of_wide_slices(kernels, shape, limit, pattern):
    check_scatter_reduce(kernels, shape, limit, MIN, np.float32, pattern)


@pytest.mark.parametrize("limit", [60, 6000])
def test_a_sum_of_floats_is_accurate_in_every_bin_and_repeats(kernels, limit):
    rng = np.random.default_rng(0)
    ids = patterned_ids(rng, (200_000,), limit, "skewed").clip(0, limit - 1)
    x = (rng.standard_normal(ids.shape) * 10.0 ** (ids % 60 - 30)).astype(np.float32)
    f = jax.jit(lambda ids, x: scatter_reduce(ids, x[:, None], SUM, limit)[:, 0])
    got = f(ids, x)
    assert (abs(got - np.bincount(ids, x, limit)) <= 3e-7 * np.bincount(ids, abs(x), limit)).all()
    for _ in range(5):
        same_bits(f(ids, x), got)


def test_a_sum_of_floats_at_the_ends_of_their_range(kernels):
    inf, nan, top, least = np.inf, np.nan, np.finfo(np.float32).max, np.finfo(np.float32).tiny
    x = np.float32([[inf, -inf, inf, nan, top, -top, least, 1], [1, 1, -inf, 1, top, 0, least, -1]])
    got = scatter_reduce(jnp.arange(16) % 8, jnp.asarray(x).reshape(16, 1), SUM, 8)
    np.testing.assert_array_equal(got[:, 0], np.float32([inf, -inf, nan, nan, inf, -top, 2 * least, 0]))


def test_more_floats_than_a_wide_limb_holds(cuda):
    count, term = 2**25 + 2, np.float32(2 - 2**-23)
    got = scatter_reduce(jnp.arange(count) % 2, jnp.full((count, 1), term), SUM, 2)
    same_bits(got, np.full((2, 1), float(term) * (count // 2), np.float32))
