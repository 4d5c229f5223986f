"""score_tokens."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_gatherops._src.core.arguments import Data
from jax_gatherops._src.core.derivatives import is_zero, no_tangents
from jax_gatherops._src.core.integers import clamp, in_range
from jax_gatherops._src.core.primitive import Op, lower_fun
from jax_gatherops._src.core.public import Run, exportable, public
from jax_gatherops._src.core.sharding import with_result_shardings
from jax_gatherops._src.core.signature import Labels, Scratch, Signature, Split
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.logits import LogitChecks, option_labels, rounded
from jax_gatherops._src.shared.ranks import log_probs_and_ranks, plain_ranks, repays_sharing, token_logits
from jax_gatherops._src.shared.softmax import (
    VOCABULARY,
    plain_softmax,
    shared_axes,
    softmax_tangents,
    take_plainly,
)


@exportable
class Scores(NamedTuple):
    log_probs: Array
    entropy: Array
    ranks: Array


def _score(
    logits: Array, temperature: Array, tokens: Array, *, parts: int, chosen: Array | None
) -> Signature:
    """Gives max, log_sum, the ``Scores`` and the tokens' logits. Parts of rows get those as ``chosen``."""
    rows = tuple(range(logits.ndim - 1))
    operands: list[Labels] = [(*rows, VOCABULARY), option_labels(temperature, logits), rows]
    return Signature(
        operands if chosen is None else [*operands, (*rows, "one")],
        [(rows, np.float32)] * 4 + [(rows, np.int32), (rows, np.float32)],
        {"parts": parts, "token_logits": True},
        scratch=[Scratch("score_tokens", (logits.shape[-1], parts, logits.dtype.itemsize))],
        split=Split(VOCABULARY, _score_in_parts),
    )


def _positions(tokens: Array, logits: Array) -> Array:
    """``[..., 1]`` as int32, with -1 for a token outside the vocabulary."""
    size = logits.shape[-1]
    return jnp.where(in_range(tokens, size), clamp(tokens, size - 1), -1)[..., None]


def _as_float32(chosen: Array) -> Array:
    return chosen[..., 0].astype(np.float32)


def _plain_score(
    logits: Array, temperature: Array, tokens: Array, *, parts: int, chosen: Array | None
) -> list[Array]:
    row_max, log_sum, log_probs, entropy = plain_softmax(logits, temperature)
    positions = _positions(tokens, logits)
    chosen = take_plainly(logits, positions)
    ranks = plain_ranks(logits, chosen, positions)
    return [
        row_max,
        log_sum,
        take_plainly(log_probs, positions)[..., 0],
        entropy,
        jnp.where(positions[..., 0] < 0, -1, ranks),
        _as_float32(chosen),
    ]


def _score_in_parts(count: int, logits: Array, temperature: Array, tokens: Array) -> list[Array]:
    parts, positions = vocabulary.cut(logits, count), _positions(tokens, logits)
    local = vocabulary.within(parts, positions)
    # One part holds the token and the others give zero. Adding them as integers keeps every bit.
    word = np.dtype(f"uint{8 * logits.dtype.itemsize}")
    bits = lax.bitcast_convert_type(vocabulary.take(parts, local), word).sum(-2, dtype=word, keepdims=True)
    chosen = lax.bitcast_convert_type(bits, logits.dtype)
    maxima, log_sums, log_probs, entropies, ahead, _ = _WHOLE_SCORE.bind(
        parts, temperature[..., None], local[..., 0], parts=count, chosen=chosen, vmap_rank=logits.ndim
    )
    softmax = vocabulary.MergedSoftmax.of(maxima, log_sums, temperature)
    is_valid = positions[..., 0] >= 0
    log_probs = softmax.unless_void(softmax.log_probs(log_probs[..., None]).max((-2, -1)))
    return [
        softmax.max,
        softmax.log_sum,
        jnp.where(is_valid, log_probs, 0),
        softmax.entropy(entropies),
        jnp.where(is_valid, ahead.sum(-1, dtype=np.int32), -1),
        jnp.broadcast_to(_as_float32(chosen[..., 0, :]), log_probs.shape),
    ]


