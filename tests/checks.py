"""One check for each op and gradient: random data of a given shape, on every kernel, against NumPy."""

import jax
import numpy as np
import numpy_ops
import samples
from support import pullback


def _mode(fill):
    return {"mode": "clip"} if fill is None else {"mode": "fill", "fill_value": fill}


def gather_idx(backend, shape, count=(), dtype=np.float32, id_dtype=np.int32, fill=None, seed=0):
    rng = np.random.default_rng(seed)
    ids = samples.ids(rng, (shape[0], *count), shape[1], id_dtype, hostile=0.2)

    def call(ops, x, ids):
        return ops.gather_idx(x, ids, **_mode(fill))

    x = samples.bits(rng, shape, dtype)
    backend.check(call, x, ids, want=numpy_ops.gather_idx(x, ids, fill))
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, (*ids.shape, *shape[2:]), dtype)
        backend.check(
            pullback(call, shape, dtype), ct, ids, want=numpy_ops.gather_idx_grad(ct, ids, shape, fill)
        )


def multiplex(
    backend, shape, count=None, stacked=False, dtype=np.float32, id_dtype=np.int32, fill=None, seed=0
):
    rng = np.random.default_rng(seed)
    ids = samples.ids(rng, (shape[1] if count is None else count,), shape[0], id_dtype, hostile=0.2)

    def call(ops, inputs, ids):
        return ops.multiplex(inputs, ids, **_mode(fill))

    def as_inputs(x):
        return x if stacked else list(x)

    def gradient(ops, inputs, ct, ids):
        return jax.vjp(lambda inputs: call(ops, inputs, ids), inputs)[1](ct)[0]

    x = samples.bits(rng, shape, dtype)
    backend.check(call, as_inputs(x), ids, want=numpy_ops.multiplex(x, ids, fill))
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, (*ids.shape, *shape[2:]), dtype)
        want = as_inputs(numpy_ops.multiplex_grad(ct, ids, shape, fill))
        backend.check(gradient, as_inputs(x), ct, ids, want=want)


def repeat(backend, shape, axis, times, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)

    def call(ops, x):
        return ops.repeat_interleave(x, times, axis)

    x = samples.bits(rng, shape, dtype)
    want = np.repeat(x, times, axis)
    backend.check(call, x, want=want)
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, want.shape, dtype)
        want = numpy_ops.repeat_grad(ct, np.full(shape[axis], times), axis)
        backend.check(pullback(call, shape, dtype), ct, want=want)


def ragged(
    backend, shape, axis, pattern="even", mean=4, share=1.1, dtype=np.float32, id_dtype=np.int32, seed=0
):
    """``share`` is the output's size over the expected total, so that it is cut off or padded."""
    rng = np.random.default_rng(seed)
    counts = samples.counts(rng, (shape[axis],), pattern, id_dtype, mean)
    size = int(share * mean * max(shape[axis], 1) * (2 if pattern == "skewed" else 1))

    def call(ops, x, counts):
        return ops.repeat_interleave(x, counts, axis, output_size=size, fill_value=1)

    x = samples.bits(rng, shape, dtype)
    want = numpy_ops.repeat(x, counts, axis, size, 1)
    backend.check(call, x, counts, want=want)
    if np.dtype(dtype) in samples.SUMMABLE:
        ct = samples.summands(rng, want.shape, dtype)
        backend.check(pullback(call, shape, dtype), ct, counts, want=numpy_ops.repeat_grad(ct, counts, axis))


def sort(
    backend,
    shape,
    axis=-1,
    dtype=np.float32,
    pattern="specials",
    descending=False,
    op="sort_with_indices",
    seed=0,
):
    moved = np.moveaxis(np.empty(shape, bool), axis, -1).shape
    x = np.moveaxis(samples.keys(np.random.default_rng(seed), moved, dtype, pattern), -1, axis).copy()
    values, indices = numpy_ops.sort(x, axis, descending)
    want = {"sort": values, "argsort": indices, "sort_with_indices": (values, indices)}[op]
    backend.check(lambda ops, x: getattr(ops, op)(x, axis, descending=descending), x, want=want)


def top_k(backend, shape, k, axis=-1, dtype=np.float32, pattern="specials", largest=True, seed=0):
    x = samples.keys(np.random.default_rng(seed), shape, dtype, pattern)
    want = numpy_ops.top_k(x, k, axis, largest)
    backend.check(lambda ops, x: ops.top_k(x, k, axis=axis, largest=largest), x, want=want)


def group_by(backend, shape, groups, id_dtype=np.int32, used=None, hostile=0.1, seed=0):
    ids = samples.ids(np.random.default_rng(seed), shape, used or groups, id_dtype, hostile)
    backend.check(lambda ops, ids: ops.group_by(ids, groups), ids, want=numpy_ops.group_by(ids, groups))


def gather_tree(backend, shape, paths=None, lengths_rank=None, dtype=np.int32, id_dtype=np.int32, seed=0):
    rng = np.random.default_rng(seed)
    steps, sources, beams = shape
    ids, parents = samples.trellis(rng, shape, dtype, id_dtype, 0.3 / max(steps, 1), permuting=seed % 2 == 0)
    slots = None if paths is None else samples.ids(rng, (sources, paths), beams, id_dtype, 0.1)
    lengths = None
    if lengths_rank is not None:
        lengths = samples.ids(
            rng, (sources, beams if paths is None else paths)[:lengths_rank], steps + 1, id_dtype, 0.2
        )

    def call(ops, ids, parents, lengths, slots):
        return ops.gather_tree(ids, parents, lengths=lengths, slots=slots, pad_id=7)

    backend.check(
        call, ids, parents, lengths, slots, want=numpy_ops.gather_tree(ids, parents, lengths, slots, 7)
    )


def beam_search_decode(
    backend,
    shape,
    early=False,
    dtype=np.int32,
    id_dtype=np.int32,
    score_dtype=np.float32,
    pattern="specials",
    seed=0,
):
    rng = np.random.default_rng(seed)
    steps, sources, _ = shape
    ids, parents = samples.trellis(rng, shape, dtype, id_dtype, 0.3 / max(steps, 1), permuting=seed % 2 == 0)
    num_steps = samples.ids(rng, (), steps + 1, id_dtype, 0.3) if early else None
    if early:  # some sources finish before the others
        dead = np.arange(steps)[:, None] >= rng.integers(0, 2 * steps + 1, sources)
        parents[dead] = np.array(-1).astype(id_dtype)
    scores = samples.keys(rng, shape, score_dtype, pattern)

    def call(ops, ids, parents, scores, num_steps):
        return ops.beam_search_decode(ids, parents, scores, end_id=0, num_steps=num_steps, pad_id=9)

    want = numpy_ops.beam_search_decode(ids, parents, scores, 0, num_steps, 9)
    backend.check(call, ids, parents, scores, num_steps, want=want)
