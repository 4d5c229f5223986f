"""GPT-2 in plain JAX with a KV cache: the model of `examples.decode` and `examples.serve`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

NAME = "distilbert/distilgpt2"
_HEAD_WIDTH = 64

#: Arrays under the names that they have in the checkpoint.
Params = dict[str, Any]


class Cache(NamedTuple):
    """What the model remembers of each row. Prompts are padded on the left, so all rows end together."""

    layers: list[tuple[Array, Array]]  # keys and values, [rows, capacity, width]
    padding: Array  # [rows]


def pretrained_params(model: str = NAME) -> Params:
    """From Hugging Face, like the tokenizer. Both need the `examples` extra."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download(model, "model.safetensors"))
    return {name.removeprefix("transformer."): jnp.asarray(x) for name, x in weights.items()}


def pretrained_tokenizer() -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json")).compile()


def random_params(rng: np.random.Generator, vocabulary: int, width: int = 768, depth: int = 6) -> Params:
    """The default sizes are distilgpt2's."""
    shapes: dict[str, tuple[int, ...]] = {"wte": (vocabulary, width), "wpe": (1024, width), "ln_f": (width,)}
    for i in range(depth):
        shapes |= {f"h.{i}.ln_1": (width,), f"h.{i}.ln_2": (width,)}
        shapes |= {f"h.{i}.attn.c_attn": (width, 3 * width), f"h.{i}.attn.c_proj": (width, width)}
        shapes |= {f"h.{i}.mlp.c_fc": (width, 4 * width), f"h.{i}.mlp.c_proj": (4 * width, width)}
    params = {}
    for name, shape in shapes.items():
        scale = 1 if len(shape) == 1 else 3 / width**0.5
        params[f"{name}.weight"] = scale * rng.standard_normal(shape, np.float32)
        params[f"{name}.bias"] = np.zeros(shape[-1], np.float32)
    return params


def empty_cache(params: Params, padding: Array, capacity: int) -> Cache:
    table = params["wte.weight"]
    zeros = jnp.zeros((len(padding), capacity, table.shape[1]), table.dtype)
    return Cache([(zeros, zeros) for name in params if name.endswith("ln_1.weight")], padding)


def _norm(params: Params, name: str, x: Array) -> Array:
    unit = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5).astype(x.dtype)
    return unit * params[f"{name}.weight"] + params[f"{name}.bias"]


def _hidden(
    params: Params, cache: Cache, tokens: Array, now: Array, store: Callable[[Array, Array], Array]
) -> tuple[Array, Cache]:
    """``now`` are the tokens' positions, and ``store(old, new)`` writes their keys or values there."""

    def dense(name: str, x: Array) -> Array:
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    def heads(x: Array) -> Array:
        return x.reshape(*x.shape[:2], -1, _HEAD_WIDTH)

    past = jnp.arange(cache.layers[0][0].shape[1])
    visible = (past >= cache.padding[:, None, None, None]) & (past <= now[:, None, :, None])
    x = params["wte.weight"][tokens] + params["wpe.weight"][jnp.maximum(now - cache.padding[:, None], 0)]
    layers = []
    for i, remembered in enumerate(cache.layers):
        query, *new = jnp.split(dense(f"h.{i}.attn.c_attn", _norm(params, f"h.{i}.ln_1", x)), 3, axis=-1)
        keys, values = map(store, remembered, new)
        layers.append((keys, values))
        attended = jax.nn.dot_product_attention(heads(query), heads(keys), heads(values), mask=visible)
        x += dense(f"h.{i}.attn.c_proj", attended.reshape(x.shape))
        x += dense(
            f"h.{i}.mlp.c_proj", jax.nn.gelu(dense(f"h.{i}.mlp.c_fc", _norm(params, f"h.{i}.ln_2", x)))
        )
    return x, Cache(layers, cache.padding)


def _logits(params: Params, x: Array) -> Array:
    return jnp.dot(_norm(params, "ln_f", x), params["wte.weight"].T, preferred_element_type=jnp.float32)


def forward(params: Params, cache: Cache, tokens: Array, start: Array | int) -> tuple[Array, Cache]:
    """Appends ``tokens`` ``[rows, n]`` at position ``start``. Returns the next logits ``[rows, V]``."""
    now = start + jnp.arange(tokens.shape[1])[None]
    x, cache = _hidden(
        params, cache, tokens, now, lambda a, b: lax.dynamic_update_slice_in_dim(a, b, start, 1)
    )
    return _logits(params, x[:, -1]), cache


def forward_at(params: Params, cache: Cache, tokens: Array, positions: Array) -> tuple[Array, Cache]:
    """For rows that go on at different ``positions`` ``[rows, n]``. Returns all logits, ``[rows, n, V]``."""
    rows = jnp.arange(len(tokens))[:, None]
    x, cache = _hidden(params, cache, tokens, positions, lambda a, b: a.at[rows, positions].set(b))
    return _logits(params, x), cache
