"""edit_logits."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Data, Integers, on_host
from jax_gatherops._src.core.integers import clamp, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.sharding import if_explicit
from jax_gatherops._src.core.signature import Signature, weak_like
from jax_gatherops._src.shared.filters import with_whole_rows
from jax_gatherops._src.shared.gather import GATHER
from jax_gatherops._src.shared.logits import LogitChecks
from jax_gatherops._src.shared.weights import is_positive

_MAX_LENGTH = 2**28 - 1  # EditLogits::kMaxLength


class _Edits(NamedTuple):
    """The optional operands. Each has the dimensions of the rows, with size 1 where they share it."""

    allowed: Array | None = None
    bias_ids: Array | None = None
    bias_values: Array | None = None
    history: Array | None = None
    prompt_length: Array | None = None
    repetition_penalty: Array | None = None
    presence_penalty: Array | None = None
    frequency_penalty: Array | None = None
    no_repeat_ngram: Array | None = None


def _signature(logits: Array, **edits: Array | None) -> Signature:
    rows = logits.shape[:-1]
    last = {"allowed": ("mask",), "bias_ids": ("bias",), "bias_values": ("bias",), "history": ("history",)}
    labels = (*range(len(rows)), "vocabulary")
    others = [
        (*(d if x.shape[d] == size else None for d, size in enumerate(rows)), *last.get(name, ()))
        for name, x in _Edits(**edits)._asdict().items()
        if x is not None
    ]
    return Signature([labels, *others], [(labels, logits.dtype)], in_place=True, weak=weak_like(logits))


def _listed(x: Array, ids: Array, chosen: Array | bool = True) -> Array:
    """How often each token of the row ``x`` is among the chosen ids."""
    tokens = jnp.where(chosen & in_range(ids, x.shape[0]), ids, jnp.asarray(x.shape[0], np.int32))
    return jnp.zeros_like(x, np.int32).at[tokens].add(1, mode="drop")


def _with_bias(x: Array, ids: Array, values: Array) -> Array:
    """A scatter adds in no fixed order, so each round adds only the first value that a token has left."""
    places = jnp.arange(ids.shape[0], dtype=np.int32)

    def add_first(state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, waits = state
        none = jnp.asarray(ids.shape[0], np.int32)
        first = jnp.full_like(x, none, np.int32).at[ids].min(jnp.where(waits, places, none), mode="clip")
        added = jnp.where(first < none, x + values.at[first].get(mode="clip"), x)
        return added, waits & (first.at[ids].get(mode="clip") != places)

    return lax.while_loop(lambda state: state[1].any(), add_first, (x, in_range(ids, x.shape[0])))[0]


def _repeats(history: Array, is_token: Array, n: Array) -> Array:
    """At which positions the history has a token that follows its own last n - 1."""
    positions = jnp.arange(history.shape[0], dtype=np.int32)
    last = jnp.where(is_token, positions, -1).max()

    def compare(state: tuple[Array, Array]) -> tuple[Array, Array]:
        back, matches = state
        same = (jnp.roll(history, back) == history[last + 1 - back]) & is_token[last + 1 - back]
        return back + 1, matches & same

    first = jnp.ones_like(n), is_token & (n > 0) & (positions >= n - 1)
    return lax.while_loop(lambda state: (state[0] < n) & state[1].any(), compare, first)[1]


def _plain_row(logits: Array, edits: _Edits) -> Array:
    x = logits.astype(jnp.float32)
    touched = banned = jnp.zeros_like(x, bool)
    if edits.bias_ids is not None and edits.bias_values is not None:
        x = _with_bias(x, edits.bias_ids, edits.bias_values)
        touched = _listed(x, edits.bias_ids) > 0
        banned = _listed(x, edits.bias_ids, edits.bias_values == -jnp.inf) > 0
    if (history := edits.history) is not None:
        if (penalty := edits.repetition_penalty) is not None:
            scales = (_listed(x, history) > 0) & is_positive(penalty) & (penalty != 1)
            x, touched = jnp.where(scales, jnp.where(x > 0, x / penalty, x * penalty), x), touched | scales
        start = 0 if edits.prompt_length is None else edits.prompt_length
        counts = _listed(x, history, jnp.arange(history.shape[0], dtype=np.int32) >= start)
        for penalty, times in (edits.frequency_penalty, counts.astype(x.dtype)), (edits.presence_penalty, 1):
            if penalty is not None:
                subtracts = (counts > 0) & is_positive(jnp.abs(penalty))
                x, touched = jnp.where(subtracts, x - penalty * times, x), touched | subtracts
        if edits.no_repeat_ngram is not None:
            repeats = _repeats(history, in_range(history, x.shape[0]), edits.no_repeat_ngram)
            banned |= _listed(x, history, repeats) > 0
    if edits.allowed is not None:
        tokens = jnp.arange(x.shape[0], dtype=np.int32)
        words = jnp.pad(lax.bitcast_convert_type(edits.allowed, np.int32), (0, 1))
        banned |= words.at[tokens // 32].get(mode="clip") >> tokens % 32 & 1 == 0
    word = np.dtype(f"u{logits.dtype.itemsize}")  # selecting among integers keeps the bits
    edited: Any = jnp.where(banned, -jnp.inf, x).astype(logits.dtype).view(word)
    return moves.filled(logits.view(word), ~(touched | banned), edited).view(logits.dtype)


def _plain(logits: Array, **edits: Array | None) -> list[Array]:
    rows, edit = logits.shape[:-1], _plain_row
    for _ in rows:
        edit = jax.vmap(edit)
    each = jax.tree.map(lambda x: jnp.broadcast_to(x, rows + x.shape[len(rows) :]), _Edits(**edits))
    return [edit(logits, each)]


EDIT = Op("gatherops_edit_logits_v1", "edit_logits", _signature, _plain, _Edits._fields)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _edited(run: Run, logits: Array, edits: _Edits) -> Array:
    return run(EDIT, logits, **edits._asdict())[0]


def _spread(run: Run, values: Array, ids: Array, like: Array) -> Array:
    """Sums the values of each token, as the gradient of picking the tokens does."""
    ids += jnp.zeros_like(like[..., :1], np.int32)
    params = {"axis": like.ndim - 1, "clip": False, "fill": b"", "unique": False}
    picked, transpose = jax.vjp(lambda x: run(GATHER, x, ids, **params)[0], jnp.zeros_like(like))
    return transpose(jnp.broadcast_to(values, picked.shape, out_sharding=_sharding_of(picked)))[0]


@functools.partial(_edited.defjvp, symbolic_zeros=True)
def _edited_jvp(run: Run, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The slope of a logit with its bias is 1, unless the repetition penalty scales it or it becomes -inf."""
    edited, (logits, edits) = _edited(run, *primals), lax.stop_gradient(primals)
    wide = moves.widened(logits)
    is_constant = isinstance(tangents[0], SymbolicZero)
    change = jnp.zeros_like(wide) if is_constant else tangents[0].astype(wide.dtype)
    if not isinstance(values := tangents[1].bias_values, SymbolicZero | None):
        change += _spread(run, values.astype(wide.dtype), edits.bias_ids, wide)
    if edits.repetition_penalty is not None:
        bias = _Edits(bias_ids=edits.bias_ids, bias_values=edits.bias_values)
        biased = wide if edits.bias_ids is None else _edited(run, wide, bias)
        signs = jnp.where(biased > 0, jnp.ones_like(wide), -1)
        repetition = _Edits(history=edits.history, repetition_penalty=edits.repetition_penalty)
        change *= jnp.abs(_edited(run, signs, repetition))
    return edited, jnp.where(edited == -jnp.inf, 0, change).astype(edited.dtype)


