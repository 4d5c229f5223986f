"""reorder."""

import arithmetic
import jax.numpy as jnp
import numpy as np
import samples
from calls import Call, Work, X, floats, ints, some_ids, summands
from support import pullback


def _moves(shape, parents, axis=0, time_axis=None, start=0, stop=None):
    """Yields the index of each row's range that changes, and that of its source."""
    positions = 1 if time_axis is None else shape[time_axis]
    beams = parents.shape[1]

    def per_beam(values):
        values = arithmetic.clamped(values, positions)
        return np.broadcast_to(values.reshape(values.shape + (1,) * (2 - values.ndim)), parents.shape)

    start, stop = per_beam(start), per_beam(positions if stop is None else stop)
    for b, k in np.argwhere(arithmetic.valid(parents, beams)):
        to = [slice(None)] * len(shape)
        if time_axis is not None:
            to[time_axis] = slice(start[b, k], stop[b, k])
        source = list(to)
        to[axis], source[axis] = b * beams + k, b * beams + int(parents[b, k])
        yield tuple(to), tuple(source)


def numpy_reorder(x, parents, **options):
    out = x.copy()
    for to, source in _moves(x.shape, parents, **options):
        out[to] = x[source]
    return out


def numpy_reorder_grad(cotangent, parents, **options):
    wide = arithmetic.wide(cotangent)
    sums = wide.copy()
    for to, source in _moves(wide.shape, parents, **options):
        sums[to] -= wide[to]
        sums[source] += wide[to]
    return arithmetic.rounded(sums, cotangent.dtype)


def check_reorder(
    backend, shape, beams, axis=0, time_axis=None, ranks=(2, 2), dtype=np.float32, id_dtype=np.int32, seed=0
):
    """``shape`` has the sources at ``axis``. ``ranks`` are those of ``start`` and ``stop``, or None."""
    rng = np.random.default_rng(seed)
    sources, shape = shape[axis], list(shape)
    shape[axis] *= beams
    parents = samples.ids(rng, (sources, beams), beams, id_dtype, hostile=0.1)
    if beams <= np.iinfo(id_dtype).max:
        parents[: sources // 2 + seed % 2] = np.roll(np.arange(beams), 1)  # one long cycle
    bounds = {
        name: samples.ids(rng, parents.shape[:rank], shape[time_axis] // share + 1, id_dtype, hostile=0.1)
        for name, rank, share in zip(["start", "stop"], ranks, [3, 1])
        if rank is not None and time_axis is not None
    }
    axes = {"axis": axis, "time_axis": time_axis}

    def call(ops, x, parents, bounds):
        return ops.reorder(x, parents, **axes, **bounds)

    x = samples.bits(rng, shape, dtype)
    backend.check(call, x, parents, bounds, want=numpy_reorder(x, parents, **axes, **bounds))
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, shape, dtype)
        want = numpy_reorder_grad(ct, parents, **axes, **bounds)
        backend.check(pullback(call, shape, dtype), ct, parents, bounds, want=want)


def _on_split_rows(reorder, x, parents, start):
    rows = x.reshape(-1, *x.shape[2:])
    return reorder(rows, parents, time_axis=1, start=start // 2, stop=4).reshape(x.shape)


CALLS = {
    "reorder": Call(
        lambda m, *args: _on_split_rows(m.reorder, *args),
        lambda *args: _on_split_rows(numpy_reorder, *args),
        (floats("b", 3, 5, "c"), ints(3, "b", 3), ints(5, "b", 3)),
    ),
}


# The CUDA kernels have a form for each word size, and their tiles take the shape of what moves.
PATHS = [
    (check_reorder, (5, 70, 1000), 4, 0, 1),
    (check_reorder, (3, 2, 9, 40, 2), 5, 1, 3, (1, 0), np.int32, np.int64),
    (check_reorder, (2, 3, 50, 1024), 3, 0, -1, (2, 2), np.uint8, np.uint8),
    (check_reorder, (2, 30, 3, 4, 66), 7, 3, 1, (2, None), np.int32),
    (check_reorder, (300, 3, 4001), 2, 1, 0, (None, 1), np.int16),
    (check_reorder, (3, 700, 9), 16, 1, None, (), bool),
    (check_reorder, (2, 11, 37), 1024, 0, 1, (2, 2), jnp.int32),
    (check_reorder, (101, 40, 64), 3, 0, 1, (2, 1), np.int32),  # several groups, the last one short
    (check_reorder, (2, 4, 8), 130, 0, 1, (2, 0), np.int32),
    (check_reorder, (2500, 3, 37), 5, 0, 2, (2, 2), np.uint8),
    (check_reorder, (900, 2, 24), 3, 0, 2, (0, 1), np.int16),  # vectors that change in part
    (check_reorder, (3, 7, 700), 4, 2, 1, (2, 2), np.int64),
    (check_reorder, (2, 9, 3, 700, 3), 5, 3, 1, (0, 0), np.int16),
    (check_reorder, (2, 700, 1), 5, 1, 2, (0, None), np.int32),
]


WORK = {
    "reorder": Work(
        lambda ops, x, parents, start: ops.reorder(x, parents, time_axis=1, start=start),
        summands(24, 50, 1000),
        some_ids(8, 3, 8),
        some_ids(20, 3, 8),
    ),
}


ERRORS = [
    ("reorder", (X, [0, 1]), {}, ValueError, r"parents has shape \(2,\)"),
    ("reorder", (X, [[0.0, 1.0]]), {}, TypeError, "parents has dtype float"),
    ("reorder", ({"k": X, "v": X[0]}, [[0, 1]]), {}, ValueError, r"x\['v'\] has shape \(3, 4\).* 2 rows"),
    ("reorder", ([X, X.astype(jnp.int4)], [[0, 1]]), {}, TypeError, r"x\[1\] has dtype int4"),
    ("reorder", (X, [[0, 1]]), {"axis": 3}, ValueError, r"x has shape .* an axis 3, which axis names"),
    ("reorder", (X, [[0, 1]]), {"axis": None}, TypeError, "axis is None"),
    ("reorder", (X, [[0, 1]]), {"time_axis": -3}, ValueError, "x has axis and time_axis at axis 0"),
    ("reorder", (X, [[0, 1]]), {"stop": 2}, ValueError, "stop is given, but time_axis is None"),
    ("reorder", (X, [[0, 1]]), {"time_axis": 1, "start": [0, 1]}, ValueError, r"start has shape \(2,\)"),
    ("reorder", (X, [[0, 1]]), {"time_axis": 1, "stop": 1.5}, TypeError, "stop has dtype float"),
]
