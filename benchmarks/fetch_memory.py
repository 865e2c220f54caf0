"""The peak memory of `fetch` as it unpacks parquet, beside reading one of the files whole.

    python benchmarks/fetch_memory.py [--gigabytes 2] [--files 4] [--rows-per-group 100]

The clips are ten seconds of noise, which nothing compresses. Hugging Face writes audio in groups of
100 rows. Each contender is a process of its own, and its peak is the resident size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

CLIP_BYTES = 320_000


def make_set(folder, gigabytes, files, rows_per_group):
    import numpy as np
    import pyarrow
    import pyarrow.parquet

    from voxrecipe.ops.corpus.audio import wav_bytes

    random, rows = np.random.default_rng(0), round(gigabytes * 1e9 / CLIP_BYTES / files)
    for number in range(files):
        clips = (wav_bytes(random.uniform(-1, 1, CLIP_BYTES // 2), 16000) for _ in range(rows))
        audio = [{"bytes": clip, "path": f"{row}.wav"} for row, clip in enumerate(clips)]
        table = pyarrow.table({"audio": audio, "text": ["Some words"] * rows})
        pyarrow.parquet.write_table(table, folder / f"train-{number}.parquet", rows_per_group)


def peak_megabytes(*arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--rows-per-group", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source, recipe = Path(scratch, "set"), Path(scratch, "recipe.yaml")
        source.mkdir()
        # Elsewhere, since a child's peak starts at its parent's size.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(make_set, [source], vars(arguments))
        steps = [{"id": "get", "op": "fetch", "with": {"source": str(source)}}]
        recipe.write_text(json.dumps({"version": 1, "name": "bench", "steps": steps}))
        started = time.perf_counter()
        ours = peak_megabytes("-m", "voxrecipe.runner", "run", recipe, "--out", f"{scratch}/out")
        seconds = time.perf_counter() - started
        read_whole = "import sys, pyarrow.parquet as p; p.read_table(sys.argv[1])"
        whole = peak_megabytes("-c", read_whole, source / "train-0.parquet")
        size = sum(file.stat().st_size for file in source.iterdir()) / 1e9
        clips = len(list(Path(scratch, "out/get/files").rglob("*.wav")))
    print(f"{size:.2f} GB, {clips} clips, unpacked in {seconds:.0f} s")
    print(f"fetch: {ours:.0f} MB. pyarrow's read_table of one file: {whole:.0f} MB")


if __name__ == "__main__":
    main()