def _sharding_of(x: Array) -> Any:
    return if_explicit(jax.typeof(x).sharding)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _compute(run: Run, logits: Array, edits: _Edits) -> Array:
    def narrowed(ids: Array | None) -> Array | None:
        if ids is None or ids.dtype == np.int32:
            return ids
        return jnp.where(in_range(ids, logits.shape[-1]), clamp(ids, logits.shape[-1]), np.int32(-1))

    edits = edits._replace(bias_ids=narrowed(edits.bias_ids), history=narrowed(edits.history))
    sharding = _sharding_of(logits)
    edited = _edited(run, with_whole_rows(logits), edits)
    return jax.sharding.reshard(edited, sharding) if sharding and sharding.spec[-1] else edited


class _Checks(LogitChecks):
    def lists(self, name: str, values: Integers, logits: Array, length: str) -> Array:
        """An array with a list for each row."""
        rows = logits.shape[:-1]
        shape = (1,) * (logits.ndim - values.ndim) + values.shape
        fits = values.ndim > 0 and len(shape) == logits.ndim
        fits = fits and all(own == 1 or own == size for own, size in zip(shape, rows))
        self.shape(fits, name, values, f"[..., {length}], which broadcasts to the logits' rows {rows}")
        return jnp.asarray(values.reshape(shape))

    def ids(self, name: str, value: Data, logits: Array, length: str) -> Array:
        ids = self.lists(name, self.saturated(name, self.integers(name, value)), logits, length)
        is_short = jax.export.is_symbolic_dim(ids.shape[-1]) or ids.shape[-1] <= _MAX_LENGTH
        self.shape(is_short, name, ids, f"{length} below 2^28")
        return ids

    def allowed(self, value: Data, logits: Array) -> Array:
        words = self.integers("allowed", value)
        if isinstance(words, np.ndarray) and words.dtype.itemsize == 8:  # as a list of Python's ints gives
            if len(wide := words[(words < -(2**31)) | (words >= 2**32)]):
                raise ValueError(self.message("allowed", f"holds {wide[0]}", "words of 32 bits"))
            words = words.astype(np.uint32)
        if words.dtype.itemsize != 4:
            raise TypeError(self.message("allowed", f"has dtype {words.dtype}", "int32 or uint32"))
        return self.lists("allowed", words, logits, "W")

    def bias(self, value: Any, logits: Array) -> dict[str, Array]:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise TypeError(
                self.message("bias", f"is no pair, but a {type(value).__name__}", "(ids, values)")
            )
        ids = self.ids("bias ids", value[0], logits, "M")
        values = self._array("bias values", value[1])
        if not (jnp.issubdtype(values.dtype, jnp.floating) or jnp.issubdtype(values.dtype, jnp.integer)):
            raise TypeError(self.message("bias values", f"has dtype {values.dtype}", "real numbers"))
        self.shape(values.shape[-1:] == ids.shape[-1:], "bias values", values, f"[..., {ids.shape[-1]}]")
        with np.errstate(over="ignore"):
            values = self.lists("bias values", values.astype(np.float32), logits, "M")
        return {} if ids.shape[-1] == 0 else {"bias_ids": ids, "bias_values": values}

    def is_given(self, name: str, value: Data, default: float) -> bool:
        host = on_host(self._array(name, value))
        return host is None or bool((host != default).any())


