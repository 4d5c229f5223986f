"""The kernels of searchsorted and isin. With the reference, these tests compare NumPy with JAX."""

import numpy as np
import pytest
import samples
from cases.search import check_is_member, check_search, run

from jax_gatherops._src.accelerate.kernels.search import SEARCH

SHAPES = [
    ((1,), (1,)),
    ((2,), (1025,)),
    ((127,), (2048,)),
    ((128,), (530_001,)),
    ((70_000,), (530_001,)),
    ((260, 9), (260, 2049)),
    ((40_000,), (9,)),
    ((300, 5), (300, 7)),
    ((3, 129), (3, 1500)),
    ((3, 20_000), (1, 3000)),
    ((1, 33), (50, 90)),
    ((2, 1, 33), (2, 3, 90)),
]


@pytest.mark.parametrize("dtype", samples.SORTABLE, ids=str)
def test_extreme_values_of_each_dtype(backend, x64, dtype):
    for right in (False, True):
        check_search(backend, (21,), (2**19 if backend.name == "cuda" else 300,), dtype, "specials", right)
    check_is_member(backend, (40, 4), (40, 30), dtype, "specials")


@pytest.mark.parametrize("table, queries", SHAPES, ids=str)
def test_search_in_tables_sorted_or_not(kernels, table, queries):
    check_search(kernels, table, queries, pattern="normal")
    check_search(kernels, table, queries, np.int32, right=True, sort=False)


def test_sorted_queries(kernels):
    table, queries = (
        np.linspace(0, 1, 100_001, dtype=np.float32),
        np.linspace(-0.1, 1.1, 2**19, dtype=np.float32),
    )
    want = np.searchsorted(table, queries).astype(np.int32)
    kernels.check(lambda ops, *args: run(ops, SEARCH, *args, right=False), table, queries, want=want)


def test_jax_bisects_an_unsorted_table_as_these_tests_assume(backend):
    for n in (1, 2, 7, 8, 100):
        check_search(backend, (5, n), (5, 200), right=n % 2 == 0, sort=False)


@pytest.mark.parametrize("members, queries", SHAPES, ids=str)
def test_membership(kernels, members, queries):
    check_is_member(kernels, members, queries, np.int32)
    check_is_member(kernels, members, queries, pattern="ties")
