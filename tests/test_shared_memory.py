"""Sizes whose usual plan exceeds the 64 KB of sm_75. Each check also runs within that limit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.gather import check_gather_idx
from cases.group_by import check_group_by
from cases.repeat import check_ragged
from cases.sort import check_sort, numpy_sort
from cases.top_k import check_top_k
from support import NEWER_THAN_T4, NO_GRAPHS, least_scratch, path_log, same_bits


@pytest.mark.parametrize("op", ["sort", "argsort", "sort_with_indices"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_sorts(cuda, x64, op, dtype):
    for shape, axis in ((2, 9000), 1), ((8000, 3), 0), ((2, 8704), 1), ((2, 17_000), 1), ((40_000, 2), 0):
        check_sort(cuda, shape, axis, dtype, op=op)


@pytest.mark.parametrize(
    "dtype, shape, op",
    [
        (np.float64, (3, 7000, 1), "sort"),
        (np.int64, (2, 8704, 3), "argsort"),
        (np.float64, (1, 10_000, 2), "sort_with_indices"),
        (np.float64, (1, 13_000, 2), "sort"),
        (np.uint8, (2, 24_576, 2), "argsort"),
        (jnp.bfloat16, (2, 30_721, 1), "sort_with_indices"),
        (np.float32, (1, 200_001, 2), "sort_with_indices"),
    ],
)
def test_rows_that_fit_neither_a_block_nor_the_least_scratch(cuda, x64, dtype, shape, op):
    with least_scratch():
        f = jax.jit(lambda x: getattr(cuda.ops, op)(x, 1), compiler_options=NO_GRAPHS)
        f = f.lower(jax.ShapeDtypeStruct(shape, dtype)).compile()
    for pattern in "bits", "specials":
        x = samples.keys(np.random.default_rng(0), shape, dtype, pattern)
        values, indices = numpy_sort(x, 1)
        with path_log("cuda", {NEWER_THAN_T4}) as taken:
            same_bits(f(x), {"sort": values, "argsort": indices, "sort_with_indices": (values, indices)}[op])
        assert "sort.in_place" in taken


@pytest.mark.parametrize("n, groups", [(3000, 4096), (9000, 4096), (9000, 2500), (20_000, 5000)])
def test_group_by(cuda, n, groups):
    check_group_by(cuda, (n,), groups)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sort_in_parts(cuda, x64, dtype):
    check_sort(cuda, (1, 5_000_001), dtype=dtype, pattern="quantised")


def test_top_k(cuda):
    check_top_k(cuda, (140, 50_000), 20_000)


@pytest.mark.parametrize(
    "shape, picks", [((1, 256, 64), 16_384), ((512, 768, 8), 2048), ((64, 768, 11), 1024)]
)
def test_gather_gradients(cuda, shape, picks):
    check_gather_idx(cuda, shape, (picks,))


@pytest.mark.parametrize("limit", [20_000, 100_000])
@pytest.mark.parametrize("id_dtype", [np.int32, np.int64])
def test_gather_gradients_that_sort_their_ids(cuda, x64, limit, id_dtype):
    check_gather_idx(cuda, (1, limit, 5), (50_000,), id_dtype=id_dtype)


def test_ragged_gradient(cuda):
    check_ragged(cuda, (500, 11), 0, mean=2, share=1.024)
