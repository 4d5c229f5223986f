"""top_log_probs."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_gatherops._src.core.arguments import Data
from jax_gatherops._src.core.derivatives import is_zero, no_tangents
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, public
from jax_gatherops._src.core.signature import Dim, Scratch, Signature, Split
from jax_gatherops._src.ops.top_k import TOP_K, WHOLE_TOP_K
from jax_gatherops._src.shared import vocabulary
from jax_gatherops._src.shared.logits import LogitChecks, option_labels, rounded
from jax_gatherops._src.shared.order import Sorted
from jax_gatherops._src.shared.softmax import VOCABULARY, plain_softmax, softmax_tangents, take_plainly


def _top_log_probs(logits: Array, temperature: Array, *, k: Dim, parts: int) -> Signature:
    """Gives max and log_sum, and the log-probabilities, indices and logits of the best k."""
    rows = tuple(range(logits.ndim - 1))
    return Signature(
        [(*rows, VOCABULARY), option_labels(temperature, logits)],
        [(rows, np.float32)] * 2 + [((*rows, "k"), dtype) for dtype in (np.float32, np.int32, logits.dtype)],
        {"parts": parts},
        {"k": k},
        [Scratch("top_log_probs", (logits.shape[-1], parts, k, logits.dtype.itemsize))],
        Split(VOCABULARY, functools.partial(_in_parts, k=k), shortest=k),
    )


def _plain_top_log_probs(logits: Array, temperature: Array, *, k: Dim, parts: int) -> list[Array]:
    row_max, log_sum, log_probs, _ = plain_softmax(logits, temperature)
    best, indices = TOP_K.plain(lax.stop_gradient(logits), k=k, largest=True)
    return [row_max, log_sum, take_plainly(log_probs, indices), indices, best]


def _in_parts(count: int, logits: Array, temperature: Array, *, k: int) -> list[Array]:
    parts = vocabulary.cut(logits, count)
    maxima, log_sums, log_probs, indices, best = _WHOLE_TOP_LOG_PROBS.bind(
        parts, temperature[..., None], k=k, parts=count, vmap_rank=logits.ndim
    )
    softmax = vocabulary.MergedSoftmax.of(maxima, log_sums, temperature)
    best, indices, log_probs = vocabulary.best_of_parts(
        WHOLE_TOP_K, parts, best, indices, softmax.log_probs(log_probs), k=k, largest=True
    )
    return [softmax.max, softmax.log_sum, log_probs, indices, best]


TOP_LOG_PROBS = Op("gatherops_top_log_probs_v1", "top_log_probs", _top_log_probs, _plain_top_log_probs)
_WHOLE_TOP_LOG_PROBS = TOP_LOG_PROBS.unsplit()


def _top_log_probs_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    logits, temperature = primals
    row_max, log_sum, _, indices, best = results = TOP_LOG_PROBS.bind(*primals, **params)
    changes = no_tangents(results)
    if not is_zero(tangents[0]):
        no_entropy = jnp.zeros_like(log_sum)
        changes[1:3] = softmax_tangents(
            tangents[0],
            logits,
            temperature,
            row_max,
            log_sum,
            indices,
            best,
            no_entropy,
            params["vmap_rank"],
        )[:2]
    return results, changes


ad.primitive_jvps[TOP_LOG_PROBS.primitive] = _top_log_probs_jvp


@functools.partial(jax.jit, static_argnums=(0, 3), inline=True)
def _compute(run: Run, logits: Array, temperature: Array, k: Dim) -> Sorted:
    return Sorted(*run(TOP_LOG_PROBS, rounded(logits), temperature, k=k, parts=0)[2:4])


@public
def top_log_probs(run: Run, logits: Data, k: int, *, temperature: Data = 1.0) -> Sorted:
    """The indices of ``top_k(logits, k)``, with log-probabilities under ``softmax(logits / temperature)``.

    Args:
      logits: floats ``[..., V]``.
      k: from 0 to V, not traced.
      temperature: a number or an array that broadcasts to ``[...]``, which may be traced. At 0 the best
        token has all the probability.

    Returns:
      ``(values, indices)``, each ``[..., k]``. The values are float32 and differentiable, and are NaN for a
      row with a NaN or with only -inf. The indices are int32.

    >>> values, indices = go.top_log_probs([0.0, 2.0, 1.0], 2)
    >>> print(values.round(2), indices)
    [-0.41 -1.41] [1 2]
    """
    check = LogitChecks("top_log_probs")
    logits = check.logits(logits)
    k = check.static_int("k", k, 0, logits.shape[-1])
    return _compute(run, logits, check.temperature(temperature, logits), k)
