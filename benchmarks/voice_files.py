"""A published Piper voice against our exports of it, in stock Piper: size, speed and error.

Usage: python benchmarks/voice_files.py [--voice hf://...] [--rounds N]

The files speak the same sentences in turns, on one thread and with the noise off. The last two rows
are the presets `medium` and `default`, trained for one step, since only their speed matters.

The real-time factor is CPU seconds for a second of speech, from each sentence's fastest round. The
WER is whisper-base's.
"""

import argparse
import json
import math
import tempfile
import time
from itertools import product
from pathlib import Path

import voxrecipe.ops  # noqa: F401 - it turns off ONNX Runtime's telemetry.

# isort: split
import numpy as np
import onnxruntime
from listening import PUBLISHED, QUIET, SENTENCES, read_aloud, run, say, word_error_rate
from piper import PiperVoice

from voxrecipe.ops.models.hub import locate_model

CORPUS = Path(__file__).resolve().parents[1] / "recipes" / "speakers" / "en-us-male"


def load(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    voice = PiperVoice.load(file)
    voice.session = onnxruntime.InferenceSession(file, options)
    return voice


def real_time_factors(voices, texts, rounds):
    """CPU seconds for a second of speech, from each text's fastest round."""
    fastest, lengths = {name: {} for name in voices}, {name: {} for name in voices}
    for _, text, (name, voice) in product(range(rounds), texts, voices.items()):
        started = time.process_time()
        lengths[name][text] = len(say(voice, text, QUIET)) / voice.config.sample_rate
        fastest[name][text] = min(time.process_time() - started, fastest[name].get(text, math.inf))
    return {name: sum(fastest[name].values()) / sum(lengths[name].values()) for name in voices}


def exports(source, folder):
    steps = []
    for dtype in ("f32", "f16", "int8"):
        steps.append({"id": dtype, "op": "export", "with": {"checkpoint": source, "dtype": dtype}})
        checked = {"model": f"${{steps.{dtype}.model}}", "checkpoint": source}
        steps.append({"id": f"check-{dtype}", "op": "verify", "with": checked})
    return run(folder, *steps)


def presets(folder):
    steps = [{"id": "audio", "op": "resample", "with": {"input": CORPUS, "sample_rate": 22050}}]
    for preset in ("medium", "default"):
        model = {"preset": preset, "periods_multi_period_discriminator": []}
        short = {"batch_size": 1, "max_steps": 1, "held_out": 0, "test_sentences": []}
        training = {"task": "vits", "data": "${steps.audio.dataset}", "model": model, **short}
        steps.append({"id": f"train-{preset}", "op": "train-ddp", "with": training})
        trained = {"checkpoint": f"${{steps.train-{preset}.checkpoint}}"}
        steps.append({"id": preset, "op": "export", "with": trained})
    done = run(folder, *steps)
    return {preset: done[preset].outputs["model"] for preset in ("medium", "default")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", default=PUBLISHED)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        steps = exports(args.voice, Path(folder, "exports"))
        files = {"published": str(locate_model(args.voice, []))}
        files |= {dtype: steps[dtype].outputs["model"] for dtype in ("f32", "f16", "int8")}
        voices = {name: load(file) for name, file in files.items()}
        speed = real_time_factors(voices, SENTENCES, args.rounds)
        print("file | MB | real-time factor | ratio | WER | errors in verify")
        for name, file in files.items():
            report = Path(steps[f"check-{name}"].outputs["report"]) if name in steps else None
            layers = json.loads(report.read_text())["files"][0]["layers"] if report else []
            errors = ", ".join(f"{each['layer']} {each['error']:.1e}" for each in layers)
            size, rate = Path(file).stat().st_size / 1e6, word_error_rate(read_aloud(file))
            ratio = speed[name] / speed["published"]
            print(f"{name} | {size:.1f} | {speed[name]:.4f} | {ratio:.3f} | {rate:.1%} | {errors}")

        pairs = [
            [say(voices[name], text, QUIET) for name in ("f32", "published")] for text in SENTENCES
        ]
        worst = max(
            np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs
        )
        print(f"f32 against the published file, worst sentence: relative L2 {worst:.1e}")

        new = {name: load(file) for name, file in presets(Path(folder, "presets")).items()}
        for name, factor in real_time_factors(new, [" ".join(SENTENCES[:2]).lower()], 3).items():
            print(f"preset {name}: real-time factor {factor:.3f}")


if __name__ == "__main__":
    main()