@public
def edit_logits(
    run: Run,
    logits: Data,
    *,
    allowed: Data | None = None,
    bias: tuple[Data, Data] | Sequence[Data] | None = None,
    history: Data | None = None,
    prompt_length: Data = 0,
    repetition_penalty: Data = 1.0,
    presence_penalty: Data = 0.0,
    frequency_penalty: Data = 0.0,
    no_repeat_ngram: Data = 0,
) -> Array:
    """Applies what a request asks for before the filters: its bias, then its penalties, then its bans.

    Every argument has a row for each row of the logits, or broadcasts to that, and may be traced. Edits are
    in float32, and are rounded once. A banned token is -inf, and a logit that no edit touches keeps its bits.

    It is a pure function. But where the logits are not needed afterwards it runs in place, and without
    ``allowed`` its time then follows the history and the bias, not the vocabulary.

    Args:
      logits: floats ``[..., V]``.
      allowed: int32 or uint32 ``[..., W]``. Bans token v unless bit ``v % 32`` of word ``v // 32`` is set.
      bias: ``(ids, values)``, each ``[..., M]``. Adds each value to its token, in order; -inf bans it.
      history: integers ``[..., T]``, the prompt and the output so far. Here and in ``bias``, an id outside
        ``[0, V)`` is padding.
      prompt_length: the position in ``history`` at which the output begins.
      repetition_penalty: for each token in ``history``, divides a positive logit and multiplies any other.
      presence_penalty: is subtracted once from each token of the output.
      frequency_penalty: is subtracted for each time that a token occurs in the output.
      no_repeat_ngram: with n >= 1, bans each token that would repeat an n-gram of ``history``.

    Returns:
      An array like the logits, which is differentiable in them and in the values of the bias.

    >>> print(go.edit_logits([4.0, 4.0, 4.0], history=[0, 1, 1, -1], prompt_length=1, frequency_penalty=0.5))
    [4. 3. 4.]
    >>> print(go.edit_logits([4.0, 4.0, 4.0], bias=([0], [1.5]), allowed=[0b011]))
    [ 5.5  4.  -inf]
    """
    check = _Checks("edit_logits")
    logits = check.logits(logits)
    edits = {} if bias is None else check.bias(bias, logits)
    if allowed is not None:
        edits["allowed"] = check.allowed(allowed, logits)

    positive = functools.partial(check.float_option, is_valid=lambda x: x > 0, expected="a positive number")
    options: dict[str, tuple[Any, Data, float]] = {
        "repetition_penalty": (positive, repetition_penalty, 1),
        "presence_penalty": (check.float_option, presence_penalty, 0),
        "frequency_penalty": (check.float_option, frequency_penalty, 0),
        "no_repeat_ngram": (check.count_option, no_repeat_ngram, 0),
        "prompt_length": (check.count_option, prompt_length, 0),
    }
    given = {}
    for name, (checked, value, default) in options.items():
        option = checked(name, value, logits)
        if check.is_given(name, value, default):
            given[name] = option
    penalties = [name for name in given if name != "prompt_length"]
    if history is not None:
        history = check.ids("history", history, logits, "T")
        if penalties and history.shape[-1] != 0:
            edits |= {"history": history, **given}
    elif penalties:
        raise ValueError(check.message(penalties[0], "is given, but history is None", "the tokens so far"))
    return _compute(run, logits, _Edits(**edits)) if edits else logits
