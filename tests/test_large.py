"""Arrays past 2^31 elements and 2^32 bytes. XLA makes and checks them, from formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import pullback

pytestmark = pytest.mark.large

ROWS, COLUMNS = 70_000, 31_232  # their product is just over 2^31


def grid(shape):
    return [lax.broadcasted_iota(np.int32, shape, d) for d in range(len(shape))]


def made(shape, formula, dtype=np.uint8):
    return jax.jit(lambda: formula(*grid(shape)).astype(dtype))()


def assert_follows(result, formula, shape=None):
    def all_equal(x):
        x = x.reshape(shape or x.shape)
        return (x == formula(*grid(x.shape)).astype(x.dtype)).all()

    assert jax.jit(all_equal)(result)


def mix(*indices):
    return sum(i % prime for i, prime in zip(indices, (251, 241, 239))) % 128


@pytest.mark.parametrize("rows, columns", [(ROWS, COLUMNS + 1), (3, 750_000_001), (1_100_000_000, 2)])
def test_gather_idx(kernels, rows, columns):
    ids = made((rows,), lambda b: b % 3 % 2)
    picked = kernels.ops.gather_idx(made((rows, 2, columns), mix), ids, mode="clip")
    assert_follows(picked, lambda b, j: mix(b, b % 3 % 2, j))


@pytest.mark.parametrize("count", [(), (2,)])
def test_gather_idx_gradient(kernels, count):
    shape, ids = (ROWS, 2, COLUMNS // 2), made((ROWS, *count), lambda b, *_: b % 3 % 2)
    ct = made((*ids.shape, shape[2]), lambda b, *rest: mix(b, rest[-1]), jnp.bfloat16)
    gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids), shape, ct.dtype)
    result = jax.jit(gradient, static_argnums=0)(kernels.ops, ct, ids)
    assert_follows(result, lambda b, s, j: (s == b % 3 % 2) * mix(b, j) * (1 + len(count)))


@pytest.mark.parametrize("batch, count", [(1100, 2**11), (70, 2**15)])
def test_gather_idx_gradient_of_many_ids(kernels, batch, count):
    shape, ids = (batch, 2, 1024), made((batch, count), lambda b, m: m % 2)
    ct = made((batch, count, 1024), lambda b, m, j: mix(b, m % 2, j), jnp.bfloat16)
    gradient = pullback(lambda ops, x, ids: ops.gather_idx(x, ids), shape, ct.dtype)
    result = jax.jit(gradient, static_argnums=0)(kernels.ops, ct, ids)
    assert_follows(result, lambda b, s, j: mix(b, s, j) * (count // 2))


def test_multiplex_and_its_gradient(kernels):
    ids = made((ROWS,), lambda i: i % 3 % 2)
    picked = kernels.ops.multiplex(made((2, ROWS, COLUMNS), mix), ids)
    assert_follows(picked, lambda i, j: mix(i % 3 % 2, i, j))
    del picked
    gradient = pullback(lambda ops, x, ids: ops.multiplex(x, ids), (2, ROWS, COLUMNS // 2), jnp.bfloat16)
    result = jax.jit(gradient, static_argnums=0)(
        kernels.ops, made((ROWS, COLUMNS // 2), mix, jnp.bfloat16), ids
    )
    assert_follows(result, lambda m, i, j: (m == i % 3 % 2) * mix(i, j))


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat(kernels, axis):
    repeated = kernels.ops.repeat_interleave(made((ROWS, COLUMNS), mix), 2, axis)
    assert_follows(repeated, lambda i, j: mix(i, j // 2) if axis else mix(i // 2, j))


@pytest.mark.parametrize("segments, count", [(2, 2**31 - 1), (ROWS, 2 * COLUMNS)])
def test_ragged_repeat(kernels, segments, count):
    repeated = kernels.ops.repeat_interleave(made((segments,), mix), np.full(segments, count))
    assert_follows(repeated, lambda i, j: mix(i), (segments, count))


@pytest.mark.parametrize("ragged", [False, True])
def test_repeat_gradient(kernels, ragged):
    segments, count = 2**14 + 9, 2**17
    counts = np.full(segments, count) if ragged else count
    ct = jax.jit(lambda: (grid((segments, count))[0] % 5).astype(jnp.bfloat16).ravel())()
    gradient = pullback(lambda ops, x: ops.repeat_interleave(x, counts), (segments,), ct.dtype)
    assert_follows(jax.jit(gradient, static_argnums=0)(kernels.ops, ct), lambda i: i % 5 * count)


def cycle(i, j):
    """Each of 256 values in turn."""
    return (i + j % 256) % 256


def order_of_cycle(n):
    return lambda i, j: (j // (n // 256) - i) % 256 + j % (n // 256) * 256


@pytest.mark.parametrize(
    "rows, n", [(8_400_000, 256), (ROWS, COLUMNS), (15_000, 256 * 570), (9, 256 * 10**6)]
)
def test_sort(kernels, rows, n):
    values, indices = kernels.ops.sort_with_indices(made((rows, n), cycle))
    assert_follows(values, lambda i, j: j // (n // 256))
    assert_follows(indices, order_of_cycle(n))


@pytest.mark.parametrize(
    "rows, n, dtype",
    [(3, 256 * 150_001, np.float64), (9, 256 * 10**6, np.float32), (1, 2**31 - 256, np.float32)],
)
def test_sort_of_rows_that_are_split_into_parts(cuda, x64, rows, n, dtype):
    x = made((rows, n), cycle, dtype)
    assert_follows(cuda.ops.argsort(x), order_of_cycle(n))
    assert_follows(cuda.ops.sort(x), lambda i, j: j // (n // 256))


def test_sort_of_the_longest_row(kernels):
    n = 2**31 - 1
    indices = kernels.ops.argsort(made((n,), lambda j: j < 5))
    assert_follows(indices, lambda j: jnp.where(j < n - 5, j + 5, j - (n - 5)))


@pytest.mark.parametrize("rows, n", [(8_400_000, 256), (ROWS, COLUMNS), (2, 2**31 - 1)])
def test_top_k(kernels, rows, n):
    x = made((rows, n), lambda i, j: jnp.where(j >= n - 3 - i % 7, 200, j % 100))
    assert_follows(kernels.ops.top_k(x, 3).indices, lambda i, j: n - 3 - i % 7 + j)


@pytest.mark.parametrize("rows, n", [(ROWS, COLUMNS), (9, 256 * 10**6)])
def test_group_by(kernels, rows, n):
    order, inverse, sizes = kernels.ops.group_by(made((rows, n), cycle), 256)
    assert_follows(order, order_of_cycle(n))
    assert_follows(inverse, lambda i, j: cycle(i, j) * (n // 256) + j // 256)
    assert (sizes == n // 256).all()


@pytest.mark.parametrize("columns", [COLUMNS, COLUMNS + 1])
def test_experts(kernels, columns):
    tokens, ops = ROWS // 2, kernels.ops
    routes = ops.route(made((tokens, 2), lambda n, j: j), 2)
    x = made((tokens, columns), lambda n, c: mix(n, c) % 16, jnp.bfloat16)
    y = ops.dispatch(x, routes)
    assert_follows(y, lambda r, c: mix(r % tokens, c) % 16)
    weights = made((tokens, 2), lambda n, j: n % 3 + j, np.float32)
    out, transpose = jax.vjp(lambda y, w: ops.combine(y, routes, w), y, weights)
    assert_follows(out, lambda n, c: mix(n, c) % 16 * (n % 3 * 2 + 1))
    del out
    d_y, d_weights = transpose(made(x.shape, lambda n, c: c == columns - 1 - n % 5, x.dtype))
    assert_follows(d_y, lambda r, c: (c == columns - 1 - r % tokens % 5) * (r % tokens % 3 + r // tokens))
    assert_follows(d_weights, lambda n, j: mix(n, columns - 1 - n % 5) % 16)


@pytest.mark.parametrize("rows, n", [(ROWS, COLUMNS), (9, 256 * 10**6)])
def test_route(kernels, rows, n):
    def plan(ids):
        return kernels.ops.route(ids[:, None], 256, capacity=3)

    slots, visits, _, counts = jax.jit(jax.vmap(plan))(made((rows, n), cycle, np.int32))
    assert_follows(slots, lambda i, j, _: jnp.where(j < 3 * 256, cycle(i, j) * 3 + j // 256, -1))
    assert_follows(visits, order_of_cycle(3 * 256))
    assert (counts == n // 256).all()


def test_backtraces(kernels):
    steps, _, beams = shape = 1000, 540_000, 4
    ids, parents = made(shape, mix), made(shape, lambda t, b, k: (k + 1) % beams)

    def path(t, b, k):
        return mix(t, b, (k + steps - 1 - t) % beams)

    assert_follows(kernels.ops.gather_tree(ids, parents), path)
    scores = made(shape, lambda t, b, k: beams - k)
    hypotheses = kernels.ops.beam_search_decode(ids, parents, scores, end_id=255)
    assert_follows(hypotheses.ids, lambda b, k, t: path(t, b, k))
    assert (hypotheses.lengths == steps).all()
