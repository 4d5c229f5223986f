"""gather_tree and beam_search_decode, on ``[steps, sources, beams]``."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Ways, Work, data

_END_ID = 0
# A loop launches kernels for each step. Beyond this it is no contender, and slow to time.
_MAX_LOOPED_STEPS = 512


def _last_slots(parents: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, parents.shape[1:], 1)


def _slots(parents: Array) -> Array:
    """Where each path is at each step. Parent maps compose, so this is a parallel scan."""
    maps = jnp.concatenate([parents[1:], _last_slots(parents)[None]])
    return lax.associative_scan(lambda later, now: jnp.take_along_axis(now, later, 2), maps, reverse=True)


def gather_tree(rng: Generator, shape: Shape) -> Work:
    def loop(ids: Array, parents: Array) -> Array:
        def step_back(slots: Array, step: Any) -> Any:
            return tuple(jnp.take_along_axis(x, slots, 1) for x in step)

        return lax.scan(step_back, _last_slots(parents), (parents, ids), reverse=True, unroll=16)[1]

    ids, parents = data.below(rng, shape, 50000), data.below(rng, shape, shape[2])
    ways: Ways = {"associative_scan": lambda ids, parents: jnp.take_along_axis(ids, _slots(parents), 2)}
    if shape[0] <= _MAX_LOOPED_STEPS:
        ways["scan"] = loop
    return Work((ids, parents), lambda ops, *args: ops.gather_tree(*args), ways, moved_bytes=3 * ids.nbytes)


def _decode(ids: Array, parents: Array, scores: Array) -> Any:
    """Does less than ours: it takes every slot to be live."""
    steps, sources, beams = ids.shape
    ranking = jnp.argsort(scores[-1], descending=True)
    slots = jnp.take_along_axis(_slots(parents), ranking[None], 2)
    ids, scores = (jnp.moveaxis(jnp.take_along_axis(x, slots, 2), 0, 2) for x in (ids, scores))
    kept = (ids != _END_ID) | (jnp.arange(steps) == steps - 1)
    source, beam, _ = jnp.ogrid[:sources, :beams, :1]
    place = jnp.where(kept, kept.cumsum(2) - 1, steps)
    ids, scores = (jnp.zeros_like(x).at[source, beam, place].set(x, mode="drop") for x in (ids, scores))
    return ids, scores, kept.sum(2)


def beam_search_decode(rng: Generator, shape: Shape) -> Work:
    ids = data.below(rng, shape, 50)
    return Work(
        (ids, data.below(rng, shape, shape[2]), data.random(rng, shape, "f32")),
        lambda ops, *args: ops.beam_search_decode(*args, end_id=_END_ID),
        {"associative_scan": _decode},
        moved_bytes=5 * ids.nbytes,
    )
