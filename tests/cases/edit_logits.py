"""edit_logits."""

import jax.numpy as jnp
import numpy as np
import samples
from calls import TRACED, Call, N, Work, X, floats, ints, some_ids, summands
from support import same_bits

DEFAULTS = {
    "prompt_length": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "no_repeat_ngram": 0,
}


def _tokens(ids, size):
    """With -1 for all padding."""
    return np.where((ids >= 0) & (ids < size), ids.astype(np.int64), -1)


def _repeated(history, n):
    tokens = history[: np.flatnonzero(history >= 0).max(initial=-1) + 1]
    if not 1 <= n <= len(tokens):
        return []
    grams = np.lib.stride_tricks.sliding_window_view(tokens, n)
    return grams[(grams[:, :-1] == tokens[len(tokens) - n + 1 :]).all(1) & (grams >= 0).all(1), -1]


def _edit_row(z, ids, values, history, allowed, start, repetition, presence, frequency, ngram):
    """Edits a float64 row in place, and returns which tokens an edit touched."""
    touched, banned = np.zeros((2, len(z)), bool)
    np.add.at(z, ids[ids >= 0], values[ids >= 0])
    touched[ids[ids >= 0]] = True
    banned[ids[(ids >= 0) & (values == -np.inf)]] = True
    if repetition > 0 and repetition != 1:
        seen = np.unique(history[history >= 0])
        z[seen], touched[seen] = np.where(z[seen] > 0, z[seen] / repetition, z[seen] * repetition), True
    output, counts = np.unique(history[max(start, 0) :], return_counts=True)
    output, counts = output[output >= 0], counts[output >= 0]
    for penalty, times in (frequency, counts), (presence, 1):
        if abs(penalty) > 0:
            z[output], touched[output] = z[output] - np.float64(penalty) * times, True
    banned[_repeated(history, ngram)] = True
    if allowed is not None:
        bits = np.unpackbits(np.ascontiguousarray(allowed).view(np.uint8), bitorder="little")
        banned |= np.pad(bits, (0, len(z)))[: len(z)] == 0
    z[banned] = -np.inf
    return touched | banned


def numpy_edits(x, allowed=None, bias=None, history=None, **options):
    """The result in float64, and where an edit applies."""
    rows, size, nothing = x.shape[:-1], x.shape[-1], np.zeros(0, np.int32)
    ids, values = bias or (nothing, nothing)
    lists = [_tokens(ids, size), values, _tokens(nothing if history is None else history, size), allowed]
    lists = [a if a is None else np.broadcast_to(a, rows + a.shape[-1:]) for a in lists]
    numbers = [np.broadcast_to(options.get(name, default), rows) for name, default in DEFAULTS.items()]
    with np.errstate(invalid="ignore"):
        z, touched = x.astype(np.float64), np.zeros(x.shape, bool)
        for row in np.ndindex(rows):
            touched[row] = _edit_row(z[row], *(a if a is None else a[row] for a in lists + numbers))
    return z, touched


def check_result(got, x, options):
    want, touched = numpy_edits(x, **options)
    got = np.asarray(got)
    same_bits(got[~touched], x[~touched])
    rounding = max(float(jnp.finfo(x.dtype).eps) / 2 * 1.01, 1e-6)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got[touched].astype(np.float64), want[touched], rtol=rounding, atol=2e-5)


