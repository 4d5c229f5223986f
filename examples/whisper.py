"""Transcribes speech with Whisper-tiny in plain JAX, by beam search under the model's generation settings.

Without arguments it takes the two clips in examples/speech, which espeak-ng synthesised. It then fails unless
every hypothesis and score is the one that transformers gave, as examples/speech/record.py recorded them.
"""

import argparse
import functools
import json
import wave
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_gatherops as go

NAME = "openai/whisper-tiny"
SPEECH = Path(__file__).parent / "speech"
_HEAD_WIDTH = 64

#: Arrays under the names that they have in the checkpoint.
Params = dict[str, Any]
#: Each layer's keys and values, [rows, positions, width].
Memory = list[tuple[Array, Array]]


class Settings(NamedTuple):
    """The model's generation_config.json. A prompt is ``first, a language, transcribe, no_timestamps``."""

    first: int
    languages: tuple[int, ...]
    transcribe: int
    no_timestamps: int
    end: int
    suppressed: tuple[int, ...]
    suppressed_at_first: tuple[int, ...]
    max_length: int


def download(file: str) -> Path:
    """From Hugging Face. It needs the `examples` extra."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(NAME, file))


def pretrained() -> tuple[Params, Settings, Any]:
    """The weights, the generation settings and the tokenizer."""
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    weights = load_file(download("model.safetensors"))
    config = json.loads(download("generation_config.json").read_text())
    settings = Settings(
        config["decoder_start_token_id"],
        tuple(config["lang_to_id"].values()),
        config["task_to_id"]["transcribe"],
        config["no_timestamps_token_id"],
        config["eos_token_id"],
        tuple(config["suppress_tokens"]),
        tuple(config["begin_suppress_tokens"]),
        config["max_length"],
    )
    params = {name.removeprefix("model."): jnp.asarray(x) for name, x in weights.items()}
    return params, settings, Tokenizer.from_file(str(download("tokenizer.json"))).compile()


def spectrogram(path: Path, config: dict[str, Any]) -> np.ndarray:
    """The log-mel features ``[bands, frames]`` of a clip, by the model's preprocessor_config.json."""
    rate, length, window = config["sampling_rate"], config["n_samples"], config["n_fft"]
    with wave.open(str(path)) as clip:
        if clip.getparams()[:3] != (1, 2, rate) or clip.getnframes() > length:
            raise ValueError(f"{path} must be 16-bit mono at {rate} Hz, and at most {length // rate} s long")
        audio = np.frombuffer(clip.readframes(length), np.int16) / 32768
    audio = np.pad(np.pad(audio, (0, length - len(audio))), window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(audio, window)[: length : config["hop_length"]]
    power = abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(np.array(config["mel_filters"]) @ power.T, 1e-10))
    return (np.maximum(logs, logs.max() - 8) / 4 + 1).astype(np.float32)


