"""A self-check: prints what a bug report needs, then checks the ops against the reference.

It times each op beside the few lines of JAX that one would write without it. Those leave out the op's rules
for ties and for ids out of range. The reference has all the rules, and is too slow to be a fair measure.
"""

import functools
import platform
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import Array, lax

import jax_gatherops as go
from jax_gatherops._src.core import platforms

BATCH = 8


def _keep_top_50(x: Array) -> Array:
    return jnp.where(x >= lax.top_k(x, 50)[0].min(), x, -jnp.inf)


def _group(ids: Array) -> tuple[Array, Array, Array]:
    order = jnp.argsort(ids.ravel())
    inverse = jnp.zeros_like(order).at[order].set(jnp.arange(ids.size), unique_indices=True)
    return order, inverse, jnp.bincount(ids.ravel(), length=64)


def _trace_back(last: Array, parents: Array, *values: Array) -> list[Array]:
    """The values along the paths that end in the beams ``last``."""

    def step_back(beams: Array, step: tuple[Array, ...]) -> tuple[Array, list[Array]]:
        earlier, *picked = (jnp.take_along_axis(x, beams, 1) for x in step)
        return earlier, picked

    return lax.scan(step_back, last, (parents, *values), reverse=True, unroll=16)[1]


def _work() -> Iterator[tuple[str, Callable[..., Any], Callable[..., Any], tuple[np.ndarray, ...]]]:
    """A name, the call on one example, the same job in plain JAX, and a batch of inputs."""
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> np.ndarray:
        return rng.standard_normal((BATCH, *shape), np.float32)

    def ints(limit: int, *shape: int) -> np.ndarray:
        return rng.integers(0, limit, (BATCH, *shape), np.int32)

    logits, steps = (floats(50257),), (ints(50, 256, 4, 4), ints(4, 256, 4, 4))
    yield "filter_logits", lambda ops, x: ops.filter_logits(x, top_k=50), _keep_top_50, logits
    yield "route", lambda ops, ids: ops.route(ids, 64), _group, (ints(64, 2048, 8),)
    yield "argsort", lambda ops, x: ops.argsort(x), jnp.argsort, logits
    yield "sort", lambda ops, x: ops.sort(x), jnp.sort, logits
    yield (
        "sort_with_indices",
        lambda ops, x: ops.sort_with_indices(x),
        lambda x: lax.sort_key_val(x, jnp.arange(x.size)),
        logits,
    )
    yield "top_k", lambda ops, x: ops.top_k(x, 50), lambda x: lax.top_k(x, 50), logits
    yield "group_by", lambda ops, ids: ops.group_by(ids, 64), _group, (ints(64, 16384),)
    yield (
        "gather_idx",
        lambda ops, x, ids: ops.gather_idx(x, ids),
        lambda x, ids: x[jnp.arange(len(x)), ids],
        (floats(8, 4, 32000), ints(4, 8)),
    )
    yield (
        "multiplex",
        lambda ops, x, ids: ops.multiplex(x, ids),
        lambda x, ids: x[ids, jnp.arange(len(ids))],
        (floats(4, 256, 1024), ints(4, 256)),
    )
    yield (
        "repeat_interleave",
        lambda ops, x, counts: ops.repeat_interleave(x, counts, output_size=200_000),
        lambda x, counts: jnp.repeat(x, counts, total_repeat_length=200_000),
        (floats(50_000), ints(9, 50_000)),
    )
    yield (
        "gather_tree",
        lambda ops, *a: ops.gather_tree(*a),
        lambda ids, parents: _trace_back(jnp.indices(ids.shape[1:])[1], parents, ids),
        steps,
    )
    yield (
        "beam_search_decode",
        lambda ops, *a: ops.beam_search_decode(*a, end_id=0),
        lambda ids, parents, scores: _trace_back(jnp.argsort(-scores[-1]), parents, ids, scores),
        (*steps, floats(256, 4, 4)),
    )


def _microseconds(f: Callable[..., Any], args: tuple[Array, ...]) -> float:
    return 1e6 * min(timeit.repeat(lambda: jax.block_until_ready(f(*args)), number=1, repeat=7))


def _bits(results: Any) -> list[bytes]:
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(results)]


def main() -> int:
    device = jax.devices()[0]
    print(f"jax_gatherops {go.__version__}, with kernels for {' and '.join(go.backends())}")
    print(f"jax {jax.__version__}, jaxlib {jaxlib.version.__version__}, Python {platform.python_version()}")
    print(platform.platform(), *platforms.describe_cuda(), sep="\n")
    print(f"backend: {device.platform} ({device.device_kind})")
    print(f"Best wall time in microseconds, dispatch included, for a vmap over {BATCH} examples.\n")
    print(f"{'op':<20}{'ours':>10}{'plain JAX':>12}{'speed-up':>10}")
    mismatches = 0
    for name, call, by_hand, arrays in _work():
        args = jax.device_put(arrays)
        ours, reference = (jax.jit(jax.vmap(functools.partial(call, ops))) for ops in (go, go.reference))
        agrees = _bits(ours(*args)) == _bits(reference(*args))
        mismatches += not agrees
        fast, plain = (_microseconds(f, args) for f in (ours, jax.jit(jax.vmap(by_hand))))
        print(f"{name:<20}{fast:>10.0f}{plain:>12.0f}{plain / fast:>9.1f}x  {'ok' if agrees else 'MISMATCH'}")
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
