"""Serves a batch of different requests with gpt2, for which distilgpt2 drafts.

Each request has its own seed, filters, penalties and bias, and all share one compiled step. The run fails
unless the greedy requests get the very tokens that gpt2 gives alone.
"""

import argparse
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_gatherops as go
from examples import gpt2

TARGET, DRAFTER = "openai-community/gpt2", gpt2.NAME
_NEWLINE = 198

REQUESTS: list[tuple[str, dict[str, Any]]] = [
    ("The capital of France is", {"temperature": 0.0}),
    ("The capital of France is", {"temperature": 0.0, "repetition_penalty": 1.3, "no_repeat_ngram": 2}),
    ("Once upon a time, in a small village by the sea,", {"temperature": 0.8, "top_p": 0.9, "seed": 1}),
    ("I think that", {"top_k": 50, "frequency_penalty": 0.5, "bias": {_NEWLINE: -np.inf}, "seed": 2}),
]
_FILTERS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
_PENALTIES = {
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "no_repeat_ngram": 0,
}


class Batch(NamedTuple):
    """What the requests ask for. Each array has a row for each."""

    keys: Array
    filters: dict[str, Any]  # the options of `go.sample` and `go.verify`
    edits: dict[str, Any]  # those of `go.edit_logits`, but for the history
    limits: Any  # the most tokens, with the prompt


class State(NamedTuple):
    history: Array  # [B, T]: the prompt and the output, then -1
    lengths: Array
    is_done: Array
    target: gpt2.Cache  # lacks the last token
    drafter: gpt2.Cache  # may lack the last two


def _padded(rows: Sequence[Sequence[Any]], length: int, dtype: Any) -> np.ndarray:
    return np.array([[*row, *[-1] * (length - len(row))] for row in rows], dtype)


def batched(prompts: Sequence[Sequence[int]], requests: Sequence[dict[str, Any]], steps: int) -> Batch:
    def arrays(defaults: dict[str, Any]) -> dict[str, Any]:
        return {
            name: np.array([r.get(name, default) for r in requests]) for name, default in defaults.items()
        }

    biases, lengths = [r.get("bias", {}) for r in requests], np.array([len(prompt) for prompt in prompts])
    most = max(map(len, biases))
    ids = _padded([list(bias) for bias in biases], most, np.int32)
    values = _padded([list(bias.values()) for bias in biases], most, np.float32)
    keys = jax.vmap(jax.random.key)(np.array([r.get("seed", 0) for r in requests]))
    edits = arrays(_PENALTIES) | {"bias": (ids, values), "prompt_length": lengths}
    return Batch(keys, arrays(_FILTERS), edits, lengths + steps)


def _read(params: gpt2.Params, cache: gpt2.Cache, history: Array, ends: Array, count: int) -> Any:
    """Feeds the ``count`` tokens before each row's end to a model. Returns their logits and the cache."""
    positions = jnp.maximum(ends[:, None] + jnp.arange(-count, 0), 0)
    return gpt2.forward_at(params, cache, jnp.take_along_axis(history, positions, 1), positions)


@functools.partial(jax.jit, static_argnames="count")
def _prefill(params: gpt2.Params, history: Array, lengths: Array, count: int) -> gpt2.Cache:
    empty = gpt2.empty_cache(params, jnp.zeros_like(lengths), history.shape[1])
    return _read(params, empty, history, lengths, count)[1]


