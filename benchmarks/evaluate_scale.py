"""`evaluate` on a trial list of VoxCeleb1-E's size: what it costs beside the embedding.

Usage: python benchmarks/evaluate_scale.py [--clips 150000] [--trials 580000]

The clips are 0.1 s of noise and the encoder is narrow, so that this takes minutes. Its vectors
have the full 1,024 values, which decide the memory. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from voxrecipe.ops.corpus import audio
from voxrecipe.runner import run_recipe

RATE, SPEAKERS, DISTINCT_CLIPS = 16000, 1250, 500
TIMED_COMMAND = """
import re, sys, time
from voxrecipe.ops.families.speaker_encoder import evaluate
from voxrecipe.runner.cli import main

def timed(*arguments, embed=evaluate._embed):
    global embedding
    start, result = time.perf_counter(), embed(*arguments)
    embedding = time.perf_counter() - start
    return result

evaluate._embed, start = timed, time.perf_counter()
main(sys.argv[1:])
rest = time.perf_counter() - start - embedding
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1e6
print(f"embedding {embedding:.0f} s, all else {rest:.0f} s, peak {peak:.2f} GB")
"""


def write_clips(folder, count, rng):
    """Clip n is of speaker n % SPEAKERS. Most are hard links, which keeps the corpus small."""
    names = [f"id{n % SPEAKERS:05}/video/{n}.wav" for n in range(count)]
    for n, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if n < DISTINCT_CLIPS:
            audio.write(folder / name, rng.normal(0, 0.1, RATE // 10).astype(np.float32), RATE)
        else:
            os.link(folder / names[n % DISTINCT_CLIPS], folder / name)
    return names


def write_trials(file, names, count, rng):
    with file.open("w") as lines:
        for trial in range(count):
            first, is_target = trial % len(names), trial % 2
            distance = SPEAKERS if is_target else int(rng.integers(1, SPEAKERS))
            second = first + distance if first + distance < len(names) else first - distance
            lines.write(f"{is_target} {names[first]} {names[second]}\n")


def export_encoder(folder):
    size = {"channels": 16, "embedding_dim": 1024, "sample_rate": RATE}
    speakers = str(Path(__file__).resolve().parents[1] / "recipes" / "speakers")
    training = {"task": "speaker-encoder", "data": speakers, "model": size, "max_steps": 1}
    steps = [
        {"id": "train", "op": "train-ddp", "with": training},
        {"id": "gguf", "op": "export", "with": {"checkpoint": "${steps.train.checkpoint}"}},
    ]
    (recipe := folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": steps}))
    return run_recipe(recipe, out=folder / "run").steps[-1].outputs["model"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=150_000)
    parser.add_argument("--trials", type=int, default=580_000)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        names = write_clips(folder / "clips", args.clips, rng)
        write_trials(folder / "trials.txt", names, args.trials, rng)
        command = ["evaluate", export_encoder(folder), "--data", "clips", "--trials", "trials.txt"]
        subprocess.run([sys.executable, "-c", TIMED_COMMAND, *command], cwd=folder, check=True)


if __name__ == "__main__":
    main()
