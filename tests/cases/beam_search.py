"""beam_search. It is a program of several ops, so tests/ops has its transformations."""

import dataclasses
import math
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
from calls import TRACED

_TABLE_ROWS = 251


@dataclasses.dataclass
class Model:
    """Its logits depend on every earlier token and its position, so any slip in its cache changes them."""

    table: np.ndarray  # [_TABLE_ROWS, V], the logits for each hash of a sequence
    prompts: np.ndarray  # [B, P]

    @classmethod
    def random(cls, rng, sources, vocabulary, masked=0.0):
        table = rng.normal(0, rng.uniform(0.5, 3), (_TABLE_ROWS, vocabulary)).astype(np.float32)
        table[rng.random(table.shape) < masked] = -np.inf
        return cls(table, rng.integers(0, vocabulary, (sources, rng.integers(1, 4)), np.int32))

    def log_probs(self, sequence):
        logits = self.table[sum((t + 1) * (i * i + 7) for i, t in enumerate(sequence)) % _TABLE_ROWS]
        return logits - np.logaddexp.reduce(logits.astype(float)) if logits.max() > -np.inf else logits

    def searched(self, edit=lambda log_probs, new_tokens: log_probs, **options):
        def edited(sequence):
            return edit(self.log_probs(sequence), sequence[self.prompts.shape[1] :])

        return python_search(edited, self.prompts, **options)


def search(ops, table, prompts, start=None, **options):
    """The model's cache has each kind of leaf: time first or last, no time axis, and no batch axis."""
    length = prompts.shape[1]
    past = jnp.pad(prompts + 1, ((0, 0), (0, max(options["max_steps"] - 1, 0))))
    at = np.arange(past.shape[1], dtype=np.int32)[None]

    def logits(cache):
        first, (last, _) = cache["time"]
        terms = first.T * at * at + last * 6
        hashes = (terms.sum(1, dtype=np.int32) + cache["sum"]) % _TABLE_ROWS
        # A sum of selected rows, unlike a gather, needs no word about its sharding.
        return jnp.where(
            hashes[:, None, None] == np.int32(range(_TABLE_ROWS))[None, :, None], table[None], 0
        ).sum(1)

    def step(cache, tokens, position):
        first, (last, unused) = cache["time"]
        last = jnp.where(at == cache["position"], tokens[:, None] + 1, last)
        first = jnp.where(position == at.T, tokens[None] + 1, first)
        cache = {"time": [first, (last, unused)], "sum": cache["sum"] + tokens + 1, "position": position + 1}
        return logits(cache), cache

    cache = {
        "time": [past.T, (past, past[..., None] > 1)],
        "sum": past.sum(1, dtype=np.int32),
        "position": length,
    }
    axes = {
        "batch_axes": {"time": [1, 0], "sum": -1, "position": None},
        "time_axes": {"time": [0, 1], "sum": None, "position": 0},
    }
    return ops.beam_search(
        step, logits(cache), cache, start=length if start is None else start, **axes, **options
    )


def _python_search(log_probs, prompt, width, max_steps, end_ids, length_penalty, early_stopping):
    """One source's ``(score, tokens)``, best first."""
    beams, pool = [(0.0, [])], []

    def ranked(entries, count):
        return sorted((entry for entry in entries if entry[0] > -math.inf), key=lambda e: -e[0])[:count]

    def penalised(score, length):
        return Decimal(float(score)) / Decimal(length) ** Decimal(float(length_penalty))

    for length in range(1, max_steps + 1):
        candidates = [
            (score + log_prob, [*tokens, token])
            for score, tokens in beams
            for token, log_prob in enumerate(log_probs(prompt + tokens))
        ]
        candidates = ranked(candidates, max(2, 1 + len(end_ids)) * width)
        ended = [c for c in candidates[:width] if c[1][-1] in end_ids or length == max_steps]
        pool = ranked(pool + [(penalised(score, length), tokens) for score, tokens in ended], width)
        beams = [c for c in candidates if c[1][-1] not in end_ids][:width]
        hoped = max_steps if early_stopping == "never" and length_penalty > 0 else length
        if not beams or (
            len(pool) == width and (early_stopping is True or penalised(beams[0][0], hoped) <= pool[-1][0])
        ):
            break
    return pool


