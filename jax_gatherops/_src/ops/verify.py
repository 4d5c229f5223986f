"""verify."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.arguments import Data
from jax_gatherops._src.core.integers import clamp, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, exportable, public
from jax_gatherops._src.core.signature import Labels, Scratch, Signature
from jax_gatherops._src.shared.filters import Filters, drawn_from, kept_log_weights, with_whole_rows
from jax_gatherops._src.shared.keys import checked_keys, for_each_key, random_bits, uniform
from jax_gatherops._src.shared.logits import LogitChecks, option_labels, rounded

# Folding this into a key parts its bits from those that drew the drafts. It is large because folding in i
# gives the i-th key of a split, and because callers fold in small counters.
_OWN_STREAM = np.uint32(0xD1A7_F75B)


@exportable
class Verified(NamedTuple):
    tokens: Array
    counts: Array


def _verify(logits: Array, *options: Array, drafts: Array | None, draft_logits: Array | None) -> Signature:
    requests = tuple(range(logits.ndim - 2))
    operands: list[Labels] = [
        (*requests, "steps", "vocabulary"),
        *(option_labels(option, logits) for option in options[:-1]),
        (*requests, "steps"),
    ]
    rows, itemsize = logits.shape[-2], logits.dtype.itemsize
    if drafts is not None:
        operands.append((*requests, "drafts"))
    if draft_logits is not None:
        operands.append((*requests, "drafts", "vocabulary"))
        rows, itemsize = rows + draft_logits.shape[-2], max(itemsize, draft_logits.dtype.itemsize)
    results: list[tuple[Labels, Any]] = [((*requests, "steps"), np.int32), (requests, np.int32)]
    return Signature(operands, results, scratch=[Scratch("verify", (rows, logits.shape[-1], itemsize))])


def _probabilities(logits: Array, filters: Filters) -> Array:
    """Those of a void row are all 0."""
    weights = jnp.exp(kept_log_weights(logits, Filters(*(option[..., None] for option in filters)))[1])
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), 1)


def _plain_verify(
    logits: Array, *options: Array, drafts: Array | None, draft_logits: Array | None
) -> list[Array]:
    filters, bits, size = Filters(*options[:-1]), options[-1], logits.shape[-1]
    steps = lax.broadcasted_iota(np.int32, bits.shape, bits.ndim - 1)

    def with_last_step(x: Array, fill: int) -> Array:
        widths = [(0, int(axis == bits.ndim - 1)) for axis in range(x.ndim)]
        return jnp.pad(x, widths, constant_values=fill)

    ids = jnp.full_like(steps, -1)
    if drafts is not None:
        ids = with_last_step(jnp.where(in_range(drafts, size), clamp(drafts, size - 1), -1), -1)
    is_draft = lax.broadcasted_iota(np.int32, logits.shape, logits.ndim - 1) == ids[..., None]
    p = _probabilities(logits, filters)
    q = is_draft.astype(p.dtype)
    if draft_logits is not None:
        q = with_last_step(_probabilities(draft_logits, filters), 0)

    p_draft, q_draft = (jnp.where(is_draft, x, 0).sum(-1) for x in (p, q))
    u = jnp.roll(uniform(bits), -1, -1)
    accepts = (q_draft > 0) & ((p_draft >= q_draft) | (u * q_draft < p_draft))
    stop = lax.argmin(accepts, accepts.ndim - 1, np.int32)[..., None]

    def at_stop(x: Array) -> Array:
        return jnp.where((steps == stop)[..., None], x, 0).sum(-2)

    rest = at_stop(jnp.where(q_draft[..., None] > 0, jnp.maximum(p - q, 0), 0))
    last = drawn_from(jnp.where((rest > 0).any(-1, keepdims=True), rest, at_stop(p)), bits[..., 0])[0]
    tokens = jnp.where(steps < stop, ids, jnp.where(steps == stop, last[..., None], -1))
    return [tokens, stop[..., 0] + (last >= 0).astype(np.int32)]


VERIFY = Op("gatherops_verify_v1", "verify", _verify, _plain_verify, optional=["drafts", "draft_logits"])


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _compute(
    run: Run, keys: Array, logits: Array, drafts: Array, draft_logits: Array | None, filters: Filters
) -> Verified:
    def whole(x: Array) -> Array:
        return rounded(with_whole_rows(lax.stop_gradient(x)))

    own_keys = for_each_key(lambda key: jax.random.fold_in(key, _OWN_STREAM), keys)
    has_drafts = drafts.shape[-1] != 0  # with an empty operand, the op would not run on its kernel
    results = run(
        VERIFY,
        whole(logits),
        *lax.stop_gradient(filters),
        random_bits(own_keys, logits.shape[:-1]),
        drafts=drafts if has_drafts else None,
        draft_logits=whole(draft_logits) if has_drafts and draft_logits is not None else None,
    )
    return Verified(*results)


@public
def verify(
    run: Run,
    key: Data,
    logits: Data,
    drafts: Data,
    draft_logits: Data | None = None,
    *,
    temperature: Data = 1.0,
    top_k: Data = 0,
    top_p: Data = 1.0,
    min_p: Data = 0.0,
) -> Verified:
    """Checks G drafted tokens against the target model, for speculative decoding.

    The tokens are distributed as :func:`sample` would draw them from the target, whatever the drafter. Let p
    and q be the filtered distributions of target and drafter. Each draft in turn is accepted with probability
    ``min(1, p / q)``, and the first that is not is replaced by a draw from ``max(p - q, 0)``. If all are
    accepted, one more token is drawn from the last p. With a key of its own, a request's result does not
    depend on its batch.

    Args:
      key: one JAX key, or keys ``[...]`` that give each request its own. The drafts may have been drawn with
        the same key, or with splits of it.
      logits: the target's floats ``[..., G + 1, V]``. Row i is for the token that follows the first i drafts.
      drafts: integers ``[..., G]``. One outside ``[0, V)``, such as -1, ends a request's drafts, and the
        token there is drawn from p. The same holds for a draft with q = 0.
      draft_logits: floats ``[..., G, V]``, from which :func:`sample` drew the drafts under the same options.
        ``None`` says that they were chosen without chance, as by prompt lookup or a greedy drafter.
      temperature, top_k, top_p, min_p: as in :func:`filter_logits`, with an entry for each request ``[...]``.

    Returns:
      ``(tokens, counts)``, both int32. ``tokens`` ``[..., G + 1]`` are the accepted drafts and one more
      token, padded with -1. ``counts`` ``[...]`` says how many are real. A row of ``logits`` with a NaN or
      only -inf ends its request without a token there.

    >>> logits = jnp.array([[0.0, 9.0, 1.0], [9.0, 0.0, 1.0], [0.0, 1.0, 9.0]])
    >>> tokens, count = go.verify(jax.random.key(0), logits, [1, 2], temperature=0.0)
    >>> print(tokens, count)
    [ 1  0 -1] 2
    """
    check = LogitChecks("verify", rows="requests")
    logits, drafts = check.logits(logits), check.integers("drafts", drafts)
    check.shape(logits.ndim > 1 and logits.shape[-2] != 0, "logits", logits, "[..., G + 1, V]")
    *requests, steps, size = logits.shape
    shape = (*requests, steps - 1)
    check.shape(drafts.shape == shape, "drafts", drafts, f"{shape}, one for each row of logits but the last")
    if draft_logits is not None:
        draft_logits = check.logits(draft_logits, "draft_logits")
        expected = f"{(*shape, size)}, a row of the target's vocabulary for each draft"
        check.shape(draft_logits.shape == (*shape, size), "draft_logits", draft_logits, expected)
    rows: Any = jax.ShapeDtypeStruct(
        (*requests, size), logits.dtype
    )  # the options treat a request as one row
    filters = Filters.checked(check, rows, temperature, top_k, top_p, min_p)
    keys = checked_keys(check, key, rows)
    return _compute(run, keys, logits, check.saturated("drafts", drafts), draft_logits, filters)
