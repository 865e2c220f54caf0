"""`tokenize` beside a plain transformers loop, with the published Mimi: speed and equality.

Usage: python benchmarks/tokenize_speed.py SPEECH_FOLDER [--rounds N]

Times include loading the model, and are the median of the rounds. All sides compute in float32.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librosa
import torch
from transformers import MimiModel

from voxrecipe.runner import run_recipe
from voxrecipe.runner.api import available_cores

MODEL = "kyutai/mimi"


def plain_loop(clips, folder, at_once=1):
    """With `at_once`, several loops share the cores, as several copies of a script would."""
    torch.set_num_threads(available_cores() // at_once)
    model = MimiModel.from_pretrained(MODEL, dtype=torch.float32)

    @torch.inference_mode()
    def encode(number):
        samples, _ = librosa.load(clips[number], sr=24000)
        tokens = model.encode(torch.from_numpy(samples)[None, None]).audio_codes[0]
        torch.save(tokens, folder / f"{number}.pt")
        return folder / f"{number}.pt"

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(encode, range(len(clips))))


def loop_per_core(clips, folder):
    return plain_loop(clips, folder, at_once=available_cores())


def voxrecipe(clips, folder):
    listing, recipe = folder / "clips.jsonl", folder / "recipe.yaml"
    listing.write_text("".join(json.dumps({"audio_filepath": str(c)}) + "\n" for c in clips))
    settings = {"data": listing.name, "tokenizer": MODEL, "device": "cpu"}
    step = {"id": "tokens", "op": "tokenize", "with": settings}
    recipe.write_text(json.dumps({"version": 1, "name": "speed", "steps": [step]}))
    [result] = run_recipe(recipe, out=folder / "out").steps
    manifest = Path(result.outputs["tokens"], "manifest.jsonl")
    return [
        manifest.parent / json.loads(line)["tokens"] for line in manifest.read_text().splitlines()
    ]


def timed(method, clips):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        files = method(clips, Path(folder))
        return time.perf_counter() - start, torch.cat([torch.load(f).flatten() for f in files])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder with WAV files")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    clips = sorted(args.speech.resolve().rglob("*.wav"))
    audio_seconds = sum(librosa.get_duration(path=clip) for clip in clips)

    runs = {plain_loop: [], loop_per_core: [], voxrecipe: []}
    for method in runs:
        timed(method, [min(clips, key=lambda clip: clip.stat().st_size)])  # Pays for the imports.
    for _ in range(args.rounds):
        for method, results in runs.items():
            results.append(timed(method, clips))

    seconds = {method: statistics.median(s for s, _ in results) for method, results in runs.items()}
    expected = runs[plain_loop][0][1]
    print(f"{len(clips)} clips, {audio_seconds:.0f} s, {available_cores()} cores")
    print(f"| method | seconds | audio s per s | ratio | of {len(expected):,} tokens, differ |")
    print("|---|---|---|---|---|")
    for method, results in runs.items():
        differing = max(int((tokens != expected).sum()) for _, tokens in results)
        rate, ratio = audio_seconds / seconds[method], seconds[plain_loop] / seconds[method]
        print(
            f"| {method.__name__} | {seconds[method]:.1f} | {rate:.1f} | {ratio:.2f}x "
            f"| {differing} |"
        )


if __name__ == "__main__":
    main()
