"""What each op must give, in NumPy and as plainly as possible."""

import numpy as np


def _clamped(values, high):
    values = np.asarray(values)
    return np.clip(values, 0, min(high, np.iinfo(values.dtype).max)).astype(np.int64)


def _valid(values, limit):
    return (values >= 0) & (values < limit)


def _rounded(sums, dtype):
    return sums.astype(np.float32).astype(dtype) if np.dtype(dtype).itemsize < 4 else sums.astype(dtype)


def _wide(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def gather_idx(x, ids, fill=None):
    out = np.full((*ids.shape, *x.shape[2:]), fill or 0, x.dtype)
    at = np.nonzero(np.ones(ids.shape, bool) if fill is None else _valid(ids, x.shape[1]))
    out[at] = x[at[0], _clamped(ids[at], max(x.shape[1] - 1, 0))]
    return out


def gather_idx_grad(cotangent, ids, shape, fill=None):
    sums = _wide(np.zeros(shape, cotangent.dtype))
    at = np.nonzero(np.ones(ids.shape, bool) if fill is None else _valid(ids, shape[1]))
    np.add.at(sums, (at[0], _clamped(ids[at], max(shape[1] - 1, 0))), _wide(cotangent)[at])
    return _rounded(sums, cotangent.dtype)


def multiplex(inputs, ids, fill=None):
    return gather_idx(np.moveaxis(np.asarray(inputs), 0, 1)[: len(ids)], ids, fill)


def multiplex_grad(cotangent, ids, shape, fill=None):
    return np.moveaxis(gather_idx_grad(cotangent, ids, (shape[1], shape[0], *shape[2:]), fill), 0, 1)


def _segments(counts, size):
    ends = np.minimum(np.cumsum(_clamped(counts, size)), size)
    return np.repeat(np.arange(len(counts)), np.diff(ends, prepend=0))


def repeat(x, counts, axis, size, fill=0):
    x, segments = np.moveaxis(x, axis, 0), _segments(counts, size)
    out = np.full((size, *x.shape[1:]), fill, x.dtype)
    out[: len(segments)] = x[segments]
    return np.moveaxis(out, 0, axis)


def repeat_grad(cotangent, counts, axis):
    rows = _wide(np.moveaxis(cotangent, axis, 0))
    ends = np.minimum(np.cumsum(_clamped(counts, len(rows))), len(rows))
    running = np.concatenate([np.zeros((1, *rows.shape[1:])), np.cumsum(rows, 0)])
    return np.moveaxis(_rounded(np.diff(running[np.append(0, ends)], axis=0), cotangent.dtype), 0, axis)


def argsort(x, axis=-1, descending=False):
    if x.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            x = x.astype(np.float64)
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return order.astype(np.int32)


def sort(x, axis=-1, descending=False):
    order = argsort(x, axis, descending)
    return np.take_along_axis(x, order, axis), order


def top_k(x, k, axis=-1, largest=True):
    return tuple(np.take(a, np.arange(k), axis) for a in sort(x, axis, largest))


def group_by(ids, num_groups):
    groups = np.where(_valid(ids, num_groups), _clamped(ids, num_groups), num_groups)
    sizes = np.zeros((*ids.shape[:-1], num_groups), np.int32)
    for row in np.ndindex(ids.shape[:-1]):
        sizes[row] = np.bincount(groups[row], minlength=num_groups + 1)[:-1]
    order = argsort(groups)
    return order, argsort(order), sizes


def gather_tree(ids, parents, lengths=None, slots=None, pad=0):
    steps, sources, beams = ids.shape
    slots = np.tile(np.arange(beams), (sources, 1)) if slots is None else slots
    lengths = _clamped(steps if lengths is None else lengths, steps)
    lengths = lengths[:, None] if lengths.ndim == 1 else lengths
    out = np.full((steps, *slots.shape), pad, ids.dtype)
    slot = np.where(_valid(slots, beams), _clamped(slots, beams), -1)
    parents = np.where(_valid(parents, beams), _clamped(parents, beams), -1)
    for t in reversed(range(steps)):
        b, r = np.nonzero((slot >= 0) & (t < lengths))
        out[t, b, r] = ids[t, b, slot[b, r]]
        slot[b, r] = parents[t, b, slot[b, r]]
    return out


def beam_search_decode(ids, parents, scores, end, num_steps=None, pad=None):
    steps, sources, beams = ids.shape
    out_ids = np.full((sources, beams, steps), end if pad is None else pad, ids.dtype)
    out_scores, lengths = np.zeros(out_ids.shape, scores.dtype), np.zeros((sources, beams), np.int32)
    live = _valid(parents, beams)[: steps if num_steps is None else _clamped(num_steps, steps)]
    for b in np.flatnonzero(live.any((0, 2))):
        last = np.flatnonzero(live[:, b].any(1))[-1]
        paths, complete = np.zeros((last + 1, beams), int), np.ones(beams, bool)
        slot = argsort(scores[last, b], descending=True)
        for t in range(last, -1, -1):
            paths[t] = slot
            complete &= live[t, b, slot]
            slot = np.where(complete, parents[t, b, slot], 0)
        for row, path in enumerate(paths.T[complete]):
            t = np.append(np.flatnonzero(ids[np.arange(last), b, path[:-1]] != end), last)
            out_ids[b, row, : t.size], out_scores[b, row, : t.size] = (
                ids[t, b, path[t]],
                scores[t, b, path[t]],
            )
            lengths[b, row] = t.size
    return out_ids, out_scores, lengths