def _score_shared_rows(logits: Array, temperature: Array, tokens: Array, *, vmap_rank: int) -> list[Array]:
    """Finds each softmax once, however many tokens vmap scores against it."""
    any_tokens = jnp.zeros(jnp.broadcast_shapes(logits.shape[:-1], temperature.shape), np.int32)
    row_max, log_sum, _, entropy, _, _ = SCORE.bind(
        logits, temperature, any_tokens, parts=0, chosen=None, vmap_rank=vmap_rank
    )
    positions = _positions(tokens, logits)
    chosen, is_valid = token_logits(logits, positions), positions[..., 0] >= 0
    log_probs, ranks = log_probs_and_ranks(logits, temperature, row_max, log_sum, chosen, positions)
    log_probs, ranks = jnp.where(is_valid, log_probs, 0), jnp.where(is_valid, ranks, -1)
    return list(jnp.broadcast_arrays(row_max, log_sum, log_probs, entropy, ranks, _as_float32(chosen)))


class _Score(Op):
    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        logits, temperature, _ = ctx.avals_in
        batch, axes = ctx.avals_out[0].shape, shared_axes(logits, temperature)
        rows = math.prod(size for d, size in enumerate(batch) if d not in axes)
        if not repays_sharing(platform, rows, math.prod(batch[d] for d in axes), logits.shape[-1]):
            return super()._lower(platform, ctx, *values, vmap_rank=vmap_rank, **params)
        shared = functools.partial(_score_shared_rows, vmap_rank=vmap_rank)
        return lower_fun(with_result_shardings(shared, ctx.avals_out))(ctx, *values)


SCORE = _Score("gatherops_score_tokens_v1", "score_tokens", _score, _plain_score, optional=["chosen"])
_WHOLE_SCORE = SCORE.unsplit()


def _score_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    logits, temperature, tokens = primals
    row_max, log_sum, _, entropy, _, picked = results = SCORE.bind(*primals, **params)
    changes = no_tangents(results)
    if not is_zero(tangents[0]):
        picks, vmap_rank = _positions(tokens, logits), params["vmap_rank"]
        of = softmax_tangents(
            tangents[0], logits, temperature, row_max, log_sum, picks, picked[..., None], entropy, vmap_rank
        )
        changes[1:4] = of.log_sum, of.log_probs[..., 0], of.entropy
    return results, changes


ad.primitive_jvps[SCORE.primitive] = _score_jvp


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _compute(run: Run, logits: Array, temperature: Array, tokens: Array) -> Scores:
    return Scores(*run(SCORE, rounded(logits), temperature, tokens, parts=0, chosen=None)[2:5])


@public
def score_tokens(run: Run, logits: Data, tokens: Data, *, temperature: Data = 1.0) -> Scores:
    """Scores given tokens under ``softmax(logits / temperature)``, in one pass over the logits.

    Args:
      logits: floats ``[..., V]``. Those of -inf add nothing to the entropy or to a gradient.
      tokens: integers ``[...]``. One outside ``[0, V)``, such as -100, gives 0 with no gradient, and rank -1.
      temperature: a number or an array that broadcasts to ``[...]``, which may be traced. At 0 the best
        token has all the probability.

    Returns:
      ``(log_probs, entropy, ranks)``, each ``[...]``. The first two are float32 and differentiable, and are
      NaN for a row with a NaN or with only -inf. A rank is the token's int32 place in ``top_k``'s order.

    >>> scores = go.score_tokens([[0.0, 0.0], [0.0, 0.0]], [1, -100])
    >>> print(scores.log_probs.round(2), scores.entropy.round(2), scores.ranks)
    [-0.69  0.  ] [0.69 0.69] [ 1 -1]
    """
    check = LogitChecks("score_tokens")
    logits, tokens = check.logits(logits), check.integers("tokens", tokens)
    check.shape(
        tokens.shape == logits.shape[:-1],
        "tokens",
        tokens,
        f"{logits.shape[:-1]}, one for each row of the logits",
    )
    return _compute(run, logits, check.temperature(temperature, logits), check.saturated("tokens", tokens))
