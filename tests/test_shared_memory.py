"""Sizes whose usual plan exceeds the 64 KB of sm_75. A build with CUDAARCHS=75 keeps to those on any GPU."""

import numpy as np
import pytest
from cases.gather import check_gather_idx
from cases.group_by import check_group_by
from cases.repeat import check_ragged
from cases.sort import check_sort
from cases.top_k import check_top_k


@pytest.mark.parametrize("op", ["sort", "argsort", "sort_with_indices"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_sorts(cuda, x64, op, dtype):
    for shape, axis in ((2, 9000), 1), ((8000, 3), 0), ((2, 8704), 1), ((2, 17_000), 1), ((40_000, 2), 0):
        check_sort(cuda, shape, axis, dtype, op=op)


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
