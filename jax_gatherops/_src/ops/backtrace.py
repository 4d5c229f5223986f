"""gather_tree and beam_search_decode."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jax_gatherops._src.core import moves
from jax_gatherops._src.core.arguments import Checks, Data, Integers
from jax_gatherops._src.core.derivatives import define_linear, is_zero, no_tangents
from jax_gatherops._src.core.integers import clamp, in_range
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, exportable, public
from jax_gatherops._src.core.signature import Labels, Scratch, Signature, weak_like, word
from jax_gatherops._src.shared.gather import scatter_add, take_last
from jax_gatherops._src.shared.order import sort_keys, stable_order

_STEPS: Labels = ("step", 0, "beam")


@exportable
class Hypotheses(NamedTuple):
    ids: Array
    scores: Array
    lengths: Array


def _gather_tree(
    ids: Array, parents: Array, *, lengths: Array | None, slots: Array | None, fill: bytes
) -> Signature:
    steps, _, beams = ids.shape
    paths = beams if slots is None else slots.shape[1]
    return Signature(
        [_STEPS, _STEPS, *((0, "path")[: a.ndim] for a in (lengths, slots) if a is not None)],
        [(("step", 0, "path"), ids.dtype)],
        {"pad": word(fill)},
        {"path": paths},
        [Scratch("gather_tree", (steps, beams, paths))],
        weak=weak_like(ids),
    )


def _beam_decode(
    ids: Array,
    parents: Array,
    scores: Array,
    *,
    num_steps: Array | None,
    end: bytes,
    pad: bytes,
    origins: bool,
) -> Signature:
    tokens: Labels = (0, "beam", "step")
    results: list[Any] = [(tokens, ids.dtype), (tokens, scores.dtype), (tokens[:2], np.int32)]
    return Signature(
        [_STEPS] * 3 + [()] * (num_steps is not None),
        results + [(tokens, np.int32)] * origins,
        {"origins": origins, "end": word(end), "pad": word(pad)},
        scratch=[Scratch("beam_decode", (ids.shape[0], ids.shape[2]))],
        weak=weak_like(ids, scores),
    )


def _trace(parents: Array, lengths: Array, slots: Array) -> tuple[Array, Array]:
    """For paths ``[B, R]``, the slot at each step and whether the path is there, both ``[T, B, R]``."""
    beams = parents.shape[2]

    def step(path: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, Any]:
        (slot, intact), (t, parents_now) = path, now
        there = intact & (t < lengths)
        parent = jnp.take_along_axis(parents_now, slot, 1)
        earlier = (
            jnp.where(there, clamp(parent, beams - 1), slot),
            intact & (~there | in_range(parent, beams)),
        )
        return earlier, (slot, there)

    start = clamp(slots, beams - 1), in_range(slots, beams)
    return lax.scan(step, start, (jnp.arange(len(parents), dtype=np.int32), parents), reverse=True)[1]


def _every_slot(parents: Array) -> Array:
    return jnp.zeros_like(parents[0], np.int32) + lax.broadcasted_iota(np.int32, parents.shape[1:], 1)


def _plain_gather_tree(
    ids: Array, parents: Array, *, lengths: Array | None, slots: Array | None, fill: bytes
) -> list[Array]:
    steps, sources, beams = ids.shape
    if ids.size == 0:
        paths = beams if slots is None else slots.shape[1]
        return [jnp.full_like(ids, moves.scalar(fill, ids.dtype), shape=(steps, sources, paths))]
    ends = jnp.asarray(steps, np.int32) if lengths is None else moves.trailing(clamp(lengths, steps), 2)
    positions, there = _trace(parents, ends, _every_slot(parents) if slots is None else slots)
    return [moves.take(ids, positions, 2, there, fill)]


def _plain_beam_decode(
    ids: Array,
    parents: Array,
    scores: Array,
    *,
    num_steps: Array | None,
    end: bytes,
    pad: bytes,
    origins: bool,
) -> list[Array]:
    steps, sources, beams = ids.shape
    if ids.size == 0:
        tokens = jnp.moveaxis(ids, 0, 2)
        lengths = jnp.zeros_like(ids, np.int32, shape=(sources, beams))
        return [tokens, jnp.moveaxis(scores, 0, 2), lengths] + [tokens.astype(np.int32)] * origins

    t = lax.broadcasted_iota(np.int32, ids.shape, 0)
    live = in_range(parents, beams) & (t < (steps if num_steps is None else clamp(num_steps, steps)))
    last = jnp.where(live, t, -1).max((0, 2), keepdims=True)
    slots, there = _trace(parents, last[0] + 1, _every_slot(parents))
    complete = there[0] & moves.take(live, slots, 2)[0]
    kept = (
        complete[None] & there & ((moves.take(ids, slots, 2) != moves.scalar(end, ids.dtype)) | (t == last))
    )

    last_keys = moves.take(sort_keys(scores, descending=True), jnp.maximum(last, 0), 0)[0]
    rank = stable_order(1, ~complete, last_keys)
    kept, sites = (moves.take(jnp.moveaxis(a, 0, 2), rank, 1) for a in (kept, t * beams + slots))
    gapless = stable_order(2, ~kept)
    kept, sites = moves.take(kept, gapless, 2), moves.take(sites, gapless, 2)

    def pick(x: Array, fill: bytes) -> Array:
        rows, positions, valid = (
            a.reshape(sources, steps * beams) for a in (jnp.moveaxis(x, 0, 1), sites, kept)
        )
        return moves.take(rows, positions, 1, valid, fill).reshape(kept.shape)

    results = [pick(ids, pad), pick(scores, b""), kept.sum(2, dtype=np.int32)]
    return results + [jnp.where(kept, sites, -1)] * origins


GATHER_TREE = Op(
    "gatherops_gather_tree_v1", "gather_tree", _gather_tree, _plain_gather_tree, ("lengths", "slots")
)
# With `origins`, a fourth result says where each score came from, as step * K + slot.
BEAM_DECODE = Op(
    "gatherops_beam_decode_v1", "beam_search_decode", _beam_decode, _plain_beam_decode, ("num_steps",)
)


def _decode_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, origins: bool, **params: Any
) -> tuple[Any, Any]:
    if is_zero(tangents[2]):
        results = BEAM_DECODE.bind(*primals, origins=origins, **params)
        return results, no_tangents(results)
    steps, _, beams = primals[0].shape[-3:]
    Checks("beam_search_decode").indexable("for a derivative, T * K", steps * beams)
    results = BEAM_DECODE.bind(*primals, origins=True, **params)
    rows, sites = (
        a.reshape(*a.shape[:-2], steps * beams) for a in (jnp.swapaxes(tangents[2], -3, -2), results[3])
    )
    moved = no_tangents(results)
    moved[1] = take_last(rows, sites, vmap_rank=params["vmap_rank"], unique=False).reshape(results[1].shape)
    return results[: 3 + origins], moved[: 3 + origins]


def _transpose_gather_tree(
    cotangent: Array, ids: ShapedArray, *paths: Array, fill: bytes, vmap_rank: int, **params: Any
) -> Array:
    """Following the paths through the slots' own numbers tells where each id came from."""
    numbers = lax.broadcasted_iota(np.int32, (*[1] * vmap_rank, *ids.shape[vmap_rank:]), ids.ndim - 1)
    (sources,) = GATHER_TREE.bind(numbers, *paths, fill=np.int32(-1).tobytes(), vmap_rank=vmap_rank, **params)
    return scatter_add(cotangent, sources, ids.shape, vmap_rank=vmap_rank, axis=2, clip=False)


