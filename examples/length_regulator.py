"""Trains a small speech model that holds each phoneme for its own number of frames, as FastSpeech does."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_gatherops as go

PHONEMES = 64
MEL_BANDS = 80

Params = dict[str, Array]
Regulate = Callable[[Array, Array, int], Array]


class Batch(NamedTuple):
    phonemes: Array  # [B, N]
    durations: Array  # [B, N], in frames; zero for padding
    spectrogram: Array  # [B, frames, MEL_BANDS]


def regulate(hidden: Array, durations: Array, frames: int) -> Array:
    """From ``[B, N, width]`` to ``[B, frames, width]``, with zeros after each utterance's end."""
    return jax.vmap(lambda x, counts: go.repeat_interleave(x, counts, 0, output_size=frames))(
        hidden, durations
    )


def loss(params: Params, batch: Batch, regulate: Regulate = regulate) -> Array:
    frames = batch.spectrogram.shape[1]
    encoded = jax.nn.gelu(params["embedding"][batch.phonemes] @ params["encoder"])
    held = regulate(encoded, batch.durations, frames)
    predicted = jax.nn.gelu(held @ params["decoder"]) @ params["output"]
    spoken = jnp.arange(frames) < batch.durations.sum(1, keepdims=True)
    return jnp.mean((predicted - batch.spectrogram) ** 2, where=spoken[..., None])


@functools.partial(jax.jit, static_argnames="regulate")
def train_step(params: Params, batch: Batch, regulate: Regulate = regulate) -> tuple[Params, Array]:
    value, gradients = jax.value_and_grad(loss)(params, batch, regulate)
    return jax.tree.map(lambda p, g: p - 5 * g, params, gradients), value


def random_params(rng: np.random.Generator, width: int) -> Params:
    columns = {"encoder": width, "decoder": width, "output": MEL_BANDS}
    params = {name: rng.standard_normal((width, n), np.float32) / width**0.5 for name, n in columns.items()}
    return jax.device_put(params | {"embedding": rng.standard_normal((PHONEMES, width), np.float32)})


def random_batch(rng: np.random.Generator, size: int, length: int, frames: int) -> Batch:
    """Utterances of different lengths, in which each phoneme has one sound."""
    phonemes = rng.integers(0, PHONEMES, (size, length), np.int32)
    durations = np.zeros((size, length), np.int32)
    sounds = rng.standard_normal((PHONEMES, MEL_BANDS), np.float32)
    spectrogram = np.zeros((size, frames, MEL_BANDS), np.float32)
    for b, share in enumerate(rng.uniform(0.7, 1, size)):
        n, total = int(share * length), int(share * frames)
        durations[b, :n] = rng.multinomial(total, rng.dirichlet(np.full(n, 3)))
        spectrogram[b, :total] = sounds[phonemes[b].repeat(durations[b])]
    return Batch(*jax.device_put((phonemes, durations, spectrogram)))


def main() -> None:
    rng = np.random.default_rng(0)
    params, batch = random_params(rng, width=64), random_batch(rng, size=8, length=32, frames=256)
    for step in range(41):
        params, value = train_step(params, batch)
        if step % 10 == 0:
            print(f"step {step:2}: loss {value:.4f}")


if __name__ == "__main__":
    main()
