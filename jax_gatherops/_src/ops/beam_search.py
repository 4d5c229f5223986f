"""beam_search: the loop around a model's step, made of the other ops."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jax_gatherops._src.core.arguments import Checks, Data, on_host
from jax_gatherops._src.core.integers import INT32_MAX
from jax_gatherops._src.core.programs import call_compiled
from jax_gatherops._src.core.public import Run, public, using
from jax_gatherops._src.core.sharding import varying_axes, varying_over, while_loop, with_rows_like
from jax_gatherops._src.ops.backtrace import Hypotheses, gather_tree
from jax_gatherops._src.ops.beam_cache import Cache, Lineage, first_lineage, pick
from jax_gatherops._src.ops.beam_penalty import LengthPenalty, checked_exponent
from jax_gatherops._src.ops.reorder import reorder_leaves
from jax_gatherops._src.ops.top_k import top_k
from jax_gatherops._src.ops.top_log_probs import top_log_probs
from jax_gatherops._src.shared.logits import rounded
from jax_gatherops._src.shared.order import Sorted
from jax_gatherops._src.shared.softmax import plain_softmax

_check = Checks("beam_search")
_NONE = np.float32(-np.inf)  # the score of a beam or hypothesis that does not exist

Step = Callable[[Any, Array, Array], tuple[Array, Any]]
Process = Callable[[Array, Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class _Options:
    run: Run
    width: int
    max_steps: int
    end_ids: tuple[int, ...]
    early_stopping: bool | str
    pad_id: int


class _Beams(NamedTuple):
    """Sequences that are one token longer than a beam of the step before. Each field is ``[B, K]``."""

    scores: Array  # log-probabilities, without the length penalty
    parents: Array
    tokens: Array


class _State(NamedTuple):
    length: Array  # of the running beams
    running: _Beams
    finished: _Beams  # best first
    finished_lengths: Array
    is_open: Array  # [B]: whether a source may still find a better hypothesis
    history: tuple[Array, Array]  # the running beams' tokens and parents, [max_steps, B, K]
    sequences: Array | None  # only for `process`: the running beams in full, [B, K, max_steps]


def _nothing_yet(options: _Options, logits: Array, with_sequences: bool) -> _State:
    """Before the first token. All beams of a source are its prompt, so only the first may be continued."""
    zeros = jnp.zeros_like(logits[:, :1], np.int32).repeat(options.width, 1)
    none = jnp.full_like(zeros, _NONE, np.float32)
    scores = jnp.where(np.arange(options.width)[None] == 0, np.float32(0), none)
    steps = lax.broadcast(zeros, (options.max_steps,))
    return _State(
        jnp.int32(0),
        _Beams(scores, zeros, zeros),
        _Beams(none, zeros, zeros),
        zeros,
        zeros[:, 0] == 0,
        (steps, steps),
        jnp.moveaxis(steps, 0, 2) - 1 if with_sequences else None,
    )


def _without_nans(scores: Array) -> Array:
    return jnp.where(jnp.isnan(scores), _NONE, scores)


def _best_tokens(options: _Options, process: Process | None, state: _State, logits: Array) -> Sorted:
    """Each beam's best next tokens. ``logits`` are ``[B, K, V]``, or ``[B, 1, V]`` if beams share them."""
    sources, _, vocabulary = logits.shape
    # A step uses the best K candidates, and the best K that don't end. A beam has one candidate that ends for
    # each end id, so all of those are among this many of its own best.
    count = min(options.width + len(options.end_ids), vocabulary)
    if process is None or state.sequences is None:
        return using(options.run, top_log_probs)(logits, count)
    log_probs = _without_nans(plain_softmax(rounded(logits), jnp.ones((1, 1), np.float32))[2])
    log_probs += jnp.zeros_like(state.running.scores)[..., None]
    rows = sources * options.width
    given = log_probs.reshape(rows, vocabulary), state.sequences.reshape(rows, options.max_steps)
    edited = _floats("process's result", process(*given, state.length))
    _check.shape(edited.shape == given[0].shape, "process's result", edited, f"[B*K, V], {given[0].shape}")
    edited = _without_nans(with_rows_like(edited, 0, log_probs).astype(np.float32))
    return using(options.run, top_k)(edited.reshape(log_probs.shape), count)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _extend(options: _Options, state: _State, best_tokens: Sorted, penalty: LengthPenalty) -> _State:
    """Adds a token."""
    width, length, count = options.width, state.length + 1, best_tokens.values.shape[2]
    best = functools.partial(using(options.run, top_k), k=width)
    scores = _without_nans(state.running.scores[..., None] + best_tokens.values)
    tokens = best_tokens.indices + jnp.zeros_like(scores, np.int32)
    scores, tokens = (x.reshape(x.shape[0], width * count) for x in (scores, tokens))

    def candidates(scores: Array) -> _Beams:
        values, places = best(scores)
        return _Beams(values, places // count, pick(tokens, places))

    def ends(tokens: Array) -> Array:
        return functools.reduce(
            jnp.logical_or, [tokens == end for end in options.end_ids], length == options.max_steps
        )

    leading, running = candidates(scores), candidates(jnp.where(ends(tokens), _NONE, scores))
    joins = ends(leading.tokens) & state.is_open[:, None]
    joining = leading._replace(scores=jnp.where(joins, leading.scores, _NONE))
    pool, pool_lengths = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new], axis=1),
        (state.finished, state.finished_lengths),
        (joining, jnp.full_like(joining.tokens, length)),
    )
    # The pool's old entries are in order, which the stable selection keeps where their ranks tie.
    kept = best(penalty.ranks(pool.scores, pool_lengths, length)).indices
    finished, lengths = jax.tree.map(lambda x: pick(x, kept), (pool, pool_lengths))

    # A source closes for good when its best running beam would not enter the pool by ending now. With
    # "never", that beam may end at the length that suits it best.
    hoped = jnp.where((options.early_stopping == "never") & (penalty.exponent > 0), options.max_steps, length)
    worst = penalty.ranks(finished.scores[:, -1], lengths[:, -1], hoped)
    is_open = state.is_open & (penalty.ranks(running.scores[:, 0], hoped, hoped) > worst)
    if options.early_stopping is True:
        is_open &= worst == _NONE

    history = tuple(
        lax.dynamic_update_index_in_dim(past, now, state.length, 0)
        for past, now in zip(state.history, (running.tokens, running.parents))
    )
    if (sequences := state.sequences) is not None:
        is_new = np.arange(options.max_steps, dtype=np.int32)[None, None] == state.length
        sequences = jnp.where(is_new, running.tokens[..., None], pick(sequences, running.parents))
    return _State(length, running, finished, lengths, is_open, history, sequences)


