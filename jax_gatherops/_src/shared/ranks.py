"""Many tokens against each row of logits, where one read of the row serves many.

Their ranks and their log-probabilities are two ops, so that XLA drops what is not used. The batch of both
consists of vmap's dimensions alone, along which any operand can be shared.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Dim, Signature, Split
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.order import sort_keys
from jax_gatherops._src.shared.softmax import VOCABULARY, take_plainly
from jax_gatherops._src.shared.weights import is_positive, log_weights

# With less than any of these, reading the row for each token is quicker than sorting the tokens.
_LEAST_TOKENS_ON_CPU = 8
_SHORTEST_ROW = 128
_LEAST_PAIRS = 2**14  # of a token and a logit, in each row
_LEAST_PAIRS_ON_GPU = 2**23  # in all rows, to make up for more launches


def repays_sharing(platform: str, rows: Dim, tokens: Dim, n: Dim) -> bool:
    """For so many tokens against each row of n logits. A symbolic size counts as large."""
    rows, tokens, n = (
        _LEAST_PAIRS if jax.export.is_symbolic_dim(size) else size for size in (rows, tokens, n)
    )
    if n < _SHORTEST_ROW or tokens * n < _LEAST_PAIRS:
        return False
    if platform == "cpu":
        return bool(tokens >= _LEAST_TOKENS_ON_CPU)
    return bool(tokens > 1 and rows * tokens * n >= _LEAST_PAIRS_ON_GPU)


def token_logits(logits: Array, positions: Array) -> Array:
    """As integers, they keep every bit when devices add up what they found in a sharded vocabulary."""
    bits = lax.bitcast_convert_type(logits, np.dtype(f"uint{8 * logits.dtype.itemsize}"))
    return lax.bitcast_convert_type(take_plainly(bits, positions), logits.dtype)


def plain_ranks(logits: Array, chosen: Array, positions: Array) -> Array:
    """How many logits come before each token, whose logit and position are ``[..., 1]``."""
    keys, key = sort_keys(logits, descending=False), sort_keys(chosen, descending=False)
    is_earlier = lax.broadcasted_iota(np.int32, keys.shape, keys.ndim - 1) < positions
    return jnp.where(is_earlier, keys >= key, keys > key).sum(-1, dtype=np.int32)


def _rank(*_: Array) -> Signature:
    return Signature([(VOCABULARY,), ("one",), ()], [((), np.int32)], split=Split(VOCABULARY, _rank_in_parts))


def _rank_in_parts(count: int, logits: Array, chosen: Array, positions: Array) -> list[Array]:
    parts = vocabulary.cut(logits, count)
    local = vocabulary.within(parts, positions[..., None])[..., 0]
    (ahead,) = _WHOLE_RANK.bind(parts, chosen[..., None, :], local, vmap_rank=logits.ndim)
    return [ahead.sum(-1, dtype=np.int32)]


def _log_prob(*_: Array) -> Signature:
    return Signature([("one",), (), (), (), ()], [((), np.float32)])


def _plain_log_prob(
    chosen: Array, temperature: Array, row_max: Array, log_sum: Array, follows_best: Array
) -> list[Array]:
    # At temperature 0 the first of two equal logits has all the weight.
    first, second = log_weights(jnp.stack([row_max, chosen[0].astype(np.float32)]), temperature)
    return [jnp.where(is_positive(temperature) | (follows_best != 0), second, first) - log_sum]


_RANK = Op("gatherops_rank_tokens_v1", "score_tokens", _rank, lambda *operands: [plain_ranks(*operands)])
_WHOLE_RANK = _RANK.unsplit()
_LOG_PROB = Op("gatherops_token_log_probs_v1", "score_tokens", _log_prob, _plain_log_prob)


def log_probs_and_ranks(
    logits: Array, temperature: Array, row_max: Array, log_sum: Array, chosen: Array, positions: Array
) -> tuple[Array, Array]:
    """The tokens' logits and positions are ``[..., 1]``."""
    axis, positions = logits.ndim - 1, positions[..., 0]
    # Where the temperature is a positive constant, XLA does not look for the best token.
    best = lax.argmax(sort_keys(logits, descending=False), axis, np.int32)
    follows_best = (~is_positive(temperature) & (positions != best)).astype(np.int32)
    (log_probs,) = _LOG_PROB.bind(chosen, temperature, row_max, log_sum, follows_best, vmap_rank=axis)
    return log_probs, _RANK.bind(logits, chosen, positions, vmap_rank=axis)[0]