@functools.partial(jax.jit, static_argnames=("drafts", "end_id"), donate_argnames="state")
def step(
    target: gpt2.Params, drafter: gpt2.Params, batch: Batch, state: State, *, drafts: int, end_id: int
) -> State:
    """Adds from 1 to ``drafts + 1`` tokens to each request, with one pass of the target."""
    history, lengths, is_done, target_cache, drafter_cache = state
    rows, positions, ahead = jnp.arange(len(lengths)), jnp.arange(history.shape[1]), jnp.arange(drafts + 1)
    keys = jax.vmap(jax.random.fold_in)(batch.keys, lengths)

    def draft(carry: Any, i: Array) -> Any:
        history, cache = carry
        logits, cache = _read(drafter, cache, history, lengths + i, 2)
        logits = go.edit_logits(logits[:, -1], history=history, **batch.edits)
        tokens = go.sample(jax.vmap(jax.random.fold_in, (0, None))(keys, i), logits, **batch.filters).tokens
        return (history.at[rows, lengths + i].set(tokens), cache), (tokens, logits)

    (history, drafter_cache), (drafted, draft_logits) = lax.scan(draft, (history, drafter_cache), ahead[:-1])

    # The target's row i is edited as if the first i drafts had been accepted.
    logits, target_cache = _read(target, target_cache, history, lengths + drafts, drafts + 1)
    places = lengths[:, None] + ahead
    histories = jnp.where(positions < places[..., None], history[:, None], -1)
    logits = go.edit_logits(logits, history=histories, **jax.tree.map(lambda x: x[:, None], batch.edits))
    tokens, counts = go.verify(keys, logits, drafted.T, draft_logits.swapaxes(0, 1), **batch.filters)

    # Rejected drafts stay in the caches, where the next step overwrites them before anything reads them.
    ends = (tokens == end_id) | (places + 1 == batch.limits[:, None])
    ends &= ahead < counts[:, None]
    lengths += jnp.where(is_done, 0, jnp.where(ends.any(1), ends.argmax(1) + 1, counts))
    history = jnp.where(positions < lengths[:, None], history.at[rows[:, None], places].set(tokens), -1)
    return State(history, lengths, is_done | ends.any(1) | (counts == 0), target_cache, drafter_cache)


def serve(
    target: gpt2.Params,
    drafter: gpt2.Params,
    prompts: Sequence[Sequence[int]],
    requests: Sequence[dict[str, Any]],
    *,
    steps: int,
    drafts: int,
    end_id: int,
) -> tuple[list[list[int]], np.ndarray]:
    """Each request's new tokens, and how many passes of the target it took. Without drafts it runs alone."""
    batch, longest = batched(prompts, requests, steps), max(map(len, prompts))
    history = jnp.asarray(_padded(prompts, longest + steps + drafts, np.int32))
    lengths, passes = jnp.array(batch.edits["prompt_length"]), np.zeros(len(prompts), int)
    caches = (_prefill(model, history, lengths, longest) for model in (target, drafter))
    state = State(history, lengths, lengths >= batch.limits, *caches)
    while not state.is_done.all():
        passes += ~np.array(state.is_done)
        state = step(target, drafter, batch, state, drafts=drafts, end_id=end_id)
    served = zip(prompts, state.history.tolist(), state.lengths.tolist())
    return [row[len(prompt) : length] for prompt, row, length in served], passes


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--drafts", type=int, default=3)
    parser.add_argument("--random-weights", action="store_true", help="small models of bytes; no download")
    args = parser.parse_args(argv)

    texts, requests = zip(*REQUESTS)
    if args.random_weights:
        models = [gpt2.random_params(np.random.default_rng(0), 257, 64, depth) for depth in (2, 1)]
        prompts, tokenizer = [list(text.encode()) for text in texts], None
    else:
        models, tokenizer = (
            [gpt2.pretrained_params(n) for n in (TARGET, DRAFTER)],
            gpt2.pretrained_tokenizer(),
        )
        prompts = [tokenizer.encode(text).ids for text in texts]
    target, drafter = models
    run = functools.partial(
        serve, target, drafter, prompts, requests, steps=args.steps, end_id=len(target["wte.weight"]) - 1
    )
    with jax.default_matmul_precision("highest"):  # a GPU's rounding would otherwise depend on the drafts
        (outputs, passes), (alone, _) = run(drafts=args.drafts), run(drafts=0)

    for (text, request), tokens, count, own in zip(REQUESTS, outputs, passes, alone):
        print(f"{text} {request}")
        print(
            f"  {len(tokens)} tokens in {count} passes: {tokenizer.decode(tokens) if tokenizer else tokens!r}"
        )
        if request.get("temperature") == 0:
            np.testing.assert_equal(tokens, own)
            print("  These are the tokens that the target gives alone.")


if __name__ == "__main__":
    main()