@jax.custom_batching.custom_vmap
def _any_open(is_open: Array) -> Array:
    return is_open.any()


@_any_open.def_vmap
def _any_open_in_any_example(axis_size: int, in_batched: Any, is_open: Array) -> tuple[Array, bool]:
    """A closed source ignores further steps. A condition for each example would copy the cache in each."""
    return _any_open(is_open), False


@jax.custom_vjp
def _without_derivative(scores: Array) -> Array:
    return scores


def _refuse_derivative(_: None, cotangent: Array) -> Any:
    raise TypeError(_check.message("scores", "are being differentiated", "jax.lax.stop_gradient on them"))


_without_derivative.defvjp(lambda scores: (scores, None), _refuse_derivative)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _hypotheses(options: _Options, state: _State, penalty: LengthPenalty) -> Hypotheses:
    (log_probs, parents, tokens), lengths = state.finished, state.finished_lengths
    paths = using(options.run, gather_tree)(
        *state.history, lengths=lengths - 1, slots=parents, pad_id=options.pad_id
    )
    is_last = np.arange(1, options.max_steps + 1, dtype=np.int32)[None, None] == lengths[..., None]
    ids = jnp.where(is_last, tokens[..., None], jnp.moveaxis(paths, 0, 2))
    return Hypotheses(ids, penalty.scores(log_probs, lengths), lengths)


