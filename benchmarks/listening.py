"""What the voice benchmarks share: stock Piper as the speaker, and Whisper as the listener."""

import json
from functools import cache
from pathlib import Path

import voxrecipe.ops  # noqa: F401 - it turns off ONNX Runtime's telemetry.

# isort: split
import jiwer
import numpy as np
import soxr
from piper import PiperVoice, SynthesisConfig

from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.comparison import comparable
from voxrecipe.ops.listening.recognition import Recognizer
from voxrecipe.runner import run_recipe

PUBLISHED = "hf://rhasspy/piper-voices/en_US-ljspeech-medium"
QUIET = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
SENTENCES = [
    "The old man walked slowly down to the river.",
    "She said that nobody would be home before dark.",
    "Please bring me a glass of water and some bread.",
    "We have never seen such a beautiful garden in winter.",
    "The children were playing behind the house all morning.",
    "He opened the letter and began to read it aloud.",
    "Nothing in the world could make him change his mind.",
    "They found a small boat near the edge of the lake.",
    "My brother works at the station on the other side of town.",
    "It was raining hard when the doctor finally arrived.",
]


def run(folder, *steps):
    """Run a recipe of these steps, and return each one's outputs."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": steps}, default=str))
    result = run_recipe(folder / "recipe.yaml", out=folder / "out")
    if not result.ok:
        raise SystemExit("the recipe failed")
    return {step.id: step for step in result.steps}


def say(voice, text, settings=None):
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, settings)])


def read_aloud(file):
    """The sentences at 16 kHz, with the voice's own noise."""
    voice = PiperVoice.load(Path(file))
    return [
        soxr.resample(say(voice, text), voice.config.sample_rate, SAMPLE_RATE) for text in SENTENCES
    ]


@cache
def whisper():
    return Recognizer("openai/whisper-base", "en")


def word_error_rate(clips):
    heard = [comparable(text, "en") for text in whisper().transcribe(clips)]
    return jiwer.wer([comparable(text, "en") for text in SENTENCES], heard)
