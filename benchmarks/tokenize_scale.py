"""`tokenize` with the published Mimi on one long file, and on a large cached corpus.

Usage: python benchmarks/tokenize_scale.py SPEECH_FOLDER [--minutes 10] [--clips 100000]

A size of 0 leaves that part out. Each run is a process of its own. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from voxrecipe.ops.corpus import audio

RATE = 22050
DISTINCT_CLIPS = 100
RECIPE = {
    "version": 1,
    "name": "scale",
    "steps": [{"id": "tokens", "op": "tokenize", "with": {"data": ".", "output_root": "root"}}],
}
RUN = """
import json, re, sys
from voxrecipe.runner import run_recipe
[step] = run_recipe("recipe.yaml", variables={"tokens.data": sys.argv[1]}, out=sys.argv[2]).steps
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
encoded = 0 if step.status == "cached" else step.metrics["processed"]
print(json.dumps([step.status, encoded, "transformers" in sys.modules, peak]))
"""


def measure(label, folder, corpus, out):
    start = time.perf_counter()
    report = subprocess.check_output([sys.executable, "-c", RUN, corpus, out], cwd=folder)
    seconds = time.perf_counter() - start
    status, encoded, has_model, peak = json.loads(report)
    cells = [label, status, encoded, "yes" if has_model else "no", f"{seconds:.1f}"]
    print("|", " | ".join(map(str, cells)), f"| {peak / 1e6:.0f} |", flush=True)


def long_file(speech, minutes, folder):
    (folder / "long").mkdir()
    audio.write(folder / "long" / "long.wav", np.resize(speech, minutes * 60 * RATE), RATE)
    measure(f"one {minutes}-minute file", folder, "long", "out-long")


def many_clips(speech, count, folder):
    """The clips repeat, so that filling the cache takes minutes rather than days."""
    pieces = np.resize(speech, (DISTINCT_CLIPS, RATE // 10))
    contents = [audio.wav_bytes(piece, RATE) for piece in pieces]
    for number in range(count):
        path = folder / "many" / f"{number // 100}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[number % DISTINCT_CLIPS])
    measure(f"{count:,} clips, {DISTINCT_CLIPS} distinct", folder, "many", "out")
    measure("again", folder, "many", "out")
    measure("again, with a new `--out`", folder, "many", "new-out")
    (folder / "many").rename(folder / "moved")
    measure("after moving the corpus", folder, "moved", "out")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder with WAV files")
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--clips", type=int, default=100_000)
    args = parser.parse_args()
    speech = np.concatenate([audio.load(path, RATE) for path in sorted(args.speech.rglob("*.wav"))])
    print("| run | status | encoded | imports transformers | seconds | peak MB |")
    print("|---|---|---|---|---|---|")
    for part, size in ((long_file, args.minutes), (many_clips, args.clips)):
        if size:
            with tempfile.TemporaryDirectory() as name:
                Path(name, "recipe.yaml").write_text(json.dumps(RECIPE))
                part(speech, size, Path(name))


if __name__ == "__main__":
    main()
