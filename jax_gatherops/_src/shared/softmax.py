"""What score_tokens and top_log_probs share: the softmax in ``jnp``, and its derivatives.

With ``z = (logits - max) / temperature``, every tangent follows from three sums over the logits' tangent:
weighted by ``exp(z)``, by ``z * exp(z)``, and at a few picks. ``MOMENTS`` gives those, and its transpose
``GRADIENT`` is a kernel that makes one pass. The maximum counts as a constant, since a softmax ignores it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.derivatives import is_zero, sum_shared
from jax_gatherops._src.core.primitive import Composite, Op
from jax_gatherops._src.core.signature import Signature, Split
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.logits import is_greedy, log_weights, option_labels

VOCABULARY = "vocabulary"
_LEAST_Z = -200.0  # whose weight is 0 in float32


def plain_softmax(logits: Array, temperature: Array) -> tuple[Array, Array, Array]:
    """``(max, log_sum, log_probs)``. A log-probability of -inf has no derivative."""
    z, x = log_weights(logits, temperature), lax.stop_gradient(logits).astype(jnp.float32)
    is_void = jnp.isnan(z)
    log_sum = jnp.log(jnp.exp(jnp.where(is_void, 0, z)).sum(-1, keepdims=True))
    log_probs = jnp.where(z > -jnp.inf, z - log_sum, lax.stop_gradient(z))
    return x.max(-1), jnp.where(is_void[..., 0], jnp.nan, log_sum[..., 0]), log_probs


def take_plainly(x: Array, picks: Array) -> Array:
    positions, valid = moves.picks(picks, x.shape[-1], clip=False)
    return moves.take(x, positions, x.ndim - 1, valid)


def _moments(tangent: Array, logits: Array, temperature: Array, row_max: Array, picks: Array) -> Signature:
    rows = tuple(range(logits.ndim - 1))
    return Signature(
        [(*rows, VOCABULARY), (*rows, VOCABULARY), option_labels(temperature, logits), rows, (*rows, "k")],
        [(rows, np.float32), (rows, np.float32), ((*rows, "k"), np.float32)],
        split=Split(VOCABULARY, None),
    )


def _weights(logits: Array, temperature: Array, row_max: Array) -> tuple[Array, Array]:
    """``exp(z)`` and ``z``, finite in any row."""
    difference = logits.astype(jnp.float32) - row_max[..., None]
    divisor = jnp.where(is_greedy(temperature), 1, temperature)[..., None]
    z = jnp.where(difference / divisor > _LEAST_Z, difference / divisor, _LEAST_Z)
    return jnp.exp(z), z


def _plain_moments(
    tangent: Array, logits: Array, temperature: Array, row_max: Array, picks: Array
) -> list[Array]:
    weights, z = _weights(logits, temperature, row_max)
    terms = jnp.where(weights > 0, tangent.astype(jnp.float32), 0) * weights
    return [terms.sum(-1), (terms * z).sum(-1), take_plainly(tangent, picks).astype(jnp.float32)]


def _gradient(logits: Array, temperature: Array, *_: Array) -> Signature:
    rows = tuple(range(logits.ndim - 1))
    return Signature(
        [
            (*rows, VOCABULARY),
            option_labels(temperature, logits),
            rows,
            rows,
            rows,
            (*rows, "k"),
            (*rows, "k"),
        ],
        [((*rows, VOCABULARY), logits.dtype)],
        split=Split(VOCABULARY, _gradient_in_parts),
    )


def _plain_gradient(
    logits: Array,
    temperature: Array,
    row_max: Array,
    constant: Array,
    slope: Array,
    picks: Array,
    addends: Array,
) -> list[Array]:
    weights, z = _weights(logits, temperature, row_max)
    (picked,) = moves.transposed(lambda x: [take_plainly(x, picks)], addends, logits.shape)
    return [(weights * (constant[..., None] + slope[..., None] * z) + picked).astype(logits.dtype)]


def _gradient_in_parts(count: int, logits: Array, *operands: Array) -> list[Array]:
    *per_row, picks, addends = operands
    parts = vocabulary.cut(logits, count)
    (gradient,) = _WHOLE_GRADIENT.bind(
        parts,
        *(x[..., None] for x in per_row),
        vocabulary.within(parts, picks),
        addends[..., None, :],
        vmap_rank=logits.ndim,
    )
    return [vocabulary.rejoin(gradient)]


MOMENTS = Composite("gatherops_softmax_moments_v1", "softmax", _moments, _plain_moments)
GRADIENT = Op("gatherops_softmax_gradient_v1", "softmax", _gradient, _plain_gradient)
_WHOLE_GRADIENT = GRADIENT.unsplit()


def _transpose_moments(
    cotangents: Sequence[Any], tangent: Any, *operands: Array, vmap_rank: int
) -> list[Array | None]:
    constant, slope, addends = map(ad.instantiate_zeros, cotangents)
    (gradient,) = GRADIENT.bind(*operands[:3], constant, slope, operands[3], addends, vmap_rank=vmap_rank)
    return [sum_shared(gradient, tangent.aval), *(None for _ in operands)]


def _jvp_of_oracle(
    op: Op, primals: Sequence[Array], tangents: Sequence[Any], **params: Any
) -> tuple[Any, Any]:
    """For derivatives of the second order and above."""
    varied = {i: tangent for i, tangent in enumerate(tangents) if not is_zero(tangent)}

    def oracle(changed: dict[int, Array]) -> list[Array]:
        return op.plain(*(changed.get(i, x) for i, x in enumerate(primals)), **params)

    return op.bind(*primals, **params), jax.jvp(oracle, ({i: primals[i] for i in varied},), (varied,))[1]


ad.primitive_transposes[MOMENTS.primitive] = _transpose_moments
for _op in (MOMENTS, GRADIENT):
    ad.primitive_jvps[_op.primitive] = functools.partial(_jvp_of_oracle, _op)


class Tangents(NamedTuple):
    log_sum: Array
    log_probs: Array
    entropy: Array


def softmax_tangents(
    tangent: Array,
    logits: Array,
    temperature: Array,
    row_max: Array,
    log_sum: Array,
    picks: Array,
    log_probs: Array,
    entropy: Array,
    vmap_rank: int,
) -> Tangents:
    """For the ``log_probs`` at ``picks``, both ``[..., k]``. A pick of -1 has none.

    Nothing changes in a row that is void, holds +inf or has temperature 0.
    """
    is_smooth = jnp.isfinite(row_max) & ~is_greedy(temperature)
    plain, weighted, picked = MOMENTS.bind(tangent, logits, temperature, row_max, picks, vmap_rank=vmap_rank)
    log_sum, entropy = jnp.where(is_smooth, log_sum, 0), jnp.where(is_smooth, entropy, 0)
    coldness = 1 / jnp.where(is_smooth, temperature, 1)
    scale = coldness * jnp.exp(-log_sum)
    of_log_sum = scale * plain
    of_log_probs = coldness[..., None] * picked - of_log_sum[..., None]
    of_entropy = (log_sum - entropy) * of_log_sum - scale * weighted
    counts = is_smooth[..., None] & (picks >= 0) & (log_probs > -jnp.inf)
    return Tangents(
        jnp.where(is_smooth, of_log_sum, 0),
        jnp.where(counts, of_log_probs, 0),
        jnp.where(is_smooth, of_entropy, 0),
    )
