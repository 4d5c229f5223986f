"""What score_tokens and top_log_probs share: the softmax in ``jnp``, and its derivatives.

With ``z = (logits - max) / temperature``, every tangent follows from three sums over the logits' tangent:
weighted by ``exp(z)``, by ``z * exp(z)``, and at a few picks. ``MOMENTS`` gives those, and its transpose
``GRADIENT`` is a kernel that makes one pass. The maximum counts as a constant, since a softmax ignores it.

The sums are multiplied by the temperature's factor, and only what follows from them is divided by its
divisor. So at a tiny temperature, terms cancel before they can overflow, in forward and in reverse mode.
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
from jax_gatherops._src.core.derivatives import fold_shared, is_zero, sum_shared
from jax_gatherops._src.core.primitive import Composite, Op, lower_fun
from jax_gatherops._src.core.sharding import with_result_shardings
from jax_gatherops._src.core.signature import Labels, Signature, Split
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.gather import scatter_add
from jax_gatherops._src.shared.logits import option_labels
from jax_gatherops._src.shared.weights import (
    LEAST_LOG,
    Temperature,
    log_weights,
    row_maxima,
    smooth_log_weights,
)

VOCABULARY = "vocabulary"


class Softmax(NamedTuple):
    max: Array
    log_sum: Array
    log_probs: Array
    entropy: Array


@jax.custom_jvp
def plain_softmax(logits: Array, temperature: Array) -> Softmax:
    z = log_weights(logits, temperature)
    log_sum = jnp.log(jnp.exp(z).sum(-1))
    log_probs = z - log_sum[..., None]
    bounded = jnp.where(log_probs < LEAST_LOG, LEAST_LOG, log_probs)
    entropy = 0 - (jnp.exp(bounded) * bounded).sum(-1)
    return Softmax(row_maxima(logits.astype(jnp.float32)), log_sum, log_probs, entropy)


@plain_softmax.defjvp
def _plain_softmax_jvp(primals: Any, tangents: Any) -> tuple[Softmax, Softmax]:
    """A finite logit has a derivative even if its log-probability overflows."""
    logits, temperature = primals
    softmax, (_, factor, divisor) = plain_softmax(*primals), Temperature.of(temperature)
    is_smooth = smooth_log_weights(logits, temperature, softmax.max)[0]
    log_probs = jnp.where(is_smooth & (softmax.log_probs > LEAST_LOG), softmax.log_probs, LEAST_LOG)
    tangent = jnp.where(is_smooth, tangents[0].astype(jnp.float32), 0) * factor[..., None]
    terms = jnp.exp(log_probs) * jnp.where(log_probs > LEAST_LOG, tangent, 0)
    surprise = jnp.where(is_smooth, -log_probs - softmax.entropy[..., None], 0)
    return softmax, Softmax(
        jnp.zeros_like(softmax.max),
        terms.sum(-1) / divisor,
        jnp.where(is_smooth, tangent - terms.sum(-1, keepdims=True), 0) / divisor[..., None],
        (terms * surprise).sum(-1) / divisor,
    )


def take_plainly(x: Array, picks: Array) -> Array:
    positions, valid = moves.picks(picks, x.shape[-1], clip=False)
    return moves.take(x, positions, x.ndim - 1, valid)


def shared_axes(logits: Any, temperature: Any) -> list[int]:
    """The axes of the batch along which all examples have one softmax."""
    return [d for d, size in enumerate(temperature.shape) if size == 1 == logits.shape[d]]


def _moments(tangent: Array, logits: Array, temperature: Array, row_max: Array, picks: Array) -> Signature:
    rows = tuple(range(logits.ndim - 1))
    return Signature(
        [(*rows, VOCABULARY), (*rows, VOCABULARY), option_labels(temperature, logits), rows, (*rows, "k")],
        [(rows, np.float32), (rows, np.float32), ((*rows, "k"), np.float32)],
        split=Split(VOCABULARY, None),
    )


def _weights(logits: Array, temperature: Array, row_max: Array) -> tuple[Array, Array]:
    """``exp(z)`` and ``z``, finite in any row."""
    z = smooth_log_weights(logits, temperature, row_max)[1]
    z = jnp.where(z > LEAST_LOG, z, LEAST_LOG)
    return jnp.exp(z), z


def _plain_moments(
    tangent: Array, logits: Array, temperature: Array, row_max: Array, picks: Array
) -> list[Array]:
    weights, z = _weights(logits, temperature, row_max)
    terms = jnp.where(weights > 0, tangent.astype(jnp.float32), 0) * weights
    factor, picked = Temperature.of(temperature).factor, take_plainly(tangent, picks).astype(jnp.float32)
    return [terms.sum(-1) * factor, (terms * z).sum(-1) * factor, picked * factor[..., None]]


def _gradient(logits: Array, temperature: Array, *_: Array) -> Signature:
    rows = tuple(range(logits.ndim - 1))
    row: Labels = (*rows, VOCABULARY)
    picks: Labels = (*rows, "k")
    option = option_labels(temperature, logits)
    return Signature(
        [row, option, rows, rows, rows, picks, picks, option],
        [(row, logits.dtype)],
        {"scale": True},  # the handler's last operand is optional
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
    scale: Array,
) -> list[Array]:
    weights, z = _weights(logits, temperature, row_max)
    (picked,) = moves.transposed(lambda x: [take_plainly(x, picks)], addends, logits.shape)
    unscaled = weights * (constant[..., None] + slope[..., None] * z) + picked
    return [(unscaled * scale[..., None]).astype(logits.dtype)]


def _gradient_in_parts(count: int, logits: Array, *operands: Array) -> list[Array]:
    *per_row, picks, addends, scale = operands
    parts = vocabulary.cut(logits, count)
    (gradient,) = _WHOLE_GRADIENT.bind(
        parts,
        *(x[..., None] for x in per_row),
        vocabulary.within(parts, picks),
        addends[..., None, :],
        scale[..., None],
        vmap_rank=logits.ndim,
    )
    return [vocabulary.rejoin(gradient)]


class _Moments(Composite):
    def _lower(self, platform: str, ctx: Any, *values: Any, **params: Any) -> Any:
        """Examples with one softmax each have a copy of its maximum. With one copy, they share the sums."""

        def moments(tangent: Array, logits: Array, temperature: Array, row_max: Array, picks: Array) -> Any:
            for d in shared_axes(logits, temperature):
                row_max = lax.slice_in_dim(row_max, 0, 1, axis=d) if row_max.shape[d] != 0 else row_max
            return self._vmapped_oracle(tangent, logits, temperature, row_max, picks, **params)

        return lower_fun(with_result_shardings(moments, ctx.avals_out))(ctx, *values)


MOMENTS = _Moments("gatherops_softmax_moments_v1", "softmax", _moments, _plain_moments)
GRADIENT = Op("gatherops_softmax_gradient_v1", "softmax", _gradient, _plain_gradient)
_WHOLE_GRADIENT = GRADIENT.unsplit()


def _distinct(addends: Array, picks: Array) -> tuple[Array, Array]:
    """Adds up the addends of equal picks in one of them, and turns the others into -1."""
    axis = picks.ndim - 1
    places = lax.broadcasted_iota(np.int32, picks.shape, axis) + jnp.zeros_like(picks)  # with their sharding
    picks, order = lax.sort((picks, places), axis, num_keys=2)
    is_first = (places == 0) | (picks != jnp.roll(picks, 1, axis))
    firsts = lax.cummax(jnp.where(is_first, places, 0), axis)
    sums = scatter_add(
        vocabulary.take(addends, order), firsts, addends.shape, vmap_rank=axis, axis=0, clip=False
    )
    return sums, jnp.where(is_first, picks, -1)


def _transpose_moments(
    cotangents: Sequence[Any], tangent: Any, *operands: Array, vmap_rank: int
) -> list[Array | None]:
    logits, temperature, row_max, picks = operands
    constant, slope, addends = map(ad.instantiate_zeros, cotangents)
    # Examples that differ only in their picks have one softmax, so they become one row with all the picks.
    same = (tangent.aval, logits, temperature)
    if shared := [d for d in range(vmap_rank) if picks.shape[d] != 1 and all(x.shape[d] == 1 for x in same)]:
        fold = functools.partial(fold_shared, shared=shared, rank=picks.ndim - 1)
        (constant, maxima), (slope, _) = (fold(x[..., None], row_max[..., None]) for x in (constant, slope))
        row_max, constant, slope = maxima[..., 0], constant.sum(-1), slope.sum(-1)
        addends, picks = _distinct(*fold(addends, picks))
    scale = Temperature.of(temperature).factor
    (gradient,) = GRADIENT.bind(
        logits, temperature, row_max, constant, slope, picks, addends, scale, vmap_rank=vmap_rank
    )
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
    picked_logits: Array,
    entropy: Array,
    vmap_rank: int,
) -> Tangents:
    """For the log-probabilities at ``picks``, ``[..., k]``. A pick of -1, or of a logit of -inf, has none.

    Nothing changes in a row that is void, holds +inf or has temperature 0.
    """
    is_greedy, _, divisor = Temperature.of(temperature)
    is_smooth = jnp.isfinite(row_max) & ~is_greedy
    plain, weighted, picked = MOMENTS.bind(tangent, logits, temperature, row_max, picks, vmap_rank=vmap_rank)
    log_sum, entropy = jnp.where(is_smooth, log_sum, 0), jnp.where(is_smooth, entropy, 0)
    share = jnp.exp(-log_sum)
    mean = share * plain
    counts = is_smooth[..., None] & (picks >= 0) & (picked_logits > -jnp.inf)
    return Tangents(
        jnp.where(is_smooth, mean, 0) / divisor,
        jnp.where(counts, picked - mean[..., None], 0) / divisor[..., None],
        jnp.where(is_smooth, (log_sum - entropy) * mean - share * weighted, 0) / divisor,
    )