def _floats(name: str, value: Data) -> Array:
    logits = _check.sortable(name, value)
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise TypeError(_check.message(name, f"has dtype {logits.dtype}", "floats"))
    return logits


def _search(
    options: _Options,
    step: Step,
    process: Process | None,
    layout: Cache,
    logits: Array,
    prompts: list[Any],
    first: Array,
    exponent: Array,
) -> Hypotheses:
    """``prompts`` are the leaves of the cache, and ``first`` is the first position."""
    (sources, vocabulary), width = logits.shape, options.width
    penalty = LengthPenalty.of(exponent, options.max_steps)

    def extend(state: _State, logits: Array) -> _State:
        return _extend(options, state, _best_tokens(options, process, state, logits), penalty)

    def checked_step(tokens: Array, position: Array, arrays: list[Any]) -> tuple[Array, list[Any]]:
        results = step(layout.structure.unflatten(arrays), tokens, position)
        if not isinstance(results, tuple | list) or len(results) != 2:
            raise TypeError(
                _check.message("step", f"returned {jax.tree.structure(results)}", "(logits, cache)")
            )
        logits = _floats("step's logits", results[0])
        shape = sources * width, vocabulary
        _check.shape(logits.shape == shape, "step's logits", logits, f"[B*K, V], {shape}")
        logits = with_rows_like(logits, 0, tokens)
        return logits.reshape(sources, width, vocabulary), layout.returned(results[1], arrays)

    def advance(carry: tuple[_State, Lineage, list[Any]]) -> tuple[_State, Lineage, list[Any]]:
        state, lineage, arrays = carry
        parents, tokens, position = (
            state.running.parents,
            state.running.tokens.ravel(),
            first + state.length - 1,
        )
        # Reordering must not change the types with which the step is traced.
        varying = varying_axes(parents) | varying_axes(position)
        arrays = layout.map_rows(lambda x, _: varying_over(x, varying), arrays)
        # Under a jit of its own, the weights that the step closes over would be constants of the program.
        traced_step = jax.make_jaxpr(checked_step)(tokens, position, arrays)
        axes = layout.axes_that_move(traced_step.jaxpr)
        # Reordering comes first. If it followed the step's update, XLA might repeat that update on a copy.
        agreed, lineage = lineage.branch(parents, state.length - 1)
        arrays = reorder_leaves(options.run, arrays, axes, parents, first + agreed, position)
        logits, *arrays = jaxpr_as_fun(traced_step)(tokens, position, *arrays)
        return extend(state, logits), lineage, layout.placed_like(tokens, arrays)

    logits, prompts = layout.sharded_alike(logits, prompts)
    state = _nothing_yet(options, logits, process is not None)
    if options.max_steps > 0:
        state = extend(state, logits[:, None])
        lineage = first_lineage(state.running.parents, options.max_steps)
        carry = state, lineage, layout.widened(options.run, prompts, width)
        state = while_loop(lambda carry: _any_open(carry[0].is_open), advance, carry)[0]
    return _hypotheses(options, state, penalty)


