"""sample and filter_logits. Every option is an array with an entry for each row, as in a server.

``filters`` is like "k50,p0.9,m0.05" for top_k, top_p and min_p, or "none", or "mixed" for other options in
each row. FlashInfer and vLLM are contenders where they are installed.
"""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Ways, Work, torch
from bench.work.data import DTYPES, random
from bench.work.sorts import PLAIN_TOP_K

_SLACK = 1e-5  # by which a cut or a draw may be off
_CHECKED_ROWS = 4
_LETTERS = {"k": "top_k", "p": "top_p", "m": "min_p"}
_DEFAULTS = {"temperature": 0.8, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
_MIXED: dict[str, list[float]] = {
    "temperature": [0, 0.7, 1],
    "top_k": [0, 0, 20, 50, 1000],
    "top_p": [1, 0.95, 0.8],
    "min_p": [0, 0, 0.05],
}
OPTIONS = tuple(_DEFAULTS)
#: Normal logits whose nuclei at 0.9 hold a few hundred, a few, and most of 150,000 tokens.
_SPREADS = {"model": 3.4, "peaked": 6.8, "flat": 1 / 3}


def logits_like(rng: Generator, shape: Shape, dtype: str, data: str) -> Array:
    if data not in _SPREADS:
        return random(rng, shape, dtype, data)
    # Like a language model's, they have no lone outlier, and lie far enough from zero to tie in 16 bits.
    x = np.minimum(rng.standard_normal((min(shape[0], 64), shape[1]), np.float32), 4) * _SPREADS[data]
    x = (x - (70 if data == "model" else 0)).astype(DTYPES[dtype])
    return jax.device_put(x[np.arange(shape[0]) % len(x)])


def _in_nucleus(xp: Any, weights: Any, k: Any, p: Any, m: Any, slack: float = 0) -> Any:
    """Which of the descending weights stay. The options are columns."""
    in_k = (xp.arange(weights.shape[1]) < k) | (k <= 0)
    mass = xp.where(in_k, weights, 0).cumsum(1)
    return in_k & ((mass - weights < (p + slack) * mass[:, -1:]) | (p >= 1)) & (weights >= m * (1 - slack))


def _weights(xp: Any, x: Any, t: Any) -> Any:
    return xp.exp((x - x.max(1, keepdims=True)) / xp.maximum(t, 1e-20))


def _exact_bounds(args: tuple[Array, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the first rows in float64: the weights, what must stay, and what may."""
    x, t, k, p, m = (np.asarray(a)[:_CHECKED_ROWS].astype(np.float64) for a in args)
    weights, order = _weights(np, x, t[:, None]), np.argsort(-x, 1, stable=True)
    columns = np.where(t == 0, 1, k)[:, None], p[:, None], m[:, None]
    ranked, places = np.take_along_axis(weights, order, 1), order.argsort(1)
    must, may = (
        np.take_along_axis(_in_nucleus(np, ranked, *columns, s), places, 1) for s in (-_SLACK, _SLACK)
    )
    return weights, must & (x > -np.inf), may & (x > -np.inf)


def _least_by_sort(weights: Array, k: Array, p: Array, m: Array) -> Array:
    ranked = -jnp.sort(-weights)
    return jnp.where(_in_nucleus(jnp, ranked, k, p, m), ranked, 1).min(1, keepdims=True)


def _least_by_bisection(used: set[str], weights: Array, k: Array, p: Array, m: Array) -> Array:
    """Without a sort, as servers on TPUs do: the bits of the least kept weight are settled one by one."""

    def greatest(measures: Any, goal: Array) -> Array:
        def settle(i: Array, bits: Array) -> Array:
            trial = bits | (2**29 >> i)
            reached = jnp.where(weights >= trial.view(np.float32), measures, 0).sum(1, keepdims=True) >= goal
            return jnp.where(reached, trial, bits)

        return lax.fori_loop(0, 30, settle, jnp.zeros_like(k)).view(np.float32)

    least = jnp.where(k > 0, greatest(1, k), 0) if "top_k" in used else jnp.zeros_like(m)
    if "top_p" in used:
        total = jnp.where(weights >= least, weights, 0).sum(1, keepdims=True)
        least = jnp.maximum(least, jnp.where(p < 1, greatest(weights, p * total), 0))
    return jnp.maximum(least, m)


def _plain_ways(used: set[str], finish: Callable[[Array, Array], Array]) -> Ways:
    """``finish`` gets the logits, and weights that are zero where a token is dropped."""

    def way(least: Callable[..., Array], x: Array, *options: Array) -> Array:
        t, *filters = (option[:, None] for option in options)
        weights = _weights(jnp, x.astype(np.float32), t)
        return finish(x, jnp.where(weights >= least(weights, *filters), weights, 0) if used else weights)

    ways: Ways = {"bisection": functools.partial(way, functools.partial(_least_by_bisection, used))}
    return ways | ({"sort": functools.partial(way, _least_by_sort)} if used - {"min_p"} else {})


def _installed(module: str) -> Any:
    has_gpu = torch is not None and torch.cuda.is_available()
    return (
        importlib.import_module(module)
        if has_gpu and importlib.util.find_spec(module.split(".")[0])
        else None
    )


def _flashinfer_draws(used: set[str], most: int) -> Ways:
    """With top_k in only some rows, or min_p beside another filter, these do less than ours."""
    if not (fi := _installed("flashinfer.sampling")):
        return {}

    def from_probabilities(x: Any, t: Any, k: Any, p: Any, m: Any) -> Any:
        probabilities = fi.softmax(x, t)
        if "top_k" in used:
            return fi.top_k_top_p_sampling_from_probs(probabilities, k, p, filter_apply_order="joint")
        if "top_p" in used:
            return fi.top_p_sampling_from_probs(probabilities, p)
        return (
            fi.min_p_sampling_from_probs(probabilities, m) if used else fi.sampling_from_probs(probabilities)
        )

    ways: Ways = {"flashinfer.from_probs": from_probabilities}
    if not used:
        ways["flashinfer.gumbel"] = lambda x, t, k, p, m: fi.sampling_from_logits(x / t[:, None])
    if most:
        cake = _installed("flashinfer.cake_sampling")
        ways["flashinfer.from_logits"] = lambda x, t, k, p, m: fi.top_k_top_p_sampling_from_logits(
            x / t[:, None], most, p
        )
        ways["flashinfer.cake"] = lambda x, t, k, p, m: cake.top_k_top_p_sampling_from_probs(
            fi.softmax(x, t), k, p, top_k_max=most
        )
    return ways


def _vllm_mask(used: set[str], most: int) -> Callable[..., Any] | None:
    """Masks float32 logits in place."""
    if not (vllm := _installed("vllm.v1.sample.ops.topk_topp_triton")):
        return None
    return lambda x, k, p: vllm.apply_top_k_top_p_triton(
        x, k if "top_k" in used else None, p if "top_p" in used else None, has_topp_only_rows=not most
    )


def _vllm_draws(used: set[str], most: int, rows: int) -> Ways:
    if not (mask := _vllm_mask(used, most)):
        return {}
    gumbel, min_p = (_installed(f"vllm.v1.worker.gpu.sample.{name}") for name in ("gumbel", "min_p"))
    seeds = torch.arange(rows, device="cuda")
    requests = seeds.int()

    def draw(x: Any, t: Any, k: Any, p: Any, m: Any) -> Any:
        if used:
            x = x.to(torch.float32, copy=True)
            gumbel.apply_temperature(x, requests, t)
            if "min_p" in used:
                min_p.apply_min_p(x, requests, m)
            x = mask(x, k, p)
        return gumbel.gumbel_sample(
            x, requests, t, seeds, seeds, apply_temperature=not used, is_drafting=False
        )

    return {"vllm.sampler": draw}


def _with_their_options(ways: Ways, args: tuple[Array, ...]) -> Ways:
    """They take no temperature of 0, and turn top_k off with the vocabulary's size. This is not timed."""
    if not ways:
        return {}
    x, t, k, p, m = map(torch.from_dlpack, args)
    theirs = x, t.clamp(min=1e-4), torch.where(k > 0, k, x.shape[1]).int(), p, m
    return {name: functools.partial(way, *theirs) for name, way in ways.items()}


def options_for(rng: Generator, shape: Shape, filters: str) -> tuple[list[Array], set[str], int]:
    """The options, the names of the filters that some row uses, and the top_k of all rows or else 0."""
    given = {_LETTERS[letter]: float(value) for letter, value in re.findall(r"([kpm])([\d.]+)", filters)}
    choices = _MIXED if filters == "mixed" else {name: [value] for name, value in (_DEFAULTS | given).items()}
    options = (
        rng.choice(values, shape[0]).astype(np.int32 if name == "top_k" else np.float32)
        for name, values in choices.items()
    )
    used = set(_LETTERS.values() if filters == "mixed" else given)
    return list(map(jax.device_put, options)), used, min(int(given.get("top_k", 0)), shape[1])


def _inputs(rng: Generator, shape: Shape, dtype: str, filters: str, data: str) -> tuple[Any, set[str], int]:
    logits = logits_like(rng, shape, dtype, data)
    options, used, most = options_for(rng, shape, filters)
    return (logits, *options), used, most


def plain_draw(_: Array, weights: Array) -> Array:
    mass = weights.cumsum(1)
    return (mass < mass[:, -1:] * jax.random.uniform(jax.random.key(0), (len(mass), 1))).sum(1)


def plain_draws(used: set[str]) -> Ways:
    return _plain_ways(used, plain_draw)


def plain_weights(used: set[str]) -> Ways:
    return _plain_ways(used, lambda _, weights: weights)


def our_draw(ops: Any, x: Array, *options: Array) -> Any:
    return ops.sample(jax.random.key(0), x, **dict(zip(_MIXED, options)))


def _scratch_limit(x: Array) -> float:
    return max(x.nbytes / 10, len(x) * 2**16)


def sample(rng: Generator, shape: Shape, dtype: str, filters: str, data: str, peers: bool = True) -> Work:
    """Without ``peers``, the only other way is the one that compiles soonest."""
    args, used, most = _inputs(rng, shape, dtype, filters, data)

    def from_top_k(top_k: Callable[..., Any], x: Array, t: Array, k: Array, p: Array, m: Array) -> Array:
        """It is told k before it compiles."""
        best, tokens = top_k(x, most)
        weights = _weights(jnp, best.astype(np.float32), t[:, None])
        kept = _in_nucleus(jnp, weights, k[:, None], p[:, None], m[:, None])
        return tokens[jnp.arange(len(x)), plain_draw(x, jnp.where(kept, weights, 0))]

    def is_right(results: list[Array]) -> bool:
        weights, must, may = _exact_bounds(args)
        u = (
            np.asarray(jax.random.bits(jax.random.key(0), shape[:1], np.uint32))[: len(weights)] + 0.5
        ) / 2**32
        tokens, places = np.asarray(results[0])[: len(weights), None], np.arange(shape[1])
        low = (weights * must * (places < tokens)).sum(1) / (weights * may).sum(1)
        high = (weights * may * (places <= tokens)).sum(1) / (weights * must).sum(1)
        return bool(
            np.take_along_axis(may, tokens, 1).all()
            and (low - _SLACK <= u).all()
            and (u <= high + _SLACK).all()
        )

    def specialists() -> Ways:
        return _with_their_options(_flashinfer_draws(used, most) | _vllm_draws(used, most, shape[0]), args)

    ways = plain_draws(used) | {
        name: functools.partial(from_top_k, top_k) for name, top_k in PLAIN_TOP_K.items() if most
    }
    return Work(
        args,
        our_draw,
        ways if peers else {"bisection": ways["bisection"]},
        specialists=specialists if peers else dict,
        check=is_right,
        moved_bytes=args[0].nbytes,
        max_scratch_bytes=_scratch_limit(args[0]),
    )


def sample_with_keys(rng: Generator, shape: Shape, dtype: str, impl: str) -> Work:
    """Each row has a key of its own, of the implementation ``impl``. There are no filters."""
    x, keys = (
        logits_like(rng, shape, dtype, "model"),
        jax.random.split(jax.random.key(0, impl=impl), shape[0]),
    )

    def is_right(results: list[Array]) -> bool:
        u = [(int(jax.random.bits(key, (), np.uint32)) + 0.5) / 2**32 for key in keys[:_CHECKED_ROWS]]
        weights = _weights(np, np.asarray(x[: len(u)]).astype(np.float64), 1)
        p, drawn = weights / weights.sum(1, keepdims=True), (range(len(u)), np.asarray(results[0])[: len(u)])
        return bool((abs(p.cumsum(1)[drawn] - p[drawn] / 2 - u) <= p[drawn] / 2 + _SLACK).all())

    return Work(
        (x, keys),
        lambda ops, x, keys: ops.sample(keys, x),
        {"categorical": lambda x, keys: jax.vmap(jax.random.categorical)(keys, x)},
        check=is_right,
        moved_bytes=x.nbytes,
    )


def sample_shared_rows(rng: Generator, shape: Shape, dtype: str, filters: str, draws: int) -> Work:
    """vmap draws from each row with so many keys. The peers search the running sums, as ``choice`` does."""
    args, used, _ = _inputs(rng, shape, dtype, filters, "model")

    def by_search(_: Array, weights: Array) -> Array:
        mass = weights.cumsum(1)
        goals = mass[:, -1:] * jax.random.uniform(jax.random.key(0), (len(mass), draws))
        return jax.vmap(jnp.searchsorted)(mass, goals).T

    def ours(ops: Any, x: Array, *options: Array) -> Any:
        keys = jax.random.split(jax.random.key(0), draws)
        return jax.vmap(lambda key: ops.sample(key, x, **dict(zip(_MIXED, options))))(keys)

    def is_right(results: list[Array]) -> bool:
        may = _exact_bounds(args)[2]
        return bool(np.take_along_axis(may, np.asarray(results[0]).T[: len(may)], 1).all())

    return Work(args, ours, _plain_ways(used, by_search), check=is_right, moved_bytes=args[0].nbytes)


def filter_logits(rng: Generator, shape: Shape, dtype: str, filters: str, data: str) -> Work:
    args, used, most = _inputs(rng, shape, dtype, filters, data)

    def is_right(results: list[Array]) -> bool:
        _, must, may = _exact_bounds(args)
        x, got = (np.asarray(a)[:_CHECKED_ROWS].astype(np.float32) for a in (args[0], results[0]))
        return bool(np.where(got == -np.inf, ~must, may & (got == x)).all())

    def specialists() -> Ways:
        mask = _vllm_mask(used, most)
        ways: Ways = {"vllm.mask": lambda x, t, k, p, m: mask(x / t[:, None], k, p)} if mask else {}
        if used == {"top_p"} and (fi := _installed("flashinfer.sampling")):
            ways["flashinfer.renorm"] = lambda x, t, k, p, m: fi.top_p_renorm_probs(fi.softmax(x, t), p)
        return _with_their_options(ways, args)

    return Work(
        args,
        lambda ops, x, *options: ops.filter_logits(x, **dict(zip(_MIXED, options))),
        _plain_ways(used, lambda x, weights: jnp.where(weights > 0, x, -jnp.inf)),
        specialists=specialists,
        check=is_right,
        moved_bytes=2 * args[0].nbytes,
        max_scratch_bytes=_scratch_limit(args[0]),
    )
