"""`segment` and `select` on podcasts that are made of LibriSpeech's readers.

Usage: python benchmarks/podcasts.py DATA {hosts,alone,scale,million}...

DATA holds librispeech and models/campplus.onnx. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.ops.podcasts import RATE, score, utterances, write_podcast
from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.runner import run_recipe

WOMEN, MEN = ["1998", "3080", "3331", "367", "533"], ["1688", "2033", "2414", "2609", "3005"]
CASTS = [
    ["3080", "2609"],
    ["367", "533"],
    ["2033", "1688"],
    ["1998", "3331", "3005"],
    ["2609", "2414", "3005"],
]
MIN_QUALITY = 2
"""The shipped recipe's."""
RUN = """
import json, re, time
from voxrecipe.runner import run_recipe
run_recipe("recipe.yaml", out="out")
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1e6
print(json.dumps([time.process_time(), peak]))
"""


def write_recipe(folder, *steps):
    listed = [{"id": op, "op": op, "with": params} for op, params in steps]
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": listed}))
    return folder / "recipe.yaml"


def run(folder, *steps):
    last = run_recipe(write_recipe(folder, *steps), out=folder / "out").steps[-1]
    return read_corpus(last.outputs["dataset"]).clips


def cost(folder, *steps):
    """CPU seconds, peak GB and wall seconds, of a process of its own."""
    write_recipe(folder, *steps)
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", RUN], cwd=folder)
    return *json.loads(printed), time.perf_counter() - started


def conversation(data, cast):
    """The host has every other turn."""
    host, *guests = ([(name, each) for each in utterances(data, name, 12)] for name in cast)
    answers = [turn for turns in zip(*guests, strict=True) for turn in turns]
    return [turn for pair in zip(host, answers, strict=False) for turn in pair]


def hosts(args, folder):
    for seed, cast in enumerate(CASTS, args.seed):
        (place := folder / str(seed)).mkdir(exist_ok=True)
        turns, rng = conversation(args.data, cast), np.random.default_rng(seed)
        truth = write_podcast(
            place / "show.wav", turns, rng, music_share=0.2, overlap_share=args.overlap
        )
        cutting = "segment", {"input": "show.wav", "speaker_encoder": args.encoder}
        clips = run(place, cutting)
        # As a listener would, take the speaker who has most of the host's speech.
        names = Counter(clip.speaker for clip in clips)
        name = max(names, key=lambda n: score(_spans(clips, n), truth, cast[0])[0])
        choice = {"input": "${steps.segment.dataset}", "speakers": name, "min_quality": MIN_QUALITY}
        kept, wrong = score(_spans(run(place, cutting, ("select", choice)), name), truth, cast[0])
        sexes = "".join("F" if each in WOMEN else "M" for each in cast)
        print(f"{sexes}: {len(names)} voices, {kept:.1%} kept, {wrong:.1%} wrong", flush=True)


def _spans(clips, speaker):
    return [(clip.source.start, clip.source.end) for clip in clips if clip.speaker == speaker]


def alone(args, folder):
    (folder / "solos").mkdir(exist_ok=True)
    truths = {}
    for name in WOMEN + MEN:
        turns = [(name, each) for each in utterances(args.data, name)]
        truths[name] = write_podcast(folder / f"solos/{name}.wav", turns, np.random.default_rng(0))
    clips = run(folder, ("segment", {"input": "solos", "speaker_encoder": args.encoder}))
    for name, truth in truths.items():
        own = [clip for clip in clips if clip.source.file == f"{name}.wav"]
        kept = score(_spans(own, own[0].speaker), truth, name)[0]
        print(f"{name}: {len({clip.speaker for clip in own})} voice, {kept:.1%} kept")
    print(f"{len({clip.speaker for clip in clips})} people in all")


def scale(args, folder):
    for minutes in args.minutes:
        (place := folder / str(minutes)).mkdir()
        rng, turns, seconds = np.random.default_rng(0), [], 0
        for name, samples in cycle(conversation(args.data, CASTS[3])):
            turns.append((name, samples))
            if (seconds := seconds + len(samples) / RATE + 0.35) > 60 * minutes:
                break
        write_podcast(place / "show.flac", turns, rng, music_share=0.2)
        cutting = "segment", {"input": "show.flac", "speaker_encoder": args.encoder}
        cpu, peak, _ = cost(place, cutting)
        clips = read_corpus(place / "out/segment/dataset").clips
        voices = len({clip.speaker for clip in clips})
        print(f"{minutes} min, {voices} voices: {seconds / cpu:.1f} times real time, {peak:.2f} GB")
        choice = {"input": "${steps.segment.dataset}", "min_quality": MIN_QUALITY}
        cpu, peak, _ = cost(place, cutting, ("select", choice))
        pace = sum(clip.duration for clip in clips) / cpu
        print(f"{minutes} min, quality: {pace:.1f} times real time, {peak:.2f} GB", flush=True)


def million(args, folder):
    wav = audio.wav_bytes(np.zeros(16), RATE)[:-4]
    with open(folder / "manifest.jsonl", "w") as manifest:
        for number in range(args.clips):
            name = f"{number // 1000}/{number}.wav"
            if not number % 1000:
                (folder / "clips" / name).parent.mkdir(parents=True)
            (folder / "clips" / name).write_bytes(wav + number.to_bytes(4, "little"))
            row = {"audio": name, "duration": 1 + number % 15, "speaker": f"s{number % 2000}"}
            print(json.dumps(row | {"text": f"Sentence number {number}."}), file=manifest)
    (folder / "manifest.jsonl").rename(folder / "clips" / "manifest.jsonl")
    for label, longest in (("first run, which hashes the files", 12), ("with another limit", 13)):
        choice = {"input": "clips", "max_duration": longest, "held_out": 0.05}
        cpu, peak, wall = cost(folder, ("select", choice))
        print(f"{args.clips:,} clips, {label}: {wall:.0f} s, {cpu:.0f} CPU s, {peak:.1f} GB")


def main():
    parts = {part.__name__: part for part in (hosts, alone, scale, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--encoder", help="default: DATA's campplus.onnx")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument(
        "--overlap", type=float, default=0, help="share of turns that overlap by 1 s"
    )
    parser.add_argument("--minutes", type=int, nargs="+", default=[12, 120])
    parser.add_argument("--clips", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder to work in, and to keep")
    args = parser.parse_args()
    args.encoder = str(Path(args.encoder or args.data / "models" / "campplus.onnx").absolute())
    for name in args.parts:
        with tempfile.TemporaryDirectory() as temporary:
            (folder := (args.keep or Path(temporary)).absolute() / name).mkdir(exist_ok=True)
            parts[name](args, folder)


if __name__ == "__main__":
    main()
