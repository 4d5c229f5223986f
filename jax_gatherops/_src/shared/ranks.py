"""Many tokens against one row of logits, whose softmax is known. One read of the row serves many."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Dim, Signature, Split
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.order import sort_keys
from jax_gatherops._src.shared.softmax import VOCABULARY, take_plainly
from jax_gatherops._src.shared.weights import log_weights

# With less than any of these, reading the row for each token is quicker than sorting the tokens.
_LEAST_TOKENS = 8
_SHORTEST_ROW = 128
_LEAST_PAIRS = 2**14


def repays_sharing(tokens: Dim, n: Dim) -> bool:
    """For so many tokens against each row of n logits. A symbolic size counts as large."""
    tokens, n = (_LEAST_PAIRS if jax.export.is_symbolic_dim(size) else size for size in (tokens, n))
    return bool(tokens >= _LEAST_TOKENS and n >= _SHORTEST_ROW and tokens * n >= _LEAST_PAIRS)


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
    """The batch consists of vmap's dimensions alone, so that any operand can be shared."""
    return Signature(
        [(VOCABULARY,), (), (), (), ("one",), ()],
        [((), np.float32), ((), np.int32)],
        split=Split(VOCABULARY, _rank_in_parts),
    )


def _plain_rank(
    logits: Array, temperature: Array, row_max: Array, log_sum: Array, chosen: Array, position: Array
) -> list[Array]:
    rank, logit = plain_ranks(logits, chosen, position), chosen[0].astype(np.float32)
    # At temperature 0 the first of two equal logits has all the weight.
    first, second = log_weights(jnp.stack([row_max, logit]), temperature)
    return [jnp.where(rank == 0, first, second) - log_sum, rank]


def _rank_in_parts(count: int, logits: Array, *operands: Array) -> list[Array]:
    """The parts agree on a log-probability, except that at temperature 0 some may see nothing ahead."""
    *per_row, chosen, positions = operands
    parts = vocabulary.cut(logits, count)
    log_probs, ahead = _WHOLE_RANK.bind(
        parts,
        *(x[..., None] for x in per_row),
        chosen[..., None, :],
        vocabulary.within(parts, positions[..., None])[..., 0],
        vmap_rank=logits.ndim,
    )
    return [log_probs.min(-1), ahead.sum(-1, dtype=np.int32)]


RANK = Op("gatherops_rank_tokens_v1", "score_tokens", _rank, _plain_rank)
_WHOLE_RANK = RANK.unsplit()
