"""From `voxrecipe run` to a speaker encoder's first step, on a corpus of VoxCeleb2's size.

Usage: python benchmarks/training_start.py [--rows 1000000] [--speakers 6000] [--keep FOLDER]

Every row names a file of its own, with bytes of its own. To fit a disk, clips and crops are a
twentieth of VoxCeleb2's lengths, which leaves its four crops to a clip: a million take 8 GB. The
encoder is narrow, so that the figures are not the model's. Linux only.

Two CPU ranks train. The second run has another seed, so it starts over and evaluates. Real clips
make the first run's hashing longer by their bytes. A rank's peak includes torch's libraries and the
shared plan.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from voxrecipe.ops.corpus import audio

RATE, CROP_SECONDS, CLIP_SECONDS = 8000, 0.1, (0.25, 0.55)
LENGTHS = 1000
COLUMNS = ("wall s", "runner, CPU s", "launch, CPU s", "rank, GB", "runner, GB", "from disk, GB")


def write_corpus(folder, rows, speakers):
    rng = np.random.default_rng(0)
    lengths = (rng.uniform(*CLIP_SECONDS, LENGTHS) * RATE).astype(int).tolist()
    noises = [audio.wav_bytes(rng.normal(0, 0.1, length), RATE) for length in lengths]
    lines = []
    for number in range(speakers):
        speaker = f"id{number:05}"
        (folder / "audio" / speaker).mkdir(parents=True)
        for row in range(number, rows, speakers):
            name, kind = f"audio/{speaker}/{row:07}.wav", len(lines) % LENGTHS
            with open(f"{folder}/{name}", "wb", buffering=0) as file:
                file.write(noises[kind][:-4] + row.to_bytes(4, "little"))
            line = {"audio": name, "speaker": speaker, "duration": lengths[kind] / RATE}
            lines.append(json.dumps(line) + "\n")
    (folder / "manifest.jsonl").write_text("".join(lines))


def write_recipe(folder, data, processes):
    training = {
        "task": "speaker-encoder",
        "data": str(data),
        "model": {"channels": 16, "embedding_dim": 16, "sample_rate": RATE},
        "crop_seconds": CROP_SECONDS,
        "device": "cpu",
        "processes": processes,
        "epochs": 1000,
    }
    steps = [{"id": "train", "op": "train-ddp", "with": training}]
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": steps}))


def has_stepped(metrics, since):
    try:
        return metrics.stat().st_mtime > since and '"train"' in metrics.read_text()
    except FileNotFoundError:
        return False


def peak_gb(process):
    """The most that was ever resident, with the libraries and all else that is shared."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure(label, folder, *options):
    command = [sys.executable, "-m", "voxrecipe.runner", "run", "recipe.yaml", "--out", "out"]
    metrics, log = folder / "out/train/work/training/metrics.jsonl", folder / "log.txt"
    started = time.time()
    with log.open("w") as said:
        runner = psutil.Popen([*command, *options], cwd=folder, stdout=said, stderr=said)
    try:
        while not has_stepped(metrics, started):
            if runner.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        wall = time.time() - started
        own, launched = cpu_seconds([runner]), cpu_seconds(runner.children(recursive=True))
        from_disk = runner.io_counters().read_bytes / 1e9
        (agent,) = runner.children()
        ranks = agent.children()
        print(
            f"| {label} | {wall:.0f} | {own:.0f} | {launched:.0f} "
            f"| {max(map(peak_gb, ranks)):.2f} | {peak_gb(runner):.2f} | {from_disk:.1f} |",
            flush=True,
        )
    finally:
        if runner.poll() is None:
            runner.terminate()
        runner.wait()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--speakers", type=int, default=6000)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--file", action="store_true", help="name the manifest, not its folder")
    parser.add_argument("--keep", type=Path, help="keep the corpus here, for the next time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = (args.keep or folder).resolve() / f"corpus-{args.rows}-{args.speakers}"
        manifest = corpus / "manifest.jsonl"
        if not manifest.exists():
            write_corpus(corpus, args.rows, args.speakers)
            subprocess.run(["sync", "--file-system", corpus], check=True)
        write_recipe(folder, manifest if args.file else corpus, args.processes)
        print(f"{args.rows:,} files of {args.speakers:,} speakers, {args.processes} ranks\n")
        print("| to step 1 |", " | ".join(COLUMNS), "|\n|---" + "|---" * len(COLUMNS) + "|")
        measure("first run", folder)
        measure("second run, with another seed", folder, "--set=train.seed=1")


if __name__ == "__main__":
    main()
