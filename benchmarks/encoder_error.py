"""The error of correct files in their worst layer, by type: the basis of `verify`'s tolerances.

Usage: python benchmarks/encoder_error.py SPEECH_FOLDER [--checkpoint TRAINED ...]

27 random encoders, 16 to 512 channels wide, are each checked on the built-in probes and on speech.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
from encoder_files import DTYPES, export_all, random_encoder

from voxrecipe.cpp_check import verify
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.reference import load_reference

SEEDS_BY_WIDTH = {16: 6, 32: 6, 64: 6, 96: 3, 128: 3, 256: 2, 512: 1}


def random_checkpoints(folder):
    for width, seeds in SEEDS_BY_WIDTH.items():
        for seed in range(seeds):
            path = folder / f"{width}-{seed}.pt"
            model = random_encoder(EcapaConfig.of_width(width, 2 * width), seed)
            torch.save(model.state_dict(), path)
            yield path


def measure(label, checkpoints, speech, folder):
    reports = defaultdict(list)
    for checkpoint in checkpoints:
        files = export_all(checkpoint, folder)
        for audio in (None, speech):
            reference = load_reference(str(checkpoint), audio)
            for dtype, file in files.items():
                reports[dtype].append(verify(file, reference=reference))
    print(f"\n| {len(checkpoints)} {label} | median | worst | warned | failed |")
    print("|---|---|---|---|---|")
    for dtype in DTYPES:
        errors = [max(layer.error for layer in report.layers) for report in reports[dtype]]
        warned = sum("WARN" in report.text for report in reports[dtype])
        failed = sum(not report.ok for report in reports[dtype])
        figures = f"{statistics.median(errors):.1e} | {max(errors):.1e}"
        print(f"| {dtype} | {figures} | {warned} of {len(errors)} | {failed} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a folder of audio")
    parser.add_argument("--checkpoint", type=Path, nargs="+", default=[], help="trained encoders")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure("random encoders", list(random_checkpoints(folder)), args.speech, folder)
        if trained := [path.resolve() for path in args.checkpoint]:
            measure("trained", trained, args.speech, folder)


if __name__ == "__main__":
    main()