def make_history(rng, length, size, id_dtype):
    """Of a kind that is common or hard, with padding inside and behind it."""
    make = [
        lambda: (rng.zipf(1.2, length) - 1) * 7919 % size,
        lambda: rng.integers(0, size, length),
        lambda: rng.integers(0, size, length) // 512 * 512,
        lambda: np.resize(rng.integers(0, size, rng.integers(1, 9)), length),
        lambda: rng.integers(0, size, 3)[rng.integers(0, 3, length)],
        lambda: np.sort(rng.integers(0, min(size, length // 20 + 1), length)),
    ]
    tokens = (make[rng.integers(len(make))]() % min(size, np.iinfo(id_dtype).max)).astype(id_dtype)
    pads = (rng.random(length) < rng.choice([0, 0.03])) | (np.arange(length) >= rng.uniform(0, 2) * length)
    return np.where(pads, samples.ids(rng, length, size, id_dtype, hostile=1), tokens)


def make_mask(rng, rows, size):
    words = rng.integers(0, 2**32, (rows, max(1, -(-size // 32) + rng.integers(-1, 2))), np.uint32)
    kinds = rng.choice(3, words.shape, p=[0.5, 0.4, 0.1])
    return np.choose(kinds, [words, np.uint32(2**32 - 1), np.uint32(0)]).view(
        rng.choice([np.int32, np.uint32])
    )


def make_requests(rng, rows, size, length, biases, masked, dtype, id_dtype):
    x = (4 * rng.standard_normal((rows, size))).astype(dtype)
    x = np.where(
        rng.random(x.shape) < 0.05, rng.choice(samples.specials(dtype)[[0, 1, 5, 6, 8, 13, 15]], x.shape), x
    )
    options = {"allowed": make_mask(rng, rows, size)} if masked else {}
    if biases:
        ids = np.stack([make_history(rng, biases, size, id_dtype) for _ in range(rows)])
        values = np.where(
            rng.random(ids.shape) < min(0.1, 3 / biases), -np.inf, rng.integers(-8, 9, ids.shape) / 8
        )
        options["bias"] = ids, values.astype(np.float32)
    if length:
        options |= {
            "history": np.stack([make_history(rng, length, size, id_dtype) for _ in range(rows)]),
            "prompt_length": rng.integers(-1, length + 2, rows, np.int32),
            "repetition_penalty": rng.choice(np.float32([1.3, 1.3, 0.7, 2, 1, 0, -2, np.nan]), rows),
            "presence_penalty": rng.choice(np.float32([0.6, -1.5, 0, np.nan]), rows),
            "frequency_penalty": rng.choice(np.float32([0.01, 0.003, -0.002, 0, np.nan]), rows),
            "no_repeat_ngram": rng.choice(np.int32([0, 0, -(2**31), 1, 2, 2, 3, 4, 11, 2**31 - 1]), rows),
        }
    return x, options


def edit(ops, x, options):
    return ops.edit_logits(x, **options)


def check_edit_logits(
    backend, rows, size, length, biases=0, masked=False, dtype=np.float32, id_dtype=np.int32
):
    """Against float64, and that every kernel gives the same bits."""
    rng = np.random.default_rng([rows, size, length])
    x, options = make_requests(rng, rows, size, length, biases, masked, dtype, id_dtype)
    (first, _), *others = backend.routes(edit, x, options)
    check_result(first, x, options)
    for result, taken in others:
        same_bits(result, first, f"on {sorted(taken)}")


def _with_all_edits(edit_logits, x, values, history, ids, words):
    """With zeros for -inf, so that the result can go into a loss. The bias makes some logits negative."""
    options = {"prompt_length": 2, "repetition_penalty": 1.5, "frequency_penalty": 0.25, "no_repeat_ngram": 2}
    edited = edit_logits(
        x, bias=(ids, -2 * values), history=history, allowed=~words.astype(np.int32), **options
    )
    return jnp.where(edited > -np.inf, edited, 0)


CALLS = {
    "edit_logits": Call(
        lambda m, *args: _with_all_edits(m.edit_logits, *args),
        lambda *args: _with_all_edits(lambda x, **edits: np.float32(numpy_edits(x, **edits)[0]), *args),
        (
            floats("b", "c", 7),
            floats("b", "c", 3),
            ints(7, "b", "c", 6),
            ints(7, "b", "c", 3),
            ints(9, "b", "c", 1),
        ),
        copies=False,
    ),
}

# A table has a slot for each token or is hashed, and a row has one block or several.
PATHS = [
    (check_edit_logits, 300, 5, 9, 4, True, np.float16),
    (check_edit_logits, 150, 1001, 700, 90, True, jnp.bfloat16),
    (check_edit_logits, 12, 50_257, 2500, 1100, True),
    (check_edit_logits, 70, 20_001, 100, 0, True, np.float64, np.int64),
]

WORK = {
    "edit_logits": Work(
        lambda ops, x, history, words: ops.edit_logits(
            x,
            history=history,
            allowed=words,
            repetition_penalty=2.0,
            frequency_penalty=1.0,
            no_repeat_ngram=2,
        ),
        summands(6, 40_001),
        some_ids(40_001, 6, 3000),
        some_ids(2**31 - 1, 6, 1251),
    ),
}

ERRORS = [
    ("edit_logits", (N,), {}, TypeError, "logits has dtype int32"),
    ("edit_logits", (X,), {"allowed": X > 0}, TypeError, "allowed has dtype bool"),
    ("edit_logits", (X,), {"allowed": np.uint8([1])}, TypeError, "allowed has dtype uint8"),
    ("edit_logits", (X,), {"allowed": [2**32]}, ValueError, "allowed holds 4294967296"),
    ("edit_logits", (X,), {"allowed": 1}, ValueError, r"allowed has shape \(\)"),
    ("edit_logits", (X,), {"bias": {1: 2.0}}, TypeError, "bias is no pair"),
    ("edit_logits", (X,), {"bias": ([1.0], [1.0])}, TypeError, "bias ids has dtype float"),
    ("edit_logits", (X,), {"bias": ([1], [1j])}, TypeError, "bias values has dtype complex"),
    ("edit_logits", (X,), {"bias": ([1, 2], [1.0])}, ValueError, r"bias values has shape \(1,\)"),
    ("edit_logits", (X,), {"history": N[:, :2]}, ValueError, r"history has shape \(2, 2, 4\)"),
    ("edit_logits", (X,), {"history": N, "repetition_penalty": 0}, ValueError, "repetition_penalty is 0"),
    ("edit_logits", (X,), {"history": N, "presence_penalty": np.nan}, ValueError, "presence_penalty is nan"),
    ("edit_logits", (X,), {"history": N, "no_repeat_ngram": 2.0}, TypeError, "no_repeat_ngram has dtype"),
    ("edit_logits", (X,), {"frequency_penalty": 0.5}, ValueError, "frequency_penalty is given, but history"),
    ("edit_logits", (X,), {"no_repeat_ngram": TRACED}, ValueError, "no_repeat_ngram is given, but history"),
]