define_linear(GATHER_TREE, _transpose_gather_tree)
ad.primitive_jvps[BEAM_DECODE.primitive] = _decode_jvp


def _parents(check: Checks, parents: Data, name: str, ids: Array) -> Integers:
    parents = check.integers("parents", parents)
    check.shape(ids.ndim == 3, name, ids, "[T, B, K]")
    check.shape(parents.shape == ids.shape, "parents", parents, f"that of {name}, {ids.shape}")
    check.indexable(name, ids.shape[0])
    check.indexable(name, ids.shape[2])
    return check.saturated("parents", parents)


@functools.partial(jax.jit, static_argnums=(0, 5), inline=True)
def _compute_tree(
    run: Run, ids: Array, parents: Array, lengths: Array | None, slots: Array | None, fill: bytes
) -> Array:
    return run(GATHER_TREE, ids, parents, lengths=lengths, slots=slots, fill=fill)[0]


@functools.partial(jax.jit, static_argnums=(0, 3, 4), inline=True)
def _compute_decode(
    run: Run, operands: list[Array], num_steps: Array | None, end: bytes, pad: bytes
) -> Hypotheses:
    return Hypotheses(*run(BEAM_DECODE, *operands, num_steps=num_steps, end=end, pad=pad, origins=False))


@public
def gather_tree(
    run: Run,
    ids: Data,
    parents: Data,
    *,
    lengths: Data | None = None,
    slots: Data | None = None,
    pad_id: float = 0,
) -> Array:
    """Follows the parents of a beam search back, and returns the ids along each path.

    Args:
      ids: ``[T, B, K]``, integers, or floats such as log-probabilities, which have a derivative.
      parents: integers ``[T, B, K]``, each a slot of the step before. Those of step 0 are ignored.
      lengths: a scalar, ``[B]`` or ``[B, R]``: a path ends at step ``lengths - 1``. Clamped to ``[0, T]``.
      slots: ``[B, R]``, the slot in which each path ends; by default every slot.
      pad_id: for the steps from ``lengths`` on, and those behind a slot or parent outside ``[0, K)``. For
        float ids it may be a float.

    Returns:
      ``[T, B, R]``.

    >>> go.gather_tree([[[1, 2]], [[3, 4]]], [[[0, 0]], [[1, 0]]])[:, 0].T
    Array([[2, 3],
           [1, 4]], dtype=int32)
    """
    check = Checks("gather_tree")
    tokens = check.tokens("ids", ids, or_floats=True)
    parents = _parents(check, parents, "ids", tokens)
    _, sources, paths = tokens.shape
    if slots is not None:
        slots = check.saturated("slots", check.integers("slots", slots))
        check.shape(slots.ndim == 2 and slots.shape[0] == sources, "slots", slots, f"[B, R], B = {sources}")
        paths = slots.shape[1]
        check.indexable("slots", paths)
    if lengths is not None:
        lengths = check.saturated("lengths", check.integers("lengths", lengths))
        shapes = (), (sources,), (sources, paths)
        check.shape(lengths.shape in shapes, "lengths", lengths, "one of " + ", ".join(map(str, shapes)))
    pad = pad_id if jnp.issubdtype(tokens.dtype, jnp.floating) else check.static_int("pad_id", pad_id)
    return _compute_tree(run, tokens, parents, lengths, slots, check.element("pad_id", pad, tokens))


