"""Generated shapes, dtypes, axes, values and vmap axes against NumPy. For more: --hypothesis-profile=long."""

import math

import jax
import numpy as np
import pytest
import samples
from cases.backtrace import check_beam_search_decode, check_gather_tree
from cases.edit_logits import check_edit_logits
from cases.experts import check_moves, check_route
from cases.gather import check_gather_idx
from cases.group_by import check_group_by
from cases.multiplex import check_multiplex
from cases.repeat import check_ragged, check_repeat
from cases.sort import check_sort
from cases.top_k import check_top_k
from every_call import CALLS
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("x64")

seeds = st.integers(0, 2**32)
id_dtypes = st.sampled_from([np.dtype(np.int32), *samples.INTEGERS])
copyable, sortable = st.sampled_from(samples.COPYABLE), st.sampled_from(samples.SORTABLE)
key_patterns = st.sampled_from(samples.KEY_PATTERNS)
fills = st.sampled_from([None, 0, 1])


def sizes(limit):
    """Spread over the orders of magnitude, and often next to a power of two. Now and then zero."""
    limit = max(limit, 1)

    def size(seed):
        rng = np.random.default_rng(seed)
        scale = rng.uniform(0, np.log2(limit + 1))
        value = 2 ** round(scale) + rng.integers(-1, 2) if rng.random() < 0.3 else 2**scale
        return 0 if rng.random() < 0.01 else int(np.clip(value, 1, limit))

    return seeds.map(size)


@st.composite
def shapes(draw, min_rank, max_rank, elements):
    shape = []
    for _ in range(draw(st.integers(min_rank, max_rank))):
        shape.append(draw(sizes(elements)))
        elements //= max(shape[-1], 1)
    return tuple(draw(st.permutations(shape)))


def axis_of(data, shape):
    return data.draw(st.integers(-len(shape), len(shape) - 1))


def room(shape, elements):
    """An empty axis makes no room: ids, counts and XLA's compile time still grow with the others."""
    return elements // math.prod(max(size, 1) for size in shape)


@given(st.data(), shapes(2, 4, 200_000), copyable, id_dtypes, fills, seeds)
def test_gather_idx(kernels, data, shape, dtype, id_dtype, fill, seed):
    count = data.draw(st.just(()) | st.tuples(sizes(room((shape[0], *shape[2:]), 200_000))))
    check_gather_idx(kernels, shape, count, dtype, id_dtype, fill if shape[1] else 1, seed)


@given(st.data(), st.integers(1, 12), shapes(1, 3, 50_000), st.booleans(), copyable, id_dtypes, fills, seeds)
def test_multiplex(kernels, data, inputs, shape, stacked, dtype, id_dtype, fill, seed):
    count = data.draw(st.none() | st.integers(0, shape[0]))
    check_multiplex(kernels, (inputs, *shape), count, stacked, dtype, id_dtype, fill, seed)


@given(st.data(), shapes(1, 4, 100_000), copyable, seeds)
def test_repeat(kernels, data, shape, dtype, seed):
    check_repeat(kernels, shape, axis_of(data, shape), data.draw(sizes(room(shape, 500_000))), dtype, seed)


@given(st.data(), shapes(1, 3, 100_000), st.sampled_from(samples.COUNT_PATTERNS), copyable, id_dtypes, seeds)
def test_ragged(kernels, data, shape, pattern, dtype, id_dtype, seed):
    mean, share = data.draw(sizes(min(room(shape, 300_000), 5000))), data.draw(st.sampled_from([0.4, 1, 1.5]))
    check_ragged(kernels, shape, axis_of(data, shape), pattern, mean, share, dtype, id_dtype, seed)


@given(st.data(), shapes(1, 3, 600_000), sortable, key_patterns, st.booleans(), seeds)
def test_sort(kernels, data, shape, dtype, pattern, descending, seed):
    op = data.draw(st.sampled_from(["sort_with_indices", "sort", "argsort"]))
    check_sort(kernels, shape, axis_of(data, shape), dtype, pattern, descending, op, seed)


@given(st.data(), shapes(1, 2, 600_000), sortable, key_patterns, st.booleans(), seeds)
def test_top_k(kernels, data, shape, dtype, pattern, largest, seed):
    axis = axis_of(data, shape)
    k = min(data.draw(sizes(shape[axis])), shape[axis])
    check_top_k(kernels, shape, k, axis, dtype, pattern, largest, seed)


