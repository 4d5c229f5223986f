"""The kernels that select ranks. With the reference, these tests compare NumPy's answers with JAX's."""

import jax
import numpy as np
import pytest
import samples
from cases.search import run
from cases.selection import check_select, numpy_select

from jax_gatherops._src.accelerate.kernels.selection import MAX_RANKS, SELECT


@pytest.mark.parametrize("dtype", samples.SORTABLE, ids=str)
def test_zeros_and_nans_keep_their_bits(backend, x64, dtype):
    check_select(backend, (9, 200), count=MAX_RANKS, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32, np.float64])
def test_long_rows_of_each_width(kernels, x64, dtype):
    check_select(kernels, (2, 60_001), count=MAX_RANKS, dtype=dtype, pattern="bits")


@pytest.mark.parametrize("pattern", samples.KEY_PATTERNS)
def test_any_distribution(kernels, pattern):
    check_select(kernels, (20, 3000), count=3, pattern=pattern)
    check_select(kernels, (2, 160_001), count=6, pattern=pattern)


@pytest.mark.parametrize("n", [1, 2, 8, 9, 17, 64, 65, 129, 512, 513, 1025, 4096, 40_960, 60_000])
def test_lengths_along_either_axis(kernels, n):
    check_select(kernels, (5, n), pattern="normal")
    check_select(kernels, (2, n, 3), 1, count=5)


@pytest.mark.parametrize("shared", [(0,), (2,), (1, 4), (0, 1, 3, 4)], ids=str)
def test_ranks_that_rows_share(backend, shared):
    check_select(backend, (2, 3, 20, 4, 5), 2, pattern="normal", shared=shared)


def test_one_row_with_mapped_ranks(backend):
    rng = np.random.default_rng(0)
    x, ranks = samples.keys(rng, (60_000,), np.float32, "normal"), samples.ids(rng, (3, 2), 60_000)
    backend.check(
        lambda ops, x, ranks: jax.vmap(lambda r: run(ops, SELECT, x, r, axis=0))(ranks),
        x,
        ranks,
        want=numpy_select(x[None], ranks, 1),
    )