@public
def beam_search_decode(
    run: Run,
    step_ids: Data,
    parents: Data,
    step_scores: Data,
    *,
    end_id: int,
    num_steps: Data | None = None,
    pad_id: int | None = None,
) -> Hypotheses:
    """Turns the steps of a beam search into hypotheses, best first.

    A slot is live when its parent lies in ``[0, K)``. Each live slot of a source's last step that has one
    ends a hypothesis, unless its path meets a slot that is not live. Every ``end_id`` before the last token
    is dropped. Hypotheses are ordered by last score, highest first; rows without one are last and empty.

    Args:
      step_ids, parents: integers ``[T, B, K]``.
      step_scores: floats or integers ``[T, B, K]``.
      end_id: an integer that is not traced.
      num_steps: a scalar, which may be traced: only that many steps count.
      pad_id: pads the ids; ``end_id`` by default.

    Returns:
      ``(ids, scores, lengths)``: ``[B, K, T]``, ``[B, K, T]`` padded with 0, and int32 ``[B, K]``.

    >>> ids, parents = [[[5, 0]], [[6, 0]]], [[[0, 0]], [[0, 1]]]
    >>> best = go.beam_search_decode(ids, parents, [[[-1.0, -2.0]], [[-3.0, -2.0]]], end_id=0, pad_id=-1)
    >>> print(best.ids[0].tolist(), best.lengths[0])
    [[0, -1], [5, 6]] [1 2]
    """
    check = Checks("beam_search_decode")
    tokens = check.tokens("step_ids", step_ids)
    parents = _parents(check, parents, "step_ids", tokens)
    scores = check.sortable("step_scores", step_scores)
    check.shape(scores.shape == tokens.shape, "step_scores", scores, f"that of step_ids, {tokens.shape}")
    if num_steps is not None:
        num_steps = check.saturated("num_steps", check.integers("num_steps", num_steps))
        check.shape(num_steps.ndim == 0, "num_steps", num_steps, "a scalar")
    end = check.element("end_id", check.static_int("end_id", end_id), tokens)
    pad = end if pad_id is None else check.element("pad_id", check.static_int("pad_id", pad_id), tokens)
    return _compute_decode(run, [tokens, parents, scores], num_steps, end, pad)