@given(
    st.data(),
    shapes(1, 3, 400_000),
    id_dtypes,
    st.sampled_from([None, 1, 3]),
    st.sampled_from([0, 0.2]),
    seeds,
)
def test_group_by(kernels, data, shape, id_dtype, used, hostile, seed):
    check_group_by(kernels, shape, data.draw(sizes(room(shape[:-1], 400_000))), id_dtype, used, hostile, seed)


def aligns(limit):
    return sizes(limit).filter(bool)


capacities = st.none() | sizes(100)


@given(
    shapes(2, 2, 300_000),
    sizes(6000),
    capacities,
    st.just(1) | aligns(130),
    st.sampled_from([0, 0, -3, 40]),
    seeds,
)
def test_route(kernels, shape, num_experts, capacity, align, first, seed):
    check_route(kernels, shape, num_experts, capacity, align, first, seed=seed)


@settings(max_examples=settings().max_examples // 3)  # each compiles three programs
@given(st.data(), shapes(1, 3, 20_000), st.sampled_from(samples.SUMMABLE) | copyable, capacities, seeds)
def test_dispatch_and_combine(kernels, data, shape, dtype, capacity, seed):
    k, align = data.draw(sizes(20)), data.draw(aligns(min(room(shape[1:], 40_000), 130)))
    check_moves(kernels, shape, k, dtype, capacity, align, seed=seed)


@given(st.data(), shapes(3, 3, 30_000), st.sampled_from([None, 0, 1, 2]), id_dtypes, id_dtypes, seeds)
def test_gather_tree(kernels, data, shape, lengths_rank, dtype, id_dtype, seed):
    paths = data.draw(st.none() | sizes(room(shape[:2], 60_000)))
    check_gather_tree(kernels, shape, paths, lengths_rank, dtype, id_dtype, seed)


@given(shapes(3, 3, 10_000), st.booleans(), id_dtypes, id_dtypes, sortable, key_patterns, seeds)
def test_beam_search_decode(kernels, shape, early, dtype, id_dtype, score_dtype, pattern, seed):
    check_beam_search_decode(kernels, shape, early, dtype, id_dtype, score_dtype, pattern, seed)


@given(st.integers(1, 9), sizes(200_000), sizes(5000), sizes(400), st.sampled_from(samples.FLOATS), id_dtypes)
def test_edit_logits(kernels, rows, size, length, biases, dtype, id_dtype):
    check_edit_logits(kernels, rows, size + 1, length, biases // 2, biases % 2, dtype, id_dtype)


@given(st.data(), st.sampled_from(list(CALLS)), st.lists(st.integers(1, 3), min_size=1, max_size=3), seeds)
def test_nested_vmap(kernels, data, name, batch, seed):
    call, rng = CALLS[name], np.random.default_rng(seed)
    count = len(call.make(rng))
    mapped = [data.draw(st.lists(st.booleans(), min_size=count, max_size=count).filter(any)) for _ in batch]
    args = []
    for i in range(count):
        own = [size for size, level in zip(batch, mapped) if level[i]]
        entries = np.stack([call.make(rng)[i] for _ in np.ndindex(*own)])
        args.append(entries.reshape((*own, *entries.shape[1:])))

    def example(index):
        return call.numpy(
            *(a[tuple(j for j, level in zip(index, mapped) if level[i])] for i, a in enumerate(args))
        )

    examples = [jax.tree.leaves(example(index)) for index in np.ndindex(*batch)]
    want = [np.stack(parts).reshape(*batch, *parts[0].shape) for parts in zip(*examples)]

    f, placed = call.on(kernels.ops), list(args)
    for depth in reversed(range(len(batch))):  # move each mapped axis to a random place, innermost first
        in_axes = []
        for i, a in enumerate(placed):
            at = sum(level[i] for level in mapped[:depth])
            in_axes.append(data.draw(st.integers(0, a.ndim - at - 1)) if mapped[depth][i] else None)
            placed[i] = np.moveaxis(a, at, at + in_axes[-1]) if mapped[depth][i] else a
        f = jax.vmap(f, in_axes)
    call.agree(jax.jit(f)(*placed), want)