def _dense(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"].T + params.get(f"{name}.bias", 0)


def _norm(params: Params, name: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * params[f"{name}.weight"] + params[f"{name}.bias"]


def _keys_and_values(params: Params, name: str, x: Array) -> tuple[Array, Array]:
    return _dense(params, f"{name}.k_proj", x), _dense(params, f"{name}.v_proj", x)


def _attend(
    params: Params, name: str, x: Array, keys: Array, values: Array, mask: Array | None = None
) -> Array:
    """Where ``x`` has more rows than the keys, neighbouring rows share theirs, as the beams of a clip do."""
    shape = len(keys), -1, x.shape[2] // _HEAD_WIDTH, _HEAD_WIDTH
    queries = _dense(params, f"{name}.q_proj", x).reshape(shape)
    attended = jax.nn.dot_product_attention(queries, keys.reshape(shape), values.reshape(shape), mask=mask)
    return _dense(params, f"{name}.out_proj", attended.reshape(x.shape))


def _feed_forward(params: Params, layer: str, x: Array) -> Array:
    hidden = _dense(params, f"{layer}.fc1", _norm(params, f"{layer}.final_layer_norm", x))
    return _dense(params, f"{layer}.fc2", jax.nn.gelu(hidden, approximate=False))


def _layers(params: Params, half: str) -> list[str]:
    depth = sum(name.startswith(half) and name.endswith("fc1.weight") for name in params)
    return [f"{half}.layers.{i}" for i in range(depth)]


def encode(params: Params, features: Array) -> Memory:
    """What each layer of the decoder attends to, from features ``[B, bands, frames]``."""
    x = features
    for name, stride in ("encoder.conv1", 1), ("encoder.conv2", 2):
        x = lax.conv_general_dilated(x, params[f"{name}.weight"], [stride], [(1, 1)])
        x = jax.nn.gelu(x + params[f"{name}.bias"][:, None], approximate=False)
    x = x.mT + params["encoder.embed_positions.weight"]
    for layer in _layers(params, "encoder"):
        name, y = f"{layer}.self_attn", _norm(params, f"{layer}.self_attn_layer_norm", x)
        x += _attend(params, name, y, *_keys_and_values(params, name, y))
        x += _feed_forward(params, layer, x)
    x = _norm(params, "encoder.layer_norm", x)
    return [_keys_and_values(params, f"{layer}.encoder_attn", x) for layer in _layers(params, "decoder")]


def decode(
    params: Params, heard: Memory, cache: Memory, tokens: Array, start: Array | int
) -> tuple[Array, Memory]:
    """Appends ``tokens`` ``[rows, n]`` at position ``start``. Returns the next logits ``[rows, V]``."""
    now = start + jnp.arange(tokens.shape[1])
    visible = jnp.arange(cache[0][0].shape[1]) <= now[:, None]
    x = params["decoder.embed_tokens.weight"][tokens] + params["decoder.embed_positions.weight"][now]
    updated = []
    for layer, audio, remembered in zip(_layers(params, "decoder"), heard, cache):
        name, y = f"{layer}.self_attn", _norm(params, f"{layer}.self_attn_layer_norm", x)
        new = _keys_and_values(params, name, y)
        keys, values = (lax.dynamic_update_slice_in_dim(a, b, start, 1) for a, b in zip(remembered, new))
        updated.append((keys, values))
        x += _attend(params, name, y, keys, values, visible)
        x += _attend(
            params, f"{layer}.encoder_attn", _norm(params, f"{layer}.encoder_attn_layer_norm", x), *audio
        )
        x += _feed_forward(params, layer, x)
    return _dense(params, "decoder.embed_tokens", _norm(params, "decoder.layer_norm", x[:, -1])), updated


@functools.partial(jax.jit, static_argnames=("settings", "width"))
def transcribe(params: Params, features: Array, settings: Settings, width: int) -> Any:
    """Each clip's hypotheses ``(ids, scores, lengths)``, best first, in the language that the model hears."""
    heard = encode(params, features)
    clips, _, model_width = heard[0][0].shape
    zeros = jnp.zeros((clips, settings.max_length, model_width))
    first, *task = (
        jnp.full(clips, token) for token in (settings.first, settings.transcribe, settings.no_timestamps)
    )
    logits, cache = decode(params, heard, [(zeros, zeros)] * len(heard), first[:, None], 0)
    languages = jnp.array(settings.languages)
    logits, cache = decode(
        params, heard, cache, jnp.stack([languages[logits[:, languages].argmax(1)], *task], 1), 1
    )
    start = 2 + len(task)

    def suppress(log_probs: Array, history: Array, length: Array) -> Array:
        at_first = jnp.where(length == 0, jnp.array(settings.suppressed_at_first, int), -1)
        ids = jnp.concatenate([jnp.array(settings.suppressed, int), at_first])
        return go.edit_logits(log_probs, bias=(ids, jnp.full(ids.shape, -jnp.inf)))

    return go.beam_search(
        # The step closes over what the encoder heard, so that the beams of a clip share one copy of it.
        lambda cache, tokens, position: decode(params, heard, cache, tokens[:, None], position),
        logits,
        cache,
        width=width,
        max_steps=settings.max_length - start,
        end_ids=settings.end,
        time_axes=1,
        start=start,
        process=suppress,
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="WAV files: 16-bit mono at 16 kHz, of up to 30 s")
    given = parser.parse_args(argv).clips
    clips = given or sorted(SPEECH.glob("*.wav"))

    params, settings, tokenizer = pretrained()
    preprocessor = json.loads(download("preprocessor_config.json").read_text())
    features = np.stack([spectrogram(clip, preprocessor) for clip in clips])
    with jax.default_matmul_precision("highest"):  # a GPU would otherwise round more than transformers did
        found = jax.device_get(transcribe(params, features, settings, width=5))

    recording = json.loads((SPEECH / "transformers.json").read_text())
    for clip, padded, scores, lengths in zip(clips, *found):
        ids = [row[:length].tolist() for row, length in zip(padded, lengths)]
        print(clip.name)
        for tokens, score in zip(ids, scores):
            print(f"  {score:8.4f} {tokenizer.decode(tokens)}")
        if not given:
            np.testing.assert_equal(ids, recording[clip.name]["ids"])
            np.testing.assert_allclose(scores, recording[clip.name]["scores"], atol=1e-4)
            print(f"  These are the hypotheses and scores of transformers {recording['transformers']}.")


if __name__ == "__main__":
    main()
