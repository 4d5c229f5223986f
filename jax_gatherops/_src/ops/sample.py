"""sample and filter_logits."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.arguments import Data
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, exportable, public, using
from jax_gatherops._src.core.sharding import if_explicit
from jax_gatherops._src.core.signature import Labels, Scratch, Signature
from jax_gatherops._src.ops.score import score_tokens
from jax_gatherops._src.shared.filters import Filters, drawn_from, kept_log_weights, with_whole_rows
from jax_gatherops._src.shared.keys import checked_keys, random_bits
from jax_gatherops._src.shared.logits import LogitChecks, option_labels, rounded
from jax_gatherops._src.shared.weights import nan_where


@exportable
class Sampled(NamedTuple):
    tokens: Array
    log_probs: Array


def _signature(logits: Array, options: Sequence[Array], results: Sequence[tuple[Labels, Any]]) -> Signature:
    operands = [(*range(logits.ndim - 1), "vocabulary"), *(option_labels(o, logits) for o in options)]
    scratch = Scratch("sample", (logits.shape[-1], logits.dtype.itemsize))
    return Signature(operands, results, scratch=[scratch])


def _filter(logits: Array, *filters: Array) -> Signature:
    return _signature(logits, filters, [((*range(logits.ndim - 1), "vocabulary"), logits.dtype)])


def _sample(logits: Array, *options: Array) -> Signature:
    rows = tuple(range(logits.ndim - 1))
    return _signature(logits, options, [(rows, np.int32), (rows, np.float32)])


def _plain_filter(logits: Array, *filters: Array) -> list[Array]:
    kept, _ = kept_log_weights(logits, Filters(*filters))
    word = np.dtype(f"u{logits.dtype.itemsize}")  # selecting among integers keeps the bits of a NaN
    dropped = np.array(-np.inf, logits.dtype).view(word)
    return [jnp.where(kept, logits.view(word), dropped).view(logits.dtype)]


def _plain_sample(logits: Array, *options: Array) -> list[Array]:
    *filters, bits = options
    _, logs = kept_log_weights(logits, Filters(*filters))
    weights = jnp.exp(logs)
    tokens, total = drawn_from(weights, bits)
    places = lax.broadcasted_iota(np.int32, logs.shape, logs.ndim - 1)
    drawn = jnp.where(places == tokens[..., None], logs, 0).sum(-1)
    return [tokens, nan_where(tokens < 0, drawn - jnp.log(total))]


FILTER = Op("gatherops_filter_logits_v1", "filter_logits", _filter, _plain_filter)
SAMPLE = Op("gatherops_sample_v1", "sample", _sample, _plain_sample)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _filtered(run: Run, logits: Array, filters: Filters) -> Array:
    return run(FILTER, logits, *filters)[0]


@_filtered.defjvp
def _filtered_jvp(run: Run, primals: Any, tangents: Any) -> tuple[Array, Array]:
    filtered = _filtered(run, *primals)
    return filtered, jnp.where(filtered == -jnp.inf, 0, tangents[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_probs_of(run: Run, drawn: Sampled, logits: Array, filters: Filters) -> Array:
    return drawn.log_probs


@_log_probs_of.defjvp
def _log_probs_jvp(run: Run, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The log-probability is the token's score among the filtered logits, of which -inf has no derivative."""
    drawn, logits, filters = primals

    def score(filtered: Array) -> Array:
        return using(run, score_tokens)(filtered, drawn.tokens, temperature=filters.temperature).log_probs

    filtered = _filtered(run, logits, filters)
    tangent = tangents[1] + jnp.zeros_like(filtered)  # sharded like the filters too
    return _log_probs_of(run, *primals), jax.jvp(score, [filtered], [tangent])[1]


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _compute_sample(run: Run, keys: Array, logits: Array, filters: Filters) -> Sampled:
    logits, bits = rounded(with_whole_rows(logits)), random_bits(keys, logits.shape[:-1])
    drawn = Sampled(*run(SAMPLE, *lax.stop_gradient((logits, *filters)), bits))
    return Sampled(drawn.tokens, _log_probs_of(run, drawn, logits, filters))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _compute_filter(run: Run, logits: Array, filters: Filters) -> Array:
    filtered = _filtered(run, rounded(with_whole_rows(logits)), filters).astype(logits.dtype)
    sharding = if_explicit(jax.typeof(logits).sharding)
    return jax.sharding.reshard(filtered, sharding) if sharding else filtered


@public
def sample(
    run: Run,
    key: Data,
    logits: Data,
    *,
    temperature: Data = 1.0,
    top_k: Data = 0,
    top_p: Data = 1.0,
    min_p: Data = 0.0,
) -> Sampled:
    """Draws a token from each row, among those that :func:`filter_logits` keeps.

    A row's result depends on its logits, its options and its random number alone, not on its batch.

    Args:
      key: one JAX key, or keys ``[...]`` that give each row its own.
      logits: floats ``[..., V]``.
      temperature, top_k, top_p, min_p: as in :func:`filter_logits`.

    Returns:
      ``(tokens, log_probs)``, each ``[...]``: int32 ids, and their float32 log-probabilities among the kept
      tokens, which are differentiable with those held fixed. A row with a NaN or only -inf gives -1 and NaN.

    >>> logits = jnp.log(jnp.array([[1.0, 6.0, 3.0], [5.0, 2.0, 3.0]]))
    >>> tokens, log_probs = go.sample(jax.random.key(0), logits, temperature=[1.0, 0.0], top_p=0.5)
    >>> print(tokens, log_probs)
    [1 0] [0. 0.]
    """
    check = LogitChecks("sample")
    logits = check.logits(logits)
    filters = Filters.checked(check, logits, temperature, top_k, top_p, min_p)
    return _compute_sample(run, checked_keys(check, key, logits), logits, filters)


@public
def filter_logits(
    run: Run, logits: Data, *, temperature: Data = 1.0, top_k: Data = 0, top_p: Data = 1.0, min_p: Data = 0.0
) -> Array:
    """The logits with -inf where a token is not kept. They are not divided by the temperature.

    What stays is a prefix of the row in :func:`top_k`'s order, and always holds the best token. A token's
    weight is ``exp((logit - max) / temperature)``. Each option is a number or an array that broadcasts to
    ``[...]``, and may be traced. A row with a NaN or only -inf comes back unchanged.

    Args:
      logits: floats ``[..., V]``.
      temperature: at least 0, which keeps the best token alone.
      top_k: keeps the first k, unless it is 0 or less.
      top_p: of those, keeps each token whose predecessors hold less than this share of their weight.
      min_p: of those, keeps each token with at least this weight.

    >>> print(go.filter_logits([2.0, 5.0, 2.0, 1.0], top_k=2))
    [  2.   5. -inf -inf]
    """
    check = LogitChecks("filter_logits")
    logits = check.logits(logits)
    return _compute_filter(run, logits, Filters.checked(check, logits, temperature, top_k, top_p, min_p))
