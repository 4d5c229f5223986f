"""The private ops that accelerate puts in the place of searchsorted and isin."""

import jax
import jax.numpy as jnp
import numpy as np
import samples
from calls import Work, logits, some_ids

import jax_gatherops as go
from jax_gatherops._src.accelerate.kernels.membership import IS_MEMBER
from jax_gatherops._src.accelerate.kernels.search import SEARCH


def run(ops, op, *operands, **params):
    """On the kernels, or on the oracle if ``ops`` is the reference."""
    return (op.bind if ops is go else op.plain)(*operands, **params)[0]


def numpy_keys(x):
    """Integers in the order in which XLA compares on the default device. On a CPU, subnormals are zero."""
    if x.dtype.kind in "biu":
        return x
    signed = np.dtype(f"i{x.itemsize}")
    bits, infinity = x.view(signed), np.array(np.inf, x.dtype).view(signed)
    magnitude = bits & np.iinfo(signed).max
    if jnp.zeros(()).device.platform == "cpu" and x.dtype != np.float16:
        magnitude = np.where(magnitude < (infinity & -infinity), 0, magnitude)
    return np.where(magnitude > infinity, infinity + 1, np.where(bits < 0, -magnitude, magnitude))


def numpy_search(table, queries, right):
    """JAX's bisection, which NumPy's does not follow on a table that is not sorted."""
    table, queries = numpy_keys(table), numpy_keys(queries)
    shape = (*np.broadcast_shapes(table.shape[:-1], queries.shape[:-1]), queries.shape[-1])
    low, high = np.zeros(shape, np.int32), np.full(shape, table.shape[-1], np.int32)
    for _ in range(table.shape[-1].bit_length()):
        middle = (low + high) // 2
        probe = np.take_along_axis(table, middle, -1)
        goes_left = queries < probe if right else queries <= probe
        low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
    return high


def numpy_is_member(members, queries):
    with np.errstate(invalid="ignore"):
        is_number = queries == queries
    by_row = np.vectorize(np.isin, signature="(m),(n)->(m)")
    return by_row(numpy_keys(queries), numpy_keys(members)) & is_number


def operands(first_shape, queries_shape, dtype, pattern, seed):
    """Half of the queries are elements of the first operand."""
    rng = np.random.default_rng(seed)
    first, queries = (samples.keys(rng, shape, dtype, pattern) for shape in (first_shape, queries_shape))
    return first, np.where(rng.random(queries_shape) < 0.5, rng.choice(first.ravel(), queries_shape), queries)


def check_search(
    backend, table_shape, queries_shape, dtype=np.float32, pattern="bits", right=False, sort=True, seed=0
):
    table, queries = operands(table_shape, queries_shape, dtype, pattern, seed)
    if sort:
        table = np.take_along_axis(table, np.argsort(numpy_keys(table)), -1)
    backend.check(
        lambda ops, *args: run(ops, SEARCH, *args, right=right, vmap_rank=table.ndim - 1),
        table,
        queries,
        want=numpy_search(table, queries, right),
    )


def check_is_member(backend, members_shape, queries_shape, dtype=np.float32, pattern="bits", seed=0):
    members, queries = operands(members_shape, queries_shape, dtype, pattern, seed)
    backend.check(
        lambda ops, *args: run(ops, IS_MEMBER, *args, vmap_rank=members.ndim - 1),
        members,
        queries,
        want=numpy_is_member(members, queries),
    )


CALLS = {}


PATHS = [
    (check_search, (100,), (530_001,), np.float32, "specials"),
    (check_search, (2, 30_001), (2, 270_000), np.float64, "bits", True, False),
    (check_search, (37, 50), (37, 70), jnp.bfloat16),
    (check_search, (3, 1, 900), (1, 5, 3), np.int8),
    (check_is_member, (300,), (5001,)),
    (check_is_member, (3, 40), (3, 70), np.int64, "specials"),
    (check_is_member, (2, 1, 20_000), (1, 2, 900), np.float16),
]


WORK = {
    "search": Work(
        lambda ops, *args: jax.vmap(lambda *a: run(ops, SEARCH, *a, right=True))(*args),
        logits(3, 50_000),
        logits(3, 200_000),
    ),
    "is_member": Work(
        lambda ops, *args: run(ops, IS_MEMBER, *args), some_ids(50_000, 15_000), some_ids(50_000, 4000)
    ),
}


ERRORS = []