@public
def beam_search(
    run: Run,
    step: Callable[[Any, Array, Array], tuple[Array, Any]],
    logits: Data,
    cache: Any,
    *,
    width: int,
    max_steps: int,
    end_ids: int | Sequence[int],
    length_penalty: float | Array = 1.0,
    early_stopping: bool | str = False,
    pad_id: int | None = None,
    batch_axes: Any = 0,
    time_axes: Any = None,
    start: Data | None = None,
    process: Callable[[Array, Array, Array], Array] | None = None,
) -> Hypotheses:
    """Runs a whole beam search around ``step``, with the results of transformers' ``generate``.

    Args:
      step: ``step(cache, tokens, position)`` gets int32 tokens ``[B*K]`` and an int32 scalar, and returns the
        next logits ``[B*K, V]`` and the cache.
      logits: floats ``[B, V]``, what the model gave for the prompts.
      cache: the model's pytree after the prompts. The search widens its B rows to B * K.
      width: K, the number of beams.
      max_steps: the most tokens that a hypothesis has.
      end_ids: the token or tokens that end a hypothesis, each below V; there may be none.
      length_penalty: a hypothesis scores ``log-probability / length ** length_penalty``. It may be traced.
      early_stopping: when a source with K hypotheses is done. ``True``: at once. ``False``: when its best
        beam would not be among them by ending now. ``"never"``: when it would not by ending at any length.
      pad_id: pads the ids; by default the first end id, or 0.
      batch_axes: where each leaf has its rows: an int, ``None`` for a leaf that is passed along, or a pytree
        prefix of those, like ``vmap``'s ``in_axes``.
      time_axes: likewise, an axis along which ``step`` writes only at ``position``. Along it, the search
        copies only the positions at which a beam differs from its parent. A leaf without one is copied whole,
        unless ``step`` returns it untouched.
      start: the first position, usually the prompts' length. It may be traced. It must be given along with
        any time axis, and is otherwise 0 by default.
      process: ``process(log_probs, history, length)`` masks or penalises tokens, as transformers' logits
        processors do. It edits the float32 log-probabilities ``[B*K, V]`` before each token, and they are not
        normalised again. ``history`` ``[B*K, max_steps]`` holds each beam's ``length`` new tokens, then -1.

    Returns:
      ``(ids, scores, lengths)``, best first: int32 ``[B, K, max_steps]``, float32 ``[B, K]`` and int32
      ``[B, K]``. A row without a hypothesis has length 0 and score -inf.

    >>> table = jnp.log(jnp.array([[0.1, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]]))
    >>> step = lambda cache, tokens, position: (table[tokens], cache)
    >>> go.beam_search(step, table[:1], (), width=2, max_steps=3, end_ids=0, pad_id=-1).ids.tolist()
    [[[2, 0, -1], [1, 0, -1]]]
    """
    if not callable(step):
        raise TypeError(_check.message("step", f"is {step!r}", "a function of (cache, tokens, position)"))
    if process is not None and not callable(process):
        expected = "None or a function of (log_probs, history, length)"
        raise TypeError(_check.message("process", f"is {process!r}", expected))
    logits = _floats("logits", logits)
    _check.shape(logits.ndim == 2 and logits.shape[1] != 0, "logits", logits, "[B, V], V > 0")
    sources, vocabulary = logits.shape
    width = _check.static_int("width", width, 1, INT32_MAX)
    max_steps = _check.static_int("max_steps", max_steps, 0, INT32_MAX)
    many_ends = isinstance(end_ids, Sequence) or getattr(end_ids, "ndim", 0) > 0
    given: Any = end_ids if many_ends else [end_ids]
    last_token = INT32_MAX if jax.export.is_symbolic_dim(vocabulary) else vocabulary - 1
    ends = tuple(_check.static_int("end_ids", end, 0, last_token) for end in given)
    pad_id = (
        (*ends, 0)[0] if pad_id is None else _check.static_int("pad_id", pad_id, -INT32_MAX - 1, INT32_MAX)
    )
    _check.option("early_stopping", early_stopping, (False, True, "never"))
    stopping = early_stopping if isinstance(early_stopping, str) else bool(early_stopping)
    options = _Options(run, width, max_steps, ends, stopping, pad_id)

    if start is None and jax.tree.leaves(time_axes):
        expected = "the position that step writes first, usually the prompts' length"
        raise ValueError(_check.message("start", "is None, but time_axes is given", expected))
    start = _check.integers("start", 0 if start is None else start)
    _check.shape(start.ndim == 0, "start", start, "a scalar")
    known = on_host(start)
    positions = (
        None if known is None else _check.static_int("start", known, 0, INT32_MAX - max_steps) + max_steps - 1
    )
    layout = Cache(cache, batch_axes, time_axes, sources, positions)
    exponent = checked_exponent(_check, length_penalty)
    search = functools.partial(_search, options, step, process, layout)
    ids, scores, lengths = call_compiled(
        search, logits, layout.prompts, jnp.asarray(start, np.int32), exponent
    )
    return Hypotheses(ids, _without_derivative(scores), lengths)
