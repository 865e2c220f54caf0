"""Time `resample` beside the usual librosa loop, Lhotse and bare threads.

    python benchmarks/resample.py SPEECH_FOLDER [--clips 1800] [--sample-rate 22050]

The folder's clips are repeated, each copy rotated so that no two share their content. voxrecipe is
timed as a whole process: start-up, hashing, audit and report included. The others are timed after
their imports, with librosa warmed up.

The figure is the median of three rounds.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librosa
import numpy as np
import soundfile
import soxr

from voxrecipe.ops.corpus import read_corpus
from voxrecipe.runner.api import available_cores


def make_corpus(speech, folder, count):
    sources = [Path(clip.audio) for clip in read_corpus(speech).clips]
    files, seconds = [], 0
    for number in range(count):
        copy, position = divmod(number, len(sources))
        samples, rate = soundfile.read(sources[position], dtype="int16")
        files.append(folder / f"speaker{number % 20}" / f"{number}{sources[position].suffix}")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(files[-1], np.roll(samples, 160 * copy, axis=0), rate)
        seconds += len(samples) / rate
    return files, seconds


def librosa_loop(files, out, rate):
    for file in files:
        samples, _ = librosa.load(file, sr=rate, mono=True)
        soundfile.write(out / f"{file.stem}.wav", samples, rate)


def bare_threads(files, out, rate):
    def convert(file):
        samples, source_rate = soundfile.read(file, dtype="float32")
        soundfile.write(out / f"{file.stem}.wav", soxr.resample(samples, source_rate, rate), rate)

    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(convert, files))


def with_lhotse(files, out, rate):
    from lhotse import CutSet, RecordingSet

    with contextlib.redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
        recordings = RecordingSet.from_dir(files[0].parents[1], f"*{files[0].suffix}")
    cuts = CutSet.from_manifests(recordings).resample(rate)
    # Threads, so that it is not charged for importing torch in each worker process.
    with ThreadPoolExecutor(available_cores()) as pool:
        saved = cuts.save_audios(out, num_jobs=available_cores(), executor=pool, progress_bar=False)
    saved.to_file(out / "cuts.jsonl")


def with_voxrecipe(files, out, rate):
    settings = {"input": str(files[0].parents[1]), "sample_rate": rate}
    steps = [{"id": "audio", "op": "resample", "with": settings}]
    (out / "recipe.yaml").write_text(json.dumps({"version": 1, "name": "bench", "steps": steps}))
    command = [sys.executable, "-m", "voxrecipe.runner", "run", "recipe.yaml", "--json"]
    result = subprocess.run(command, cwd=out, check=True, capture_output=True)
    assert json.loads(result.stdout)["steps"][0]["metrics"]["processed"] == len(files)


def timed(contender, files, out, rate):
    out.mkdir()
    os.sync()  # Or one contender would wait for the last one's writes.
    started = time.perf_counter()
    contender(files, out, rate)
    seconds = time.perf_counter() - started
    assert len(list(out.rglob("*.wav"))) == len(files)
    shutil.rmtree(out)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", type=Path, help="mono clips, all WAV or all FLAC")
    parser.add_argument("--clips", type=int, default=1800)
    parser.add_argument("--sample-rate", type=int, default=22050)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-lhotse", action="store_true")
    arguments = parser.parse_args()

    contenders = {"librosa loop": librosa_loop, "bare threads": bare_threads}
    if not arguments.without_lhotse:
        contenders["Lhotse"] = with_lhotse
    contenders["voxrecipe"] = with_voxrecipe
    with tempfile.TemporaryDirectory() as scratch:
        out, rate = Path(scratch, "out"), arguments.sample_rate
        files, seconds = make_corpus(arguments.speech, Path(scratch, "corpus"), arguments.clips)
        few, _ = make_corpus(arguments.speech, Path(scratch, "warm-up"), 4)
        for contender in contenders.values():
            timed(contender, few, out, rate)
        times = {name: [] for name in contenders}
        for _ in range(arguments.rounds):
            for name, contender in contenders.items():
                times[name].append(timed(contender, files, out, rate))

    print(f"{len(files)} clips, {seconds / 3600:.1f} h, to {rate} Hz, {available_cores()} cores")
    print("| tool | median seconds | range | speed |\n|---|---|---|---|")
    baseline = statistics.median(times["librosa loop"])
    for name, taken in times.items():
        median, spread = statistics.median(taken), f"{min(taken):.1f} to {max(taken):.1f}"
        print(f"| {name} | {median:.1f} | {spread} | {baseline / median:.2f}x |")


if __name__ == "__main__":
    main()