def python_search(
    log_probs, prompts, *, width, max_steps, end_ids, length_penalty=1.0, early_stopping=False, pad_id=None
):
    ids = np.full((len(prompts), width, max_steps), [*end_ids, 0][0] if pad_id is None else pad_id)
    scores, lengths = np.full(ids.shape[:2], -np.inf), np.zeros(ids.shape[:2])
    for b, prompt in enumerate(prompts):
        pool = _python_search(
            log_probs, list(map(int, prompt)), width, max_steps, end_ids, length_penalty, early_stopping
        )
        for k, (scores[b, k], tokens) in enumerate(pool):
            ids[b, k, : len(tokens)], lengths[b, k] = tokens, len(tokens)
    with np.errstate(over="ignore"):
        return ids.astype(np.int32), scores.astype(np.float32), lengths.astype(np.int32)


CALLS, PATHS, WORK = {}, [], {}

_LOGITS, _CACHE = np.zeros((2, 5), np.float32), {"k": np.zeros((2, 4, 8), np.float32)}


def _step(logits=(6, 5), change=lambda cache: {"k": cache["k"] + 1}):
    return lambda cache, tokens, position: (jnp.zeros(logits), change(cache))


def _error(error, message, step=None, logits=_LOGITS, **options):
    options = {"width": 3, "max_steps": 4, "end_ids": 0} | options
    return "beam_search", (step or _step(), logits, _CACHE), options, error, message


ERRORS = [
    _error(TypeError, "step is 3", step=3),
    _error(ValueError, r"logits has shape \(5,\)", logits=_LOGITS[0]),
    _error(TypeError, "logits has dtype int32", logits=_LOGITS.astype(np.int32)),
    _error(ValueError, "width is 0", width=0),
    _error(TypeError, "max_steps is", max_steps=TRACED),
    _error(TypeError, "end_ids is None", end_ids=None),
    _error(TypeError, "end_ids is 1.5", end_ids=[0, 1.5]),
    _error(ValueError, "end_ids is 5; expected a value from 0 to 4", end_ids=[0, 5]),
    _error(ValueError, "end_ids is -1", end_ids=-1),
    _error(ValueError, "pad_id is 4294967296", pad_id=2**32),
    _error(ValueError, "length_penalty is nan", length_penalty=math.nan),
    _error(TypeError, "length_penalty is None", length_penalty=None),
    _error(TypeError, "length_penalty is array", length_penalty=np.array(1j)),
    _error(TypeError, "process is 3", process=3),
    _error(ValueError, r"process's result has shape \(5,\)", process=lambda x, *_: x[0]),
    _error(TypeError, "process's result has dtype bool", process=lambda x, *_: x > 0),
    _error(ValueError, "start is None, but time_axes is given", time_axes={"k": 1}),
    _error(ValueError, "early_stopping is 'always'", early_stopping="always"),
    _error(ValueError, "start is -1", start=-1),
    _error(ValueError, r"start has shape \(2,\)", start=[1, 1]),
    _error(ValueError, "batch_axes is {'v': 0}", batch_axes={"v": 0}),
    _error(ValueError, r"cache\['k'\] has shape .* 2 rows along axis 1", batch_axes=1),
    _error(
        ValueError, r"cache\['k'\] has shape .* axis 3, which time_axes names", time_axes={"k": 3}, start=0
    ),
    _error(ValueError, r"cache\['k'\] has batch_axes and time_axes at axis 0", time_axes=0, start=0),
    _error(ValueError, r"cache\['k'\] has shape .* 5 positions or more", time_axes=1, start=2),
    _error(TypeError, r"step returned PyTreeDef\(\*\)", lambda *_: jnp.zeros((6, 5))),
    _error(ValueError, r"step's logits has shape \(6, 1, 5\)", _step((6, 1, 5))),
    _error(TypeError, "step returned a cache of", _step(change=lambda c: [c])),
    _error(
        ValueError, r"step's cache\['k'\] has shape \(6, 8\)", _step(change=lambda c: {"k": c["k"][:, 0]})
    ),
    _error(TypeError, r"step's cache\['k'\] has dtype bool", _step(change=lambda c: {"k": c["k"] > 0})),
]
