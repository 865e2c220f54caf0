"""Play random histories of edits, experiments, kills and cleaning, and check every result.

Usage: python -m tests.histories {toy,real} [--histories 1000] [--first 0] [--length 8]

A history's number is its seed, so `--first N --histories 1` plays one again. Linux only.
"""

import argparse
import ctypes
import gc
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Every command is a fork, which threads do not survive.
os.environ.pop("VOXRECIPE_CACHE", None)

from tests.histories.history import play
from tests.histories.worlds import WORLDS

PR_SET_CHILD_SUBREAPER = 36


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=WORLDS, help="toy ops, or real ones with a training")
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--length", type=int, default=8, help="actions in each")
    args = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # So that we see a killed run's ranks end.
    counts, start = Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        world = WORLDS[args.world](Path(folder))
        gc.freeze()
        for seed in range(args.first, args.first + args.histories):
            counts["histories"] += 1
            if fault := play(world, random.Random(seed), args.length, counts):
                counts["faulty"] += 1
                print(f"History {seed}:\n{fault}\n", flush=True)
            if counts["histories"] % 50 == 0:
                print(f"{counts['histories']} played, {counts['faulty']} faulty", flush=True)
    print(*(f"{number:6,} {name}" for name, number in sorted(counts.items())), sep="\n")
    print(f"{counts['faulty']} faulty, in {(time.monotonic() - start) / 60:.1f} minutes.")
    return bool(counts["faulty"])


if __name__ == "__main__":
    sys.exit(main())
