"""Makes the clips in this folder with espeak-ng, and records what transformers transcribes from them.

It needs espeak-ng, torch and transformers, but neither JAX nor this package: python examples/speech/record.py
"""

import io
import json
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

NAME, RATE, BEAMS = "openai/whisper-tiny", 16_000, 5
FOLDER = Path(__file__).parent
#: Each file's voice and text.
CLIPS = {
    "english.wav": ("en-us", "Please bring two cups of coffee to the garden."),
    "spanish.wav": ("es", "Buenos días, la casa está cerca del mar."),
}


def synthesise(path: Path, voice: str, text: str) -> np.ndarray:
    spoken = subprocess.check_output(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text])
    with wave.open(io.BytesIO(spoken)) as source:
        samples = np.frombuffer(source.readframes(source.getnframes()), np.int16)
        ratio = RATE / source.getframerate()
    resampled = np.fft.irfft(np.fft.rfft(samples), int(len(samples) * ratio)) * ratio
    samples = resampled.clip(-32768, 32767).astype(np.int16)
    with wave.open(str(path), "wb") as clip:
        clip.setparams((1, 2, RATE, 0, "NONE", ""))
        clip.writeframes(samples.tobytes())
    return samples / np.float32(32768)


def hypotheses(model: Any, features: torch.Tensor) -> dict[str, Any]:
    """Whisper's own ``generate`` chooses the prompt, but gives only the best. Its base class gives all."""
    options = {"num_beams": BEAMS, "return_dict_in_generate": True, "output_scores": True}
    best = model.generate(features, **options)
    prompt = best.sequences[:, :4]
    found = transformers.GenerationMixin.generate(
        model, features, decoder_input_ids=prompt, num_return_sequences=BEAMS, **options
    )
    torch.testing.assert_close(found.sequences_scores[0], best.sequences_scores[0])
    end = model.generation_config.eos_token_id
    ids = [row[: row.index(end) + 1] for row in found.sequences[:, 4:].tolist()]
    return {"prompt": prompt[0].tolist(), "ids": ids, "scores": found.sequences_scores.tolist()}


def main() -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(NAME)
    recording: dict[str, Any] = {"transformers": transformers.__version__}
    for name, (voice, text) in CLIPS.items():
        audio = synthesise(FOLDER / name, voice, text)
        recording[name] = hypotheses(
            model, extract(audio, sampling_rate=RATE, return_tensors="pt").input_features
        )
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recording.items()]
    (FOLDER / "transformers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
