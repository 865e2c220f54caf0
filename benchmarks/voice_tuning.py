"""Tunes the published Piper voice on one LibriSpeech speaker, with the shipped recipe.

Usage: python benchmarks/voice_tuning.py SPEAKER_FOLDER OUT [--set NAME=VALUE ...]

Whisper transcribes the speaker's clips. Stock Piper then reads ten new sentences with the base
voice and with the tuned one. OUT gets their spectrograms, where a buzz shows as flat lines.
"""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path

import librosa
import matplotlib.pyplot as plt
import numpy as np
import parselmouth
import torch
import yaml
from listening import PUBLISHED, read_aloud, whisper, word_error_rate
from torch.nn.functional import normalize

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.listening.recognition import SAMPLE_RATE
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner import run_recipe

RECIPE = Path(__file__).resolve().parents[1] / "recipes" / "piper-voice.yaml"


def pitch(clips, frame_rate):
    """The median, the share of frames that are voiced, and the share of those at the frame rate."""
    sound = parselmouth.Sound(np.concatenate(clips).astype(float), SAMPLE_RATE)
    track = sound.to_pitch(0.01, 55, 450).selected_array["frequency"]
    voiced = track[track > 0]
    return np.median(voiced), len(voiced) / len(track), np.mean(abs(voiced - frame_rate) < 2)


@torch.no_grad()
def embedding(clips):
    """By Resemblyzer's weights. Its own code would need a compiled voice detector."""
    file = Path(find_spec("resemblyzer").origin).with_name("pretrained.pt")
    network = torch.nn.ModuleDict(
        {"lstm": torch.nn.LSTM(40, 256, 3, batch_first=True), "linear": torch.nn.Linear(256, 256)}
    )
    weights = torch.load(file, "cpu", weights_only=True)["model_state"]
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    joined = np.concatenate(clips)
    speech = np.concatenate([joined[a:b] for a, b in librosa.effects.split(joined, top_db=35)])
    sizes = {"sr": SAMPLE_RATE, "n_fft": 400, "hop_length": 160, "n_mels": 40}
    mel = torch.tensor(librosa.feature.melspectrogram(y=0.05 * speech / speech.std(), **sizes).T)
    hidden = network.lstm(mel.unfold(0, 160, 80).mT)[1][0][-1]
    return normalize(normalize(network.linear(hidden).relu()).mean(dim=0), dim=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speaker")
    parser.add_argument("out", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    files = [clip.audio for clip in read_corpus(args.speaker).clips]
    real = [audio.load(file, SAMPLE_RATE) for file in files]
    rows = zip(files, whisper().transcribe(real), strict=True)
    manifest = args.out / "clips.jsonl"
    manifest.write_text("".join(json.dumps({"audio": f, "text": text}) + "\n" for f, text in rows))

    (recipe := args.out / RECIPE.name).write_bytes(RECIPE.read_bytes())
    changes = {name: yaml.safe_load(value) for name, value in (s.split("=", 1) for s in args.set)}
    variables = {"corpus": str(manifest.absolute()), **changes}
    result = run_recipe(recipe, variables=variables, out=args.out / "run", until="check")
    if not result.ok:
        raise SystemExit("the recipe failed")
    steps = {step.id: step for step in result.steps}

    frame_rate = steps["audio"].params["sample_rate"] / 256
    seconds = sum(map(len, real)) / SAMPLE_RATE
    base = locate_model(changes.get("base", PUBLISHED), [])
    voices = {
        "speaker": real,
        "base": read_aloud(base),
        "tuned": read_aloud(steps["onnx"].outputs["model"]),
    }
    print(f"{seconds:.0f} s of speech, tuned in {steps['tune'].seconds:.0f} s")
    print(f"voice | WER | pitch | voiced | at {frame_rate:.1f} Hz | likeness")
    _, axes = plt.subplots(len(voices), figsize=(12, 8), layout="tight")
    for axis, (name, clips) in zip(axes, voices.items(), strict=True):
        is_real = clips is real
        rate = "" if is_real else f"{word_error_rate(clips):.1%}"
        pair = (real[::2], real[1::2]) if is_real else (clips, real)
        hertz, voiced, buzz = pitch(clips, frame_rate)
        likeness = embedding(pair[0]) @ embedding(pair[1])
        print(f"{name} | {rate} | {hertz:.0f} Hz | {voiced:.0%} | {buzz:.0%} | {likeness:.2f}")
        shown = np.concatenate(clips)[: 5 * SAMPLE_RATE]
        decibels = librosa.amplitude_to_db(
            abs(librosa.stft(shown, n_fft=768, hop_length=96)), top_db=70
        )
        axis.imshow(
            decibels[:192], origin="lower", aspect="auto", cmap="magma", extent=(0, 5, 0, 4000)
        )
        axis.set_title(name)
    plt.savefig(args.out / "spectrograms.png")


if __name__ == "__main__":
    main()
